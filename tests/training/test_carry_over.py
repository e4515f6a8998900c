"""Weights follow their sensors and actions into a changed game, and first play as they did."""

import logging
import shlex

import chase
import numpy as np
import pytest
import torch
from learning import CPU, learner_of

from mla_gym import (
    ActionSpec,
    BehaviorSpec,
    MLAGymWarning,
    ObservationSpec,
    UsageError,
    evaluate,
    training,
)
from mla_gym.scenes import VectorSensor
from mla_gym.training.checkpoints.carry_over import carried_over
from mla_gym.training.checkpoints.matching import Match, NoMatchError
from mla_gym.training.models.inputs import Inputs

RNG = np.random.default_rng(0)
BATCH = 6
HYBRID = ActionSpec(2, (3,))


def vector(size, name=None, frames=1, **options):
    name = f"VectorSensor_size{size}" if name is None else name
    name = f"StackingSensor_size{frames}_{name}" if frames > 1 else name
    return ObservationSpec.vector(size * frames, name=name, **options)


EYE = ObservationSpec.visual(8, 8, 1, name="Eye")
MAP = ObservationSpec.visual(6, 6, 2, name="Map")
GOAL = vector(2, "Goal", goal=True)
FOES = ObservationSpec.variable_length(3, 2, name="Foes")
MORE_FOES = ObservationSpec.variable_length(3, 4, name="Foes")
ITEMS = ObservationSpec.variable_length(2, 2, name="Items")

# The sensors before and after, and for each earlier one its new position and its values there.
ALL = np.s_[...]
CHANGES = {
    "grown": ([vector(2)], [vector(4)], [(0, np.s_[:, :2])]),
    "reordered": (
        [vector(2, "A"), vector(2, "B")],
        [vector(2, "B"), vector(2, "A")],
        [(1, ALL), (0, ALL)],
    ),
    "grown stack": ([vector(2, frames=2)], [vector(3, frames=3)], [(0, np.s_[:, [3, 4, 6, 7]])]),
    "nameless stack": ([vector(4, "")], [vector(2, frames=3)], [(0, np.s_[:, 2:])]),
    "first vector": ([EYE, FOES], [EYE, FOES, GOAL, vector(1)], [(0, ALL), (1, ALL)]),
    "all kinds": (
        [EYE, FOES, GOAL, vector(2)],
        [MAP, ITEMS, vector(3, "Aim", goal=True), EYE, MORE_FOES, GOAL, vector(3)],
        [(3, ALL), (4, np.s_[..., :2]), (5, ALL), (6, np.s_[:, :2])],
    ),
}
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 4}}
LEARNERS = {
    "ppo": ("ppo", {}),
    "ppo with memory": ("ppo", MEMORY),
    "ppo without layers": ("ppo", {"num_layers": 0}),
    "ppo with only a memory": ("ppo", MEMORY | {"num_layers": 0}),
    "poca": ("poca", MEMORY),
    "sac": ("sac", {}),
    "sac with memory": ("sac", MEMORY),
    "dqn": ("dqn", {}),
}


def carried(old_spec, new_spec, algorithm="ppo", network=None, **section):
    """Return a learner with random weights and statistics, and one that has taken those over."""
    network = {"hidden_units": 8, "normalize": True} | (network or {})
    old, new = (
        learner_of(spec, seed, trainer_type=algorithm, network_settings=network, **section)
        for seed, spec in enumerate([old_spec, new_spec])
    )
    for parameter in old.networks.parameters():
        parameter.data += torch.tensor(RNG.normal(0, 0.3, parameter.shape)).float()
    if normalizer := old.actor.encoder.normalizer:
        normalizer.update(torch.tensor(RNG.normal(1, 2, (9, old.model_spec.vector_size))).float())
    match = Match(old.model_spec, new.model_spec)
    return old, new, new.load_networks(carried_over(old.state(), new.networks, match))


def observe(sensors):
    return [RNG.uniform(0.1, 3, (BATCH, *sensor.shape)).astype(np.float32) for sensor in sensors]


def inputs(learner, sensors):
    masks = np.ones((BATCH, learner.model_spec.actions.mask_size), bool)
    memories = np.full((BATCH, learner.model_spec.memory_size), 0.2, np.float32)
    return Inputs.of(CPU, sensors, masks, memories)


@torch.no_grad()
def values_of(learner, sensors, continuous=0.3):
    """Return what a learner's critic makes of some observations."""
    critic = learner.networks["critic"]
    features, _ = critic.encoder(inputs(learner, sensors))
    if hasattr(critic, "observing"):
        return critic.observing(torch.cat([features, torch.ones(BATCH, 8)], 1))
    if hasattr(critic, "coding"):
        return critic(
            features, torch.full((BATCH, learner.model_spec.actions.continuous_size), continuous)
        )
    return critic(None, features)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("change", CHANGES)
