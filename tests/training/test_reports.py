"""What TensorBoard, the tables and `progress` are told."""

import csv
import dataclasses
import json
import math
import pickle

import games
import numpy as np
import pytest
from games import quick
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mla_gym import training
from mla_gym.side_channels import StatsAggregationMethod

OF_ALL = {
    "Environment/Cumulative Reward",
    "Environment/Episode Length",
    "Is Training",
    "Losses/Policy Loss",
    "Losses/Value Loss",
    "Policy/Entropy",
    "Policy/Extrinsic Reward",
    "Policy/Learning Rate",
}


def train(scene, config):
    """Return a run, its events, and its reports of progress at the summaries."""
    summaries = []
    run = training.train(
        scene,
        config,
        seed=0,
        eval_episodes=0,
        progress=lambda now: now.is_summary and summaries.append(now),
    )
    return run, EventAccumulator(str(run.folder / "tensorboard/Aim")).Reload(), summaries


def test_ppos_schedules_and_returns_reach_tensorboard_in_the_official_units():
    given = {"beta_schedule": "constant"}
    run, events, _ = train(games.Aim, quick(steps=2048, summary_freq=1024, hyperparameters=given))

    def values(tag):
        return [event.value for event in events.Scalars(tag)]

    # Each summary has four updates, which begin at 0, 256, 512 and 768 steps after the last.
    progress = np.array([384, 1024 + 384]) / 2048
    assert values("Policy/Beta") == pytest.approx([5e-3] * 2)
    assert values("Policy/Epsilon") == pytest.approx(0.2 - 0.1 * progress)
    assert values("Policy/Learning Rate") == pytest.approx(5e-3 * (1 - progress))
    assert values("Environment/Episode Length") == [1, 1] and values("Level, in all") == [-1, -1]
    with (run.folder / "episodes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["steps"]) for row in rows] == np.repeat(range(16, 2049, 16), 16).tolist()
    returns = np.reshape([float(row["return"]) for row in rows], (2, -1)).mean(1)
    assert values("Environment/Cumulative Reward") == pytest.approx(returns)
    assert values("Policy/Extrinsic Value Estimate")[1] == pytest.approx(returns[1], abs=0.1)
    # The deviation begins at 1 / e of the game's range, which is a third of mlagents-learn's.
    first_entropy = math.log(3 / math.e * math.sqrt(2 * math.pi * math.e))
    assert values("Policy/Entropy")[0] == pytest.approx(first_entropy, abs=0.15)


@pytest.mark.parametrize(
    ("algorithm", "own"),
    [
        ("ppo", ["Policy/Beta", "Policy/Epsilon", "Policy/Extrinsic Value Estimate"]),
        ("sac", ["Losses/Q1 Loss", "Losses/Q2 Loss", "Policy/Extrinsic Value"]),
        ("sac", ["Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"]),
    ],
)
def test_progress_gets_all_that_tensorboard_gets(algorithm, own):
    _, events, (summary,) = train(games.Forbidden, quick(algorithm, 256, summary_freq=256))
    scalars = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    assert summary.metrics == pytest.approx(scalars) and {*OF_ALL, *own} <= scalars.keys()
    assert events.Tags()["tensors"] == ["Hyperparameters/text_summary"]
    assert json.loads(json.dumps(dataclasses.asdict(summary)))["steps"] == 256
    assert pickle.loads(pickle.dumps(summary)) == summary


def test_returns_and_histogram_stats_are_histograms_too():
    class Dice(games.Aim):
        def update(self):
            self.record_stat("Throw", self.tick % 6, StatsAggregationMethod.HISTOGRAM)

    _, events, _ = train(Dice, quick(steps=320))
    assert events.Histograms("Environment/Cumulative Reward_hist")[0].histogram_value.num == 320
    throws = events.Histograms("Throw_hist")[0].histogram_value
    assert (throws.min, throws.max) == (0, 5) and "Throw" in events.Tags()["scalars"]


def test_progress_can_stop_a_run_which_is_then_saved_and_scored():
    def watch(now):
        if now.metrics.get("Environment/Cumulative Reward", 0) > 0.6:
            now.stop()

    run = training.train(games.Aim, quick(steps=10**6, summary_freq=320), seed=0, progress=watch)
    assert run.steps["Aim"] % 320 == 0 and run.steps["Aim"] < 5000
    assert run.scores["Aim?team=0"].mean_return > 0.6
