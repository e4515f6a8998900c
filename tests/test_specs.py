import gymnasium as gym
import numpy as np
import pytest

from mla_gym import (
    ActionError,
    ActionSpec,
    BehaviorSpec,
    BrainParameters,
    DimensionProperty,
    ObservationSpec,
    UsageError,
    spaces,
)

ACTIONS = {
    ActionSpec(2): gym.spaces.Box(-1, 1, (2,)),
    ActionSpec(0, (3,)): gym.spaces.Discrete(3),
    ActionSpec(0, (3, 2)): gym.spaces.MultiDiscrete([3, 2]),
    ActionSpec(1, (3,)): gym.spaces.Dict(
        continuous=gym.spaces.Box(-1, 1, (1,)), discrete=gym.spaces.Discrete(3)
    ),
    ActionSpec(): gym.spaces.Box(-1, 1, (0,)),
}


@pytest.mark.parametrize(
    "build",
    [
        lambda: ObservationSpec((3, 4), (DimensionProperty.NONE,)),
        lambda: ObservationSpec(()),
        lambda: ObservationSpec((2.5,)),
        lambda: ObservationSpec.vector(-1),
        lambda: ObservationSpec((3,), compressed=True),
        lambda: ActionSpec(-1),
        lambda: ActionSpec(0, (3, 0)),
    ],
)
def test_impossible_specs_are_refused(build):
    with pytest.raises(UsageError):
        build()


def test_keys_follow_the_documented_rule_in_wire_order():
    names = ["b.c", "", "a", "a", "b_c"]
    spec = BehaviorSpec([ObservationSpec.vector(1, name=name) for name in names], ActionSpec())
    expected = ["b_c", "obs_1", "a", "a_3", "b_c_4"]
    assert list(spaces.observation_space(spec).keys()) == expected
    assert list(spaces.batched(spaces.observation_space(spec), 2).keys()) == expected


@pytest.mark.parametrize(("spec", "space"), ACTIONS.items())
def test_actions_convert_both_ways(spec, space):
    assert spaces.action_space(spec) == space
    action, batch = space.sample(), spaces.batched(space, 4).sample()
    np.testing.assert_equal(
        spaces.pack_actions(spec, spaces.unpack_actions(spec, action), 0), action
    )
    np.testing.assert_equal(spaces.pack_actions(spec, spaces.unpack_actions(spec, batch, 4)), batch)


@pytest.mark.parametrize(
    "spec", [ActionSpec(0, (3,)), ActionSpec(0, (3, 2)), ActionSpec(1, (3, 2))]
)
def test_masks_suit_sample(spec):
    flat = np.array([[False, False, True, False, True][: spec.mask_size]])
    (mask,) = spaces.pack_masks(spec, flat)
    sampled = spaces.unpack_actions(spec, spaces.action_space(spec).sample(mask))
    assert sampled.discrete.tolist() == [[2, 1][: spec.discrete_size]]
    assert spaces.unpack_mask(mask).tolist() == flat[0].tolist()
    assert spaces.first_allowed(spec, flat).discrete.tolist() == sampled.discrete.tolist()


@pytest.mark.parametrize(
    ("spec", "action", "words"),
    [
        (ActionSpec(2), [0.0], "shape"),
        (ActionSpec(2), [0, np.nan], "finite"),
        (ActionSpec(2), [0, 1e300], "finite"),
        (ActionSpec(2), ["0", "1"], "numbers"),
        (ActionSpec(2), None, "numbers"),
        (ActionSpec(0, (3,)), 3, "0 to 2"),
        (ActionSpec(0, (3,)), -1, "0 to 2"),
        (ActionSpec(0, (3,)), 0.5, "whole"),
        (ActionSpec(0, (3,)), 2**32, "0 to 2"),
        (ActionSpec(1, (3,)), [0, 1], "BoxActions"),
    ],
)
def test_bad_actions_say_what_is_wrong(spec, action, words):
    with pytest.raises(ActionError, match=words):
        spaces.unpack_actions(spec, action)


def test_brain_parameters():
    camera = BrainParameters.Resolution(width=20, height=10, gray_scale=True)
    brain = BrainParameters(6, 3, [camera], [2, 4], ["a", "b"], brain_name="Old")
    assert BrainParameters.from_proto(brain.to_proto().SerializeToString()) == brain
    spec = brain.to_behavior_spec()
    assert [sensor.shape for sensor in spec.observation_specs] == [(10, 20, 1), (18,)]
    assert spec.action_spec == ActionSpec(0, (2, 4))
    copy = brain.clone()
    copy.vector_action_size.pop()
    copy.vector_action_space_type = BrainParameters.SpaceType.CONTINUOUS
    assert copy.to_behavior_spec().action_spec == ActionSpec(2)
    assert brain.vector_action_size == [2, 4]