def test_new_inputs_have_no_effect_and_old_ones_keep_theirs(change, kind):
    before, after, places = CHANGES[change]
    algorithm, network = LEARNERS[kind]
    actions = ActionSpec(0, (3,)) if algorithm == "dqn" else HYBRID
    old, new, misfits = carried(
        BehaviorSpec(before, actions), BehaviorSpec(after, actions), algorithm, network
    )
    seen = observe(after)
    seen_before = [seen[position][values] for position, values in places]
    with torch.no_grad():
        expected, found = old.actor(inputs(old, seen_before)), new.actor(inputs(new, seen))
    torch.testing.assert_close((found.head, found.log_std), (expected.head, expected.log_std))
    assert not misfits
    if algorithm != "dqn":
        torch.testing.assert_close(values_of(new, seen), values_of(old, seen_before))


@pytest.mark.parametrize("left", [[EYE, vector(2)], [EYE]])
def test_a_vector_that_is_gone_counts_as_its_mean(left):
    before = [vector(1, "Gone"), EYE, vector(2)]
    old, new, misfits = carried(BehaviorSpec(before, HYBRID), BehaviorSpec(left, HYBRID))
    seen = observe(before)
    means = old.actor.encoder.normalizer.running_mean.numpy()
    seen[0][:] = means[:1]
    seen[2][:] = means[1:]
    found = new.actor(inputs(new, seen[1 : 1 + len(left)]))
    torch.testing.assert_close(found.head, old.actor(inputs(old, seen)).head)
    assert not misfits


@pytest.mark.parametrize("algorithm", ["ppo", "poca", "sac"])
@pytest.mark.parametrize("continuous", [0, 1])
def test_new_actions_start_small_or_rare(algorithm, continuous):
    sensors = [vector(2)]
    specs = [
        BehaviorSpec(sensors, ActionSpec(continuous, (2, 2))),
        BehaviorSpec(sensors, ActionSpec(2, (3, 2, 4))),
    ]
    old, new, misfits = carried(*specs, algorithm)
    seen = observe(sensors)
    with torch.no_grad():
        expected, found = (learner.actor(inputs(learner, seen)) for learner in (old, new))
    kept = [*range(continuous), 2, 3, 5, 6]
    torch.testing.assert_close(found.head[:, kept], expected.head)
    assert not found.head[:, 1].any() and found.log_std[..., 1].exp().max() < 0.21
    chance_of_the_new_choice = found.head[:, 2:5].softmax(1)[:, 2]
    assert chance_of_the_new_choice.min() > 0 and chance_of_the_new_choice.max() < 0.07
    assert found.head[:, 7:].softmax(1)[:, 0].min() > 0.94
    gains_a_twin = algorithm == "sac" and not continuous
    assert misfits == (["critic", "target"] if gains_a_twin else [])


@pytest.mark.parametrize("networks", ["normalized", "plain"])
@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_a_new_choice_is_valued_below_an_old_one(algorithm, networks):
    specs = [BehaviorSpec([vector(2)], ActionSpec(0, (size,))) for size in (2, 3)]
    old, new, misfits = carried(*specs, algorithm, hyperparameters={"networks": networks})
    seen = observe([vector(2)])

    def choice_values(learner):
        if algorithm == "dqn":
            return learner.actor(inputs(learner, seen)).head
        terms = values_of(learner, seen)[0, :, 0]
        return learner.coding.mean(learner.coding.estimates(terms[:, :1] + terms[:, 1:]))

    found = choice_values(new)
    torch.testing.assert_close(found[:, :2], choice_values(old))
    assert (found[:, 2] < found[:, 0]).all() and not misfits


def test_a_new_value_gets_statistics_of_its_own():
    _, new, _ = carried(*(BehaviorSpec([vector(size)], HYBRID) for size in (1, 2)))
    normalizer = new.actor.encoder.normalizer
    normalizer.update(torch.tensor([[0, 99.0], [0, 101]]))
    assert normalizer.count.tolist() == [11, 2]
    assert normalizer(torch.tensor([0, 101.0]))[1] == pytest.approx(1)


def test_a_reward_signal_starts_afresh_even_if_its_shapes_fit():
    before, after, _ = CHANGES["reordered"]
    signals = {"extrinsic": {}, "rnd": {}}
    specs = [BehaviorSpec(sensors, HYBRID) for sensors in (before, after)]
    assert carried(*specs, reward_signals=signals)[2] == ["rnd"]


