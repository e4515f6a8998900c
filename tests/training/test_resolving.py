"""A behavior's settings are resolved once, and a resumed run changes only those that are named."""

import json
from pathlib import Path

import games
import pytest
from games import quick

from mla_gym import training
from mla_gym.training.checkpoints.run_folder import read_run
from mla_gym.training.config.hyperparameters import PPOHyperparameters
from mla_gym.training.config.run_settings import SELF_PLAY_BY_FLAG, WITHOUT_A_FILE

RUN = Path("run")


def train(scene=games.Aim, config=None, **options):
    """Start the run or go on with it, and return the settings that it has stored."""
    training.train(scene, config, out=RUN, if_taken="continue", eval_episodes=0, **options)
    (record,) = read_run(RUN).behaviors.values()
    return record.settings


def test_a_trainer_file_changes_only_what_it_names_and_deletes_no_checkpoint():
    before = train(steps=112, checkpoint_every=16)
    after = train(config={"behaviors": {"Aim": {"time_horizon": 7}}}, steps=128)
    assert after == before.model_copy(update={"time_horizon": 7, "max_steps": 128})
    assert len(training.summarize_run(RUN).behaviors["Aim"].checkpoints) == 8


def test_a_change_of_our_defaults_does_not_alter_a_resumed_run(monkeypatch):
    before = train("TicTacToe", steps=16, self_play=True)
    monkeypatch.setattr(PPOHyperparameters, "without_a_file", lambda *_: {"batch_size": 99})
    monkeypatch.setitem(WITHOUT_A_FILE, "network_settings", {"hidden_units": 8})
    monkeypatch.setitem(SELF_PLAY_BY_FLAG, "save_steps", 99)
    assert train("TicTacToe", steps=99) == before.model_copy(update={"max_steps": 99})
    again = train("TicTacToe", steps=199, overrides={"hyperparameters.batch_size": 99})
    assert again.hyperparameters.batch_size == 99


def test_what_is_taken_out_of_the_file_goes_back_to_its_default():
    signals = {"extrinsic": {"gamma": 0.5}, "rnd": {}}
    train(config=quick(steps=16, reward_signals=signals, time_horizon=7))
    after = train(config=quick(steps=32))
    assert after.time_horizon == 64 and list(after.reward_signals.in_use) == ["extrinsic"]
    assert after.reward_signals.extrinsic.gamma == 0.99
    after = train(config=quick(steps=48, reward_signals={"rnd": {}}))
    assert list(after.reward_signals.in_use) == ["rnd"]


def test_what_keeps_files_stays_when_it_is_taken_out_of_the_file():
    saving = {"save_replay_buffer": True}
    train(config=quick("sac", 112, saving, checkpoint_interval=16, keep_checkpoints=-1))
    after = train(config=quick("sac", 128, checkpoint_interval=16))
    assert after.hyperparameters.save_replay_buffer
    assert len(training.summarize_run(RUN).behaviors["Aim"].checkpoints) == 8


def test_the_other_schedules_follow_a_new_one_of_the_learning_rate():
    train(steps=16)
    after = train(steps=32, overrides={"hyperparameters.learning_rate_schedule": "linear"})
    assert after.hyperparameters.beta_schedule == "linear"


def test_a_finished_run_with_a_camera_goes_on_for_a_time_at_a_rate_above_zero():
    assert train(games.InAGrid, steps=16).hyperparameters.learning_rate_schedule == "linear"
    after = train(games.InAGrid, minutes=0.001).hyperparameters
    assert (after.learning_rate_schedule, after.buffer_size) == ("constant", 1024)


@pytest.mark.parametrize(
    ("game", "algorithm", "expected"),
    [
        (games.Aim, None, ["ppo", 256, 2048, 5e-4]),
        (games.InAGrid, None, ["ppo", 256, 1024, 2e-3]),
        (games.Favor, None, ["poca", 256, 2048, 5e-4]),
        (games.Aim, "sac", ["sac", 256, 200_000, 1e-3]),
    ],
)
def test_a_run_of_format_3_gets_the_defaults_of_its_release(game, algorithm, expected):
    """If our defaults change, those of that release must be kept for its runs."""
    plain = {"hyperparameters.networks": "plain"} if algorithm else {}
    train(game, steps=16, algorithm=algorithm, overrides=plain)
    stored = json.loads((RUN / "run.json").read_bytes())
    stored["settings"]["overrides"] = {}
    for record in stored["behaviors"].values():
        del record["resolved"], record["stated"]
    (RUN / "run.json").write_text(json.dumps(stored | {"format": 3}))
    settings = train(game, config={"default_settings": {"time_horizon": 7}}, steps=32)
    given = settings.hyperparameters
    found = [settings.trainer_type, given.batch_size, given.buffer_size, given.learning_rate]
    assert found == expected and settings.keep_checkpoints == -1
    assert (RUN / "run.format-3.json").is_file()
