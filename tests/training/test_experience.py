"""Advantages, sequences and replayed steps against sums that are worked out by hand."""

import numpy as np
import pytest
from learning import CPU, SCALAR, learner_of, trajectory

from mla_gym.training.algorithms.returns import ReturnScale, generalized_advantages
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.replay_buffer import ReplayBuffer
from mla_gym.training.data.rollout_buffer import RolloutBuffer


def experience_of(*trajectories):
    return Experience.of(trajectories, SCALAR.action_spec)


@pytest.mark.parametrize("sequence_length", [1, 2])
def test_a_cut_bootstraps_and_an_ending_does_not(sequence_length):
    """Each observation is its own value."""
    experience = experience_of(
        trajectory([1, 2, 4], [1, 1], terminated=True),
        trajectory([10, 20], [1], truncated=True, group_rewards=np.array([2.0])),
    )
    rewards = learner_of(reward_signals={"extrinsic": {"gamma": 0.5}}).signals.compute_all_rewards(
        experience
    )
    rollout = RolloutBuffer(experience, sequence_length, CPU)
    values = rollout.estimates_by(lambda inputs: inputs.sensors[0], rewards.discounts)
    advantages = generalized_advantages(rewards, values, experience.steps_left, 0.5)
    ((rows, inputs, *_),) = rollout.shuffled(64, np.random.default_rng(0))
    seen = inputs.sensors[0][:, 0].tolist()
    assert experience.continuous_actions[rows, 0].tolist() == seen
    returns = dict(zip(seen, (advantages + values)[rows].tolist(), strict=True))
    assert returns == {1: [1.75], 2: [1], 10: [13]}


def test_a_sequence_starts_from_the_memory_that_was_acted_on():
    memories = np.arange(6, dtype=np.float32)[:, None]
    experience = experience_of(trajectory(range(6), [0] * 5, memories=memories))
    ((_, inputs, *_),) = RolloutBuffer(experience, 2, CPU).shuffled(64, np.random.default_rng(0))
    lengths = inputs.filled.sum(1).tolist()
    assert dict(zip(inputs.memories[:, 0].tolist(), lengths, strict=True)) == {0: 2, 2: 2, 4: 1}


def test_the_scale_of_returns_follows_an_episode_through_its_trajectories():
    returns = ReturnScale(gamma=0.5)
    first, second = trajectory([0] * 3, [4, 4]), trajectory([0, 0], [4], starts_episode=False)
    returns.update([first], first.rewards)
    returns.update([second, first], np.full(3, 4))
    assert returns.value == pytest.approx(np.std([4, 6, 7, 4, 6]), rel=1e-3)


@pytest.mark.parametrize("sequence_length", [1, 3])
def test_a_replayed_step_is_followed_by_its_own_next_state_after_the_ring_wraps(sequence_length):
    rng = np.random.default_rng(0)
    replay = ReplayBuffer(experience_of(trajectory([0, 0], [0])), 23, CPU)
    added = []
    for number in range(40):
        seen = 100 * number + np.arange(-rng.choice([1, 2, 6, 30]), 1)  # each ends on a hundred
        added += seen.tolist()
        replay.add(experience_of(trajectory(seen, seen[:-1], terminated=True)))
        state = replay.state()
        assert np.roll(state["sensors.0"][:, 0], -state["oldest_row"]).tolist() == added[-23:]
        starts, lengths = replay.sample(32, sequence_length, rng)
        rows, inputs = replay.ring.sequences(starts, lengths, CPU)
        _, next_inputs = replay.ring.sequences(starts + 1, lengths, CPU)
        before = inputs.sensors[0][:, 0].numpy()
        assert len(rows) == 32 and (next_inputs.sensors[0][:, 0].numpy() == before + 1).all()
        assert (replay.ring.rewards[rows] == before).all()
        assert (replay.ring.terminated[rows] == (before % 100 == 99)).all()
