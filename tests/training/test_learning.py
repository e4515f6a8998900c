"""Each kind of behavior is learned, as scored by its exported model."""

import csv
import json

import games
import numpy as np
import pytest
from games import quick

import mla_gym
from mla_gym import training

pytest.importorskip("stable_baselines3")
from stable_baselines3.common.callbacks import BaseCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 32}}


@pytest.fixture
def train(tmp_path):
    return lambda *arguments, **options: training.train(
        *arguments, out=tmp_path / "run", seed=0, **options
    )


def column(path, name):
    with path.open(newline="", encoding="utf-8") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("game", "config", "least"),
    [
        (games.Aim, quick(), 0.9),
        (games.Forbidden, quick(steps=5000), 1.8),
        (games.InAGrid, quick(), 1),
        (games.InABuffer, quick(steps=4000), 1),
        (games.Recall, quick(steps=6000, network=MEMORY), 1),
        (games.Aim, quick("sac"), 0.9),
        (games.Forbidden, quick("sac", steps=5000), 1.8),
        (games.Recall, quick("sac", steps=8000, network=MEMORY), 1),
        (games.Choose, quick("dqn"), 1),
    ],
)
def test_the_exported_model_has_learned(train, game, config, least):
    (scores,) = train(game, config, eval_episodes=64).scores.values()
    assert len(scores.returns) == 64 and scores.mean_return >= least


def test_vectors_of_any_scale_are_normalised(train):
    run = train(games.Aim, quick(network={"normalize": True}), parameters={"unit": 1e-2})
    assert run.scores["Aim?team=0"].mean_return > 0.9


def test_every_behavior_learns_even_one_that_appears_late(train):
    run = train(games.TwoBehaviors, quick(steps=2000))
    assert run.steps == {"Aim": 2000, "Boss/1": 2000}
    assert run.scores["Boss/1?team=0"].mean_return == 1
    assert (run.folder / "behaviors/Boss_1/learning_curve.png").is_file()
    assert sorted(path.name for path in run.models.values()) == ["Aim.onnx", "Boss_1.onnx"]


def test_a_chosen_behavior_learns_alone_and_the_others_player_is_named(train, caplog):
    caplog.set_level("INFO", "mla_gym")
    run = train(games.Duel, quick(steps=100), policies={"Right": "random"})
    assert list(run.models) == ["Left"] and run.opponents == {"Left?team=0": "random play"}
    assert "Right?team=1 does not learn. It is played by random play." in caplog.text


def test_self_play_changes_sides_between_behaviors(train):
    order = []
    intervals = {"save_steps": 400, "team_change": 800, "swap_steps": 200, "initial_elo": 1000}
    config = quick(steps=2400, self_play=intervals, summary_freq=800)
    run = train(
        games.Duel, config, progress=lambda now: now.is_summary and order.append(now.behavior)
    )
    assert order == ["Left", "Right"] * 3
    assert run.scores["Left?team=0"].mean_return == 1
    assert run.opponents == dict.fromkeys(["Left?team=0", "Right?team=1"], "random play")
    assert run.elo["Left"] != 1000 != run.elo["Right"]
    assert len(list(run.folder.glob("behaviors/Left/snapshots/*.onnx"))) == 7


def test_lessons_follow_progress_and_reward_and_reach_the_game(train):
    def lesson(value, **criteria):
        return {"name": "a", "value": value, "completion_criteria": {"behavior": "Aim", **criteria}}

    lessons = [
        lesson(1, measure="progress", threshold=0.1),
        lesson(2, threshold=0.75, min_lesson_length=100),
        lesson(3, threshold=1.1),
        {"name": "never", "value": 4},
    ]
    config = quick(summary_freq=160) | {
        "environment_parameters": {"level": {"curriculum": lessons}}
    }
    run = train(games.Aim, config)
    levels = column(run.folder / "progress.csv", "game/Level, in all")
    assert levels == sorted(levels) and [levels[0], levels[2], levels[-1]] == [1, 2, 3]
    assert run.parameters == {"level": 3}
    assert json.loads((run.folder / "run.json").read_bytes())["lessons"] == {"level": 2}


def test_schedules_and_the_official_tags_reach_tensorboard(train):
    config = quick(steps=2048, summary_freq=1024, hyperparameters={"beta_schedule": "constant"})
    run = train(games.Aim, config)
    events = EventAccumulator(str(run.folder / "tensorboard/Aim")).Reload()

    def values(tag):
        return [event.value for event in events.Scalars(tag)]

    assert values("Policy/Beta") == pytest.approx([5e-3] * 2)
    assert values("Policy/Epsilon") == pytest.approx([0.15, 0.1], abs=0.015)
    assert values("Policy/Learning Rate") == pytest.approx([2.5e-3, 0], abs=7e-4)
    assert values("Environment/Episode Length") == [1, 1] and values("Level, in all") == [-1, -1]
    returns = column(run.folder / "episodes.csv", "return")
    assert np.mean(values("Environment/Cumulative Reward")) == pytest.approx(
        np.mean(returns), abs=0.01
    )


def test_a_callback_sees_the_model_can_log_and_can_stop_the_run(train):
    class Stopping(BaseCallback):
        updates = 0

        def _on_rollout_end(self):
            self.updates += 1

        def _on_step(self):
            self.logger.record("mine/updates", self.updates)
            return self.num_timesteps < 1008

    run = train(games.Aim, quick(), callback=[Stopping()])
    assert run.steps == {"Aim": 1008}
    assert column(run.folder / "progress.csv", "mine/updates") == [3]


def test_a_seed_makes_a_run_repeatable(train):
    first, second = (train(games.Forbidden, quick(steps=600)) for _ in range(2))
    assert first.folder != second.folder
    assert first.models["Aim"].read_bytes() == second.models["Aim"].read_bytes()


@pytest.mark.parametrize("version", ["2.0.1", "4.0.0"])
def test_teams_groups_and_late_behaviors_train_on_unity(train, rig, version):
    run = train(rig("Teams", version), quick("poca", steps=300), instances=2, eval_episodes=2)
    assert sorted(run.models) == ["Goalie", "Referee", "Striker"]
    assert all(len(scores.returns) == 2 for scores in run.scores.values())
    assert "84x84" in (run.folder / "logs/Player-1.log").read_text()


def test_bad_arguments_are_named(train):
    with pytest.raises(mla_gym.OptionError, match="steps: Input should be greater than 0"):
        train(games.Aim, steps=0)
    with pytest.raises(mla_gym.DeviceError, match="'cuda:99'"):
        train(games.Aim, device="cuda:99")
    with pytest.raises(mla_gym.UsageError, match="Did you mean 'Aim'"):
        train(games.Aim, {"behaviors": {"Aimm": {}}})
    with pytest.raises(mla_gym.UsageError, match="two teams"):
        train(games.Aim, self_play=True)
