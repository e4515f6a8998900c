"""Each kind of behavior is learned, as scored by its exported model."""

import itertools
from pathlib import Path

import games
import numpy as np
import pytest
from games import quick

import mla_gym
from mla_gym import training
from mla_gym.scenes import VectorSensor

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 32}}


@pytest.fixture
def train(tmp_path):
    return lambda *arguments, **options: training.train(
        *arguments, out=tmp_path / "run", seed=0, **options
    )


@pytest.mark.parametrize(
    ("game", "config", "least"),
    [
        (games.Aim, quick(), 0.9),
        (games.Forbidden, quick(steps=5000), 1.8),
        (games.InAGrid, quick(hyperparameters={"learning_rate": 1e-3}), 1),
        (games.InABuffer, quick(steps=4000), 1),
        (games.Recall, quick(steps=6000, network=MEMORY), 1),
        (games.Recall, quick("poca", steps=6000, network=MEMORY), 1),
        (games.Aim, quick("sac"), 0.9),
        (games.Forbidden, quick("sac", steps=5000), 1.8),
        (games.Recall, quick("sac", steps=8000, network=MEMORY), 1),
        (games.Shot, quick("sac"), 1),
        (games.InAGrid, quick("sac", steps=2000), 1),
        (games.Choose, quick("dqn"), 1),
        (games.Recall, quick("dqn", steps=8000, network=MEMORY), 1),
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


@pytest.mark.parametrize("odd", ["observation", "reward"])
def test_learning_goes_on_after_a_glitch(train, odd):
    class Glitching(games.Aim):
        def sensors(self):
            return [
                VectorSensor(1, lambda rows: self.target[rows] + self.glitch("observation", rows))
            ]

        def reward(self, rows, actions):
            return super().reward(rows, actions) - self.glitch("reward", rows)[:, 0]

        def glitch(self, kind, rows):
            return 1e30 * (kind == odd) * (self.tick == 23) * (np.array(rows)[:, None] == 0)

    with pytest.warns(mla_gym.MLAGymWarning, match=r"reached -?1e\+30") as caught:
        run = train(Glitching, quick(network={"normalize": True}))
    assert len(caught) == 1 and run.scores["Aim?team=0"].mean_return > 0.9


def test_a_model_is_scored_both_ways_and_the_better_counts(train):
    """With one sight for all, only chance gets both choices made."""

    class LookAlike(games.Choose):
        def build(self):
            self.last = np.full(self.count, -1)
            self.agents = self.add_agents(
                "Aim", self.count, self.sensors(), self.actions, max_step=8
            )

        def sensors(self):
            return [VectorSensor(1, lambda rows: np.ones((len(rows), 1)))]

        def on_episode_begin(self, agents, rows):
            pass

        def on_action(self, agents, rows, actions):
            agents.add_reward(rows, actions.discrete[:, 0] != self.last[rows])
            self.last[rows] = actions.discrete[:, 0]

    name = "Aim?team=0"
    run = train(LookAlike, quick(steps=256))
    assert run.is_better_sampled(name) and run.scores == run.sampled_scores
    assert run.deterministic_scores[name].mean_return < 1 < 3 < run.scores[name].mean_return
    run = train(games.Aim, quick(steps=1000))
    assert not run.is_better_sampled(name) and run.scores == run.deterministic_scores
    assert not train(games.Aim, quick(steps=16, network={"deterministic": True})).sampled_scores


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_seed_makes_a_run_repeatable_whatever_the_clock_brings(train, trainer_of, algorithm):
    config = quick(algorithm, steps=320, summary_freq=100)
    first = train(games.Forbidden, config)
    autosaves = []

    def note(now):
        autosaves.extend(Path("second").glob("checkpoints/*.json") if now.steps < 320 else ())

    hours = itertools.count(step=3600)  # one passes at each look
    options = {"out": "second", "seed": 0, "eval_episodes": 0, "progress": note}
    second = trainer_of(games.Forbidden, config, clock=hours.__next__, **options).run()
    assert len(set(autosaves)) > 1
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