@pytest.mark.parametrize(
    ("before", "after", "actions", "words"),
    [
        ([vector(2)], [vector(3), vector(4)], HYBRID, "could now be 'VectorSensor_size3' or 'Vec"),
        ([vector(2, "")], [vector(2, "A"), vector(2, "B")], HYBRID, "'A' .2. or 'B' .2.*name no"),
        ([vector(6, "")], [vector(3, frames=3)], HYBRID, "how the 6 values .* lie in the frames"),
        ([vector(2, ""), vector(3, "")], [vector(3, "A"), vector(4, "B")], HYBRID, "could now be"),
        ([vector(3)], [vector(2)], HYBRID, "2 values, where 'VectorSensor_size3' had 3"),
        ([vector(2)], [vector(2)], ActionSpec(1, (3,)), "which action has gone"),
        ([vector(2)], [vector(2)], ActionSpec(2, (2, 3)), "which action has gone"),
    ],
)
def test_a_change_that_can_be_read_in_two_ways_is_refused(before, after, actions, words):
    with pytest.raises(NoMatchError, match=words):
        carried(BehaviorSpec(before, HYBRID), BehaviorSpec(after, actions))


def test_a_renamed_sensor_keeps_its_weights_when_an_action_is_added():
    specs = BehaviorSpec([vector(2, "A")], ActionSpec(1)), BehaviorSpec([vector(2, "B")], HYBRID)
    old, new, _ = carried(*specs)
    seen = observe([vector(2)])
    expected, found = (learner.actor(inputs(learner, seen)).head for learner in (old, new))
    torch.testing.assert_close(found[:, :1], expected)


def test_a_forgotten_stack_is_refused():
    source = training.train(chase.Walk, stack=3, steps=16, eval_episodes=0).folder
    with pytest.raises(UsageError, match="Give --stack 3 again"):
        training.train(chase.Walk, initialize_from=source)


def test_a_behavior_that_joins_the_game_starts_afresh(state_at_start):
    class WithAGuard(chase.Walk):
        def build(self):
            super().build()
            self.add_agents("Guard", 2, [chase.filled(3, [1, 2, 3])], ActionSpec(2))

    source = training.train(chase.Walk, steps=16, eval_episodes=0).folder
    with pytest.warns(MLAGymWarning, match="has not trained 'Guard', which starts afresh"):
        learners = state_at_start(WithAGuard, initialize_from=source).learners
    assert learners["Walk"].began_trained and not learners["Guard"].began_trained


def test_the_sources_network_is_only_a_default(state_at_start):
    sizes = {"network_settings.hidden_units": 8, "network_settings.memory.memory_size": 8}
    source = training.train(chase.Walk, overrides=sizes, steps=16, eval_episodes=0).folder
    longer = {"network_settings.memory.sequence_length": 7}
    state = state_at_start(chase.Walk, initialize_from=source, overrides=longer)
    network = state.learners["Walk"].settings.network_settings
    assert (network.hidden_units, network.memory.memory_size) == (8, 8)
    assert network.memory.sequence_length == 7


class Grown(chase.Walk):
    actions = ActionSpec(2, (2,))

    def sensors(self):
        noise = VectorSensor(3, lambda rows: self.rng.normal(50, 1, (len(rows), 3)), name="Alarm")
        return [noise, VectorSensor(2, lambda rows: np.c_[self.x[rows], self.x[rows] ** 2])]


def test_a_refused_resumption_gives_the_command_that_keeps_the_model(cli, caplog):
    caplog.set_level(logging.INFO)
    quick = [
        "--set",
        "network_settings.hidden_units=16",
        "--set",
        "hyperparameters.buffer_size=512",
    ]
    quick += ["--set", "hyperparameters.learning_rate=3e-3", "--eval-episodes", 0]
    cli("train", f"{chase.__file__}:Walk", *quick, "--steps", 6000, "--seed", 1, "--out", "old")
    scene = f"{__file__}:Grown"
    refusal = cli("train", scene, "--resume", "old", "--steps", 9000, code=1)
    command = refusal.splitlines()[-1].replace("\\", "/")
    cli(*shlex.split(command)[1:], "--steps", 16, "--eval-episodes", 0, "--out", "new")
    for line in (
        "sensor 'Alarm' (3) is new",
        "'VectorSensor_size2' takes over from 'VectorSensor_size1'",
        "Its new value is taken to come at the end",
        "continuous action 1 is new",
        "branch 0 is new",
    ):
        assert line in caplog.text
    assert (
        evaluate(Grown, fallback="new", episodes=32, seed=0).behaviors["Walk?team=0"].mean_return
        > 0.85
    )


def test_dqn_does_not_play_at_random_with_trained_weights(state_at_start):
    class Steps(chase.Walk):
        actions = ActionSpec(0, (2,))

        def push(self, actions):
            return 2 * actions.discrete - 1

    source = training.train(Steps, algorithm="dqn", steps=16, eval_episodes=0).folder
    run = training.train(Steps, initialize_from=source, steps=16, eval_episodes=0)
    assert (
        state_at_start(Steps, resume=run.folder, steps=10**5).learners["Walk"].exploration_rate
        < 0.1
    )
