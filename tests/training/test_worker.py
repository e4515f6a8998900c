"""What a worker gives the learners: exact steps, with the probabilities of the update."""

import games
import numpy as np
import probes
import pytest
from games import quick
from learning import CPU, feed, learner_of, targets_of, trajectory

from mla_gym import MLAGymWarning, training
from mla_gym.scenes import VectorSensor
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.data.experience import Experience

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 32}}


@pytest.fixture
def trained_on(monkeypatch):
    """Trains, and returns the learners' trajectories. `check` sees them ahead of each update."""

    def train(scene, config, check=lambda learner, trajectories: None, **options):
        update = Algorithm.update
        found = {}

        def note(learner, trajectories, *how):
            found.update(dict.fromkeys(trajectories))
            if trajectories:
                check(learner, trajectories)
            return update(learner, trajectories, *how)

        monkeypatch.setattr(Algorithm, "update", note)
        run = training.train(scene, config, seed=0, eval_episodes=0, **options)
        return run, list(found)

    return train


@pytest.mark.parametrize("scene", [probes.Echo, probes.Desync, probes.Spawning])
def test_every_counted_step_is_trained_on_as_the_agent_saw_it(trained_on, scene):
    run, trajectories = trained_on(scene, quick(steps=600, time_horizon=3), instances=2)
    assert probes.audit_trajectories(trajectories).transitions > 500
    assert sum(map(len, trajectories)) == sum(run.steps.values())


@pytest.mark.parametrize("scene", ["Echo", "Teams", "Desync", "Edge"])
def test_steps_are_trained_on_as_unitys_agents_saw_them(trained_on, rig, scene):
    _, trajectories = trained_on(rig(scene), quick("poca", steps=300, time_horizon=5))
    assert probes.audit_trajectories(trajectories).transitions > 250


def test_a_crash_costs_the_steps_without_an_outcome_and_adds_none(trained_on, faulty):
    with pytest.warns(MLAGymWarning, match="Relaunching"):
        run, trajectories = trained_on(faulty("crashes"), quick(steps=12), agents_per_instance=2)
    assert run.steps == {"Faulty": 12} and {len(each) for each in trajectories} == {3}


class Endless(games.Steady):
    max_step = 0


@pytest.mark.parametrize(
    ("agents", "section", "length"),
    [
        (2, {"time_horizon": 1000}, 128),  # which fill the buffer of 256
        (64, {"time_horizon": 1000}, 64),
        (64, {"time_horizon": 20}, 20),
        (64, {"time_horizon": 20, "network": {"memory": {"sequence_length": 32}}}, 32),
        (64, {"trainer_type": "sac", "network": {"memory": {"sequence_length": 32}}}, 32),
    ],
)
def test_more_agents_cut_no_trajectory_short(trained_on, monkeypatch, agents, section, length):
    monkeypatch.setattr(Endless, "count", agents)
    brief = {"steps_per_update": 999} if "trainer_type" in section else {"num_epoch": 1}
    config = quick(steps=2 * agents * length, hyperparameters=brief, **section)
    _, trajectories = trained_on(Endless, config)
    assert {len(each) for each in trajectories} == {length}
    assert len({int(each.choices.versions[0]) for each in trajectories}) == 2


def test_several_buffers_of_steps_that_come_at_once_make_as_many_updates():
    learner = learner_of(hyperparameters={"buffer_size": 8, "batch_size": 8, "num_epoch": 1})
    feed(learner, [trajectory(np.arange(5), np.ones(4), agent_id=agent) for agent in range(7)])
    assert learner.version == learner.state()["optimizer.actor.log_std.step"] == 3


class TwoVectors(games.Forbidden):
    """The second sensor has values that a normaliser must cut off."""

    def sensors(self):
        def noise(rows):
            return self.rng.standard_cauchy((len(rows), 3)).clip(-90, 90)

        return [*super().sensors(), VectorSensor(3, noise, name="Noise")]


@pytest.mark.parametrize(
    ("game", "network", "stack"),
    [
        (TwoVectors, {"normalize": True}, 2),
        (TwoVectors, {"num_layers": 3}, None),
        (games.Choose, {"num_layers": 0}, None),
        (games.Choose, {"hidden_units": 512}, None),
        (games.InAGrid, {}, None),
        (games.InABuffer, {}, None),
        (games.Recall, MEMORY, None),
    ],
)
def test_choices_have_the_probabilities_that_the_update_computes(trained_on, game, network, stack):
    def compare(learner, trajectories):
        experience = Experience.of(trajectories, learner.model_spec.actions)
        starts = np.flatnonzero(np.roll(experience.steps_left, 1) == 0)
        rows, inputs, *actions = experience.batch_of(starts, experience.steps_left[starts], CPU)
        found = learner.actor.distribution(inputs).log_probs(*actions)
        np.testing.assert_allclose(experience.log_probs[rows], found.detach(), atol=2e-3)

    _, trajectories = trained_on(game, quick(steps=700, network=network), compare, stack=stack)
    assert len({int(each.choices.versions[0]) for each in trajectories}) == 3


def test_a_step_that_older_weights_played_is_weighted_by_its_importance():
    given = {"buffer_size": 2, "batch_size": 2, "num_epoch": 1}
    learner = learner_of(hyperparameters=given)
    now = np.float32(1 - np.log(2 * np.pi) / 2)  # of an action at the mean
    learner.version = 1
    steps = trajectory([0, 0, 0], [0, 1], log_probs=now - np.log([[1.5], [9]]))
    targets = targets_of(learner, [steps])
    assert targets.old_log_probs.flatten().tolist() == pytest.approx([now, now])
    assert sorted(targets.importance.flatten().tolist()) == pytest.approx([1.5, 2])
