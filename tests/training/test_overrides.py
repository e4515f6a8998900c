"""`--set`, and `overrides` in Python."""

import json
from pathlib import Path

import games
import pytest
from builds import HELPERS
from games import quick

from mla_gym import MLAGymWarning, UsageError, training
from mla_gym.training.checkpoints.run_folder import read_run
from mla_gym.training.config.overrides import parse_value
from mla_gym.training.config.run_settings import RunSettings

DUEL = f"{HELPERS / 'games.py'}:Duel"


def settings_with(overrides, config=None, behavior="A", **flags):
    return RunSettings(config=config, overrides=overrides, **flags).for_behavior(behavior)


def test_a_key_is_for_all_behaviors_unless_it_names_one(train):
    words = ["behaviors.Right.max_steps=1.6e1", "max_steps=32", "network_settings.hidden_units=8"]
    train(DUEL, *(f"--set={each}" for each in words), "--out", "run")
    assert json.loads(Path("run/checkpoints/48.json").read_bytes())["steps"] == {
        "Left": 32,
        "Right": 16,
    }
    stored = read_run(Path("run")).settings.for_behavior("Left")
    assert (stored.network_settings.hidden_units, stored.network_settings.normalize) == (8, True)


def test_a_key_for_all_wins_over_a_behaviors_own_entry_and_a_name_may_hold_dots():
    config = {"behaviors": {"v1.2": {"time_horizon": 5, "summary_freq": 7}}}
    overrides = {"time_horizon": 9, "behaviors.v1.2.hyperparameters.beta": 0.5}
    settings = settings_with(overrides, config, "v1.2")
    assert (settings.time_horizon, settings.summary_freq) == (9, 7)
    assert settings.hyperparameters.beta == 0.5


def test_a_signal_joins_the_games_reward_and_null_turns_a_section_off():
    signals = settings_with({"reward_signals.rnd.strength": 0.1}).reward_signals
    assert list(signals.in_use) == ["extrinsic", "rnd"]
    config = quick(reward_signals={"extrinsic": {}, "rnd": {}}, self_play={})
    settings = settings_with({"reward_signals.rnd": None, "self_play": None}, config)
    assert list(settings.reward_signals.in_use) == ["extrinsic"] and not settings.self_play


def test_an_override_has_the_consequences_that_a_flag_or_a_file_would_have():
    assert settings_with({"trainer_type": "sac"}).hyperparameters.steps_per_update == 2
    with pytest.warns(MLAGymWarning, match="replaces the hyperparameters"):
        assert settings_with({"trainer_type": "sac"}, quick()).hyperparameters.batch_size == 128
    constant = settings_with({"hyperparameters.learning_rate_schedule": "constant"}, quick())
    assert constant.hyperparameters.beta_schedule == "constant"
    assert not RunSettings(minutes=1, overrides={"max_steps": 5}).is_endless
    with pytest.warns(MLAGymWarning, match="threaded is ignored"):
        training.train(games.Aim, steps=16, overrides={"threaded": True}, eval_episodes=0)


def test_a_resumed_run_keeps_its_overrides_until_newer_flags_cover_them(state_at_start):
    overrides = {"behaviors.Aim.max_steps": 16, "behaviors.Aim.time_horizon": 3, "summary_freq": 8}
    training.train(games.Aim, overrides=overrides, out="run", eval_episodes=0)
    state = state_at_start(games.Aim, resume="run", steps=99, overrides={"time_horizon": 4})
    settings = state.learners["Aim"].settings
    assert (settings.max_steps, settings.time_horizon, settings.summary_freq) == (99, 4, 8)
    with pytest.raises(UsageError, match="keeps its network_settings"):
        training.train(games.Aim, resume="run", overrides={"network_settings.num_layers": 1})


@pytest.mark.parametrize("text", ["#1.demo", "a: b.demo", r"C:\new\1e3", "2024", "[x].demo"])
def test_a_path_stays_text(text):
    assert parse_value("behavioral_cloning.demo_path", text) == text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hyperparameters.learning_rat=1"], "Did you mean 'learning_rate'?"),
        (["learning_rate=1"], "It belongs in the hyperparameters"),
        (["network_settings.hidden_unit=8"], "Did you mean 'hidden_units'?"),
        (["hyperparameters.learning_rate=0,001"], "valid number"),
        (["hyperparameters.learning_rate=.nan"], "finite"),
        (["hyperparameters.batch_size=1.5"], "valid integer"),
        (["hyperparameters=3"], "should be a section"),
        (["max_steps.more=3"], "valid integer"),
        (["max_steps="], "has no value"),
        (["max_steps"], "takes a key and a value"),
        (["max_steps=1", "max_steps=2"], "twice"),
        (["max_steps={1"], "not valid YAML"),
        (["env_settings.seed=1"], "no key of a behavior"),
        (["behaviors.Left=1"], "no key of a behavior"),
        (["behaviors.Lefty.max_steps=1"], "A key names 'Lefty'"),
    ],
)
def test_a_wrong_override_is_refused_and_leaves_nothing(train, words, message):
    assert message in train(DUEL, *(f"--set={each}" for each in words), code=1)
    assert not list(Path().iterdir())
