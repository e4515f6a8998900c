"""A run says early why it is doomed, and at its end whether it has beaten random play."""

import io
import logging

import chase
import numpy as np
import pytest
from PIL import Image

from mla_gym import MLAGymWarning, UsageError, training

QUICK = {
    "hyperparameters": {"buffer_size": 512, "batch_size": 128, "learning_rate": 3e-3},
    "network_settings": {"hidden_units": 16},
}


def train(scene, steps, section=None, parameters=None, **arguments):
    config = {
        "default_settings": QUICK | (section or {}),
        "environment_parameters": parameters or {},
    }
    return training.train(scene, config, steps=steps, seed=1, **{"eval_episodes": 0} | arguments)


def kinds(run):
    return [finding.kind for finding in run.findings]


@pytest.mark.parametrize(
    ("game", "kind"),
    [
        (chase.Blind, "constant_observation"),
        (chase.FarFromTheOrigin, "large_observation"),
        (chase.Unpaid, "constant_reward"),
        (chase.CheapFall, "rewards_quitting"),
    ],
)
def test_a_finding_is_said_once_while_the_run_goes_on(rounds, caplog, game, kind):
    said_at = None
    for loop in rounds(game, {"default_settings": QUICK}, steps=7000, seed=1):
        if said_at is None and "Finding" in caplog.text:
            said_at = loop.state.learners["Walk"].steps
    finding = loop.state.findings[0]
    assert (finding.kind, finding.behavior) == (kind, "Walk")
    assert said_at < 6000 and caplog.text.count(finding.message) == 1


@pytest.mark.parametrize(
    ("game", "section", "kind"),
    [
        (chase.FarFromTheOrigin, {"network_settings": {"normalize": True}}, "large_observation"),
        (chase.Unpaid, {"reward_signals": {"extrinsic": {}, "rnd": {}}}, "constant_reward"),
    ],
)
def test_a_cure_that_is_in_use_silences_its_finding(game, section, kind):
    assert kind not in kinds(train(game, 4200, section))


def test_a_run_in_which_no_episode_has_ended_says_so():
    assert kinds(train(chase.Endless, 2200)) == ["endless_episodes"]


@pytest.mark.parametrize("eval_episodes", [0, 24])
def test_only_a_model_that_has_learned_nothing_is_no_better_than_random(eval_episodes):
    assert kinds(train(chase.Unwired, 6000, eval_episodes=eval_episodes)) == [
        "no_better_than_random"
    ]
    assert kinds(train(chase.Walk, 6000, eval_episodes=eval_episodes)) == []


def test_play_that_began_after_the_first_update_is_no_baseline():
    class Slow(chase.Endless):
        """Only two episodes begin before the first update."""

        max_step = 300

        def reward(self, distance):
            return self.rng.normal(size=len(distance))

    assert kinds(train(Slow, 9000)) == []


def test_a_resumed_run_is_not_judged_by_the_baseline_of_an_earlier_game():
    class Poorer(chase.Walk):
        def reward(self, distance):
            return super().reward(distance) - 5 * (distance < 0.1)

    folder = train(chase.Walk, 3000).folder
    assert not training.train(Poorer, resume=folder, steps=4000, eval_episodes=0).findings


@pytest.mark.charts
def test_the_learning_curve_shows_random_play_also_after_a_resumption():
    def has_a_red_line(run):
        picture = Image.open(io.BytesIO((run.folder / "learning_curve.png").read_bytes()))
        red, green, *_ = np.moveaxis(np.asarray(picture).astype(int), 2, 0)
        return (red - green > 80).mean(1).max() > 0.5

    assert not has_a_red_line(train(chase.Endless, 100))
    run = train(chase.Walk, 2000)
    assert has_a_red_line(run)
    assert has_a_red_line(training.train(chase.Walk, resume=run.folder, steps=2016))


def test_the_command_ends_with_0_and_points_to_its_findings(cli, caplog):
    caplog.set_level(logging.INFO)
    printed = cli("train", f"{chase.__file__}:Unpaid", "--steps", 4200, "--seed", 1)
    assert (
        "Model for Unity" in printed and "Finding: The reward of Walk never varied" in caplog.text
    )


def test_a_run_warns_if_carried_over_weights_play_far_worse():
    class Mirrored(chase.Walk):
        def push(self, actions):
            return -super().push(actions)

    source = train(chase.Walk, 6000).folder
    assert not train(chase.Walk, 1000, initialize_from=source).findings
    with pytest.warns(
        MLAGymWarning, match=r"first episodes of 'Walk' earn -0\.\d+, where .* 0\.[789]"
    ):
        train(Mirrored, 1000, initialize_from=source)


def test_a_run_ends_at_its_target(caplog):
    caplog.set_level(logging.INFO)
    run = train(chase.Walk, 100_000, until_return=0.8)
    assert run.steps["Walk"] < 10_000 and "has reached a mean return of 0.8" in caplog.text
    (score,) = (
        score for *_, score in training.summarize_run(run.folder).behaviors["Walk"].checkpoints
    )
    assert score.mean_return > 0.78
    assert train(chase.Walk, 600, until_return=5).steps["Walk"] >= 600
    assert "has not reached a mean return of 5" in caplog.text


def test_quick_wins_do_not_reach_a_target():
    class HalfAreStuck(chase.Walk):
        """Half of the episodes are won at once, and the rest are lost after 100 steps."""

        count = 200
        max_step = 100

        def on_action(self, agents, rows, actions):
            won = rows[self.x[rows, 0] > 0]
            agents.add_reward(won, 1)
            agents.end_episode(won)

    assert train(HalfAreStuck, 30_000, until_return=0.9).steps["Walk"] >= 30_000


def test_only_the_last_lesson_can_reach_a_target():
    criteria = {"behavior": "Walk", "measure": "progress", "threshold": 0.3}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    run = train(chase.Walk, 10_000, parameters={"level": {"curriculum": lessons}}, until_return=-1)
    assert 3000 < run.steps["Walk"] < 5000


def test_a_target_is_refused_for_rivals():
    with pytest.raises(UsageError, match="learn against each other"):
        train("TicTacToe", 1000, until_return=0.5)
