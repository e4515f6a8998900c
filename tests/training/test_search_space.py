"""The ranges of `tune`, and what it refuses before anything starts."""

from pathlib import Path

import pytest
from games import quick

from mla_gym.training.config.run_settings import RunSettings

optuna = pytest.importorskip("optuna")
space = pytest.importorskip("mla_gym.experiments.tuning.space")
kinds = optuna.distributions


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("hyperparameters.beta", "log:1e-5, 1e-2", kinds.FloatDistribution(1e-5, 1e-2, log=True)),
        ("hyperparameters.lambd", "uniform:0,1", kinds.FloatDistribution(0, 1)),
        ("time_horizon", "int:8,1e2", kinds.IntDistribution(8, 100)),
        ("network_settings.hidden_units", "log:32,512", kinds.IntDistribution(32, 512, log=True)),
        ("time_horizon", "choice:8,16", kinds.CategoricalDistribution([8, 16])),
        ("even_checkpoints", "choice:true,false", kinds.CategoricalDistribution([True, False])),
    ],
)
def test_a_range_draws_values_of_its_keys_kind(key, text, expected):
    assert space.space_of({key: text}, RunSettings()) == {key: expected}


def test_the_default_space_suits_each_algorithm_and_leaves_out_what_is_set():
    config = {"behaviors": {"A": {"trainer_type": "sac"}, "B": {"trainer_type": "poca"}}}
    settings = RunSettings(config=config, overrides={"hyperparameters.learning_rate": 1e-3})
    keys = space.space_of(space.default_search(settings), settings).keys()
    assert {"behaviors.A.hyperparameters.tau", "behaviors.B.hyperparameters.beta"} <= keys
    assert not any(key.endswith(("learning_rate", "B.hyperparameters.tau")) for key in keys)
    recalling = RunSettings(config=quick(network={"memory": {"sequence_length": 32}}))
    assert space.default_search(recalling)["hyperparameters.batch_size"] == "log:32,64"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--search=hyperparameters.bta=log:1,2"], "Did you mean 'beta'?"),
        (["--search=hyperparameters.beta=log:2,1"], "range is empty"),
        (["--search=hyperparameters.beta=uniform:1,1"], "range is empty"),
        (["--search=hyperparameters.beta=uniform:0,nan"], "range is empty"),
        (["--search=hyperparameters.beta=log:0,1"], "lies above 0"),
        (["--search=hyperparameters.beta=uniform:0,1,0,5"], "a point for decimals"),
        (["--search=hyperparameters.beta=0.1"], "Write log:A,B"),
        (["--search=hyperparameters.beta=choice:1,1"], "two or more"),
        (["--search=hyperparameters.lambd=uniform:0,2"], "less than or equal to 1"),
        (["--search=time_horizon=int:1.5,3"], "whole numbers"),
        (["--search=trainer_type=choice:ppo,trpo"], "algorithm 'trpo' is unknown"),
        (["--search=threaded=choice:true,false"], "has no effect"),
        (["--search=time_horizon=int:1,3", "--set=time_horizon=2"], "both --search and --set"),
        (["--search=time_horizon=int:1,3", "--set=behaviors.Corridor.time_horizon=2"], "in both"),
        (["--search=behaviors.Corrido.time_horizon=int:1,3"], "Did you mean 'Corridor'?"),
        (["--base-port=5005"], "sets --base-port itself"),
    ],
)
def test_a_wrong_search_is_refused_and_leaves_nothing(cli, words, message):
    assert message in cli("tune", "Corridor", *words, code=1)
    assert not list(Path().iterdir())


def test_the_help_offers_no_flag_that_a_study_refuses(cli):
    help = cli("tune", "--help")
    assert "--seed" in help and "--base-port" not in help


def test_a_scene_that_cannot_be_launched_and_a_folder_of_other_files_are_refused(cli):
    assert "not the Editor" in cli("tune", "editor", code=1)
    assert "Missing" in cli("tune", "builds/Missing", code=1)
    assert not list(Path().iterdir())
    Path("notes.txt").write_text("mine")
    assert "no study, nor empty" in cli("tune", "Corridor", "--out", ".", code=1)
    Path("study.db").write_text("not a database, though it has that name")
    assert "is damaged, or no study" in cli("tune", "Corridor", "--out", ".", code=1)
