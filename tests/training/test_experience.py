"""Advantages and replayed steps against sums that are worked out by hand."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from mla_gym import ActionSpec  # noqa: E402
from mla_gym.training.distribution import Distribution  # noqa: E402
from mla_gym.training.experience import Experience, Replay, Rollout  # noqa: E402
from mla_gym.training.policies import Inputs  # noqa: E402
from mla_gym.training.sampling import Sampler  # noqa: E402
from mla_gym.training.trajectories import Situation, Trajectory  # noqa: E402


def trajectory(states, rewards, bootstrap):
    """A state is its own value, memory and action."""
    column = np.array(states, np.float32)[:, None]
    situations = Situation([column], column[:, :0], column, column[:, :0])
    return Trajectory(situations, column[:-1], -column[:-1, 0], np.array(rewards), bootstrap)


def to_inputs(situations, filled):
    return Inputs(torch.tensor(situations.sensors[0]), None, situations.memory, filled)


@pytest.mark.parametrize("sequence_length", [1, 2])
def test_a_cut_bootstraps_and_an_ending_does_not(sequence_length):
    trajectories = [
        trajectory([1, 2, 4], [(1, 0), (1, 0)], (0, 0)),
        trajectory([10, 20], [(1, 0)], (1, 1)),
        trajectory([100, 200], [(1, 3)], (0, 0.5)),
    ]
    rollout = Rollout(trajectories, sequence_length, to_inputs, "cpu")
    rollout.estimate(lambda inputs: inputs.observations.repeat(1, 2), gamma=0.5, lambd=0.5)
    (batch,) = rollout.get(64)
    states = batch.observations.observations[:, 0].tolist()
    assert batch.actions[:, 0].tolist() == (-batch.old_log_prob).tolist() == states
    returns = dict(zip(states, batch.returns.reshape(-1, 2).tolist(), strict=True))
    assert returns == {1: [1.75, 0.5], 2: [1, 0], 10: [11, 10], 100: [1, 53]}
    assert batch.advantages.tolist() == [sum(returns[state]) - 2 * state for state in states]


def test_a_sequence_starts_from_the_memory_that_was_acted_on():
    rollout = Rollout([trajectory(range(6), [(0, 0)] * 5, (1, 1))], 2, to_inputs, "cpu")
    rollout.estimate(lambda inputs: inputs.observations, 1, 1)
    (batch,) = rollout.get(64)
    lengths = batch.observations.filled.sum(1).tolist()
    assert dict(zip(batch.observations.memory[:, 0], lengths, strict=True)) == {0: 2, 2: 2, 4: 1}


@pytest.mark.parametrize("sequence_length", [1, 3])
def test_a_replayed_step_is_followed_by_its_own_next_state_after_the_ring_wraps(sequence_length):
    rng = np.random.default_rng(0)
    experience = Experience(trajectory([0, 0], [(0, 0)], (0, 0)), capacity=23)
    for number in range(40):
        states = 100 * number + np.arange(-rng.integers(1, 7), 1)  # each ends on a hundred
        experience.add(trajectory(states, [(state, 1) for state in states[:-1]], (0, 0)))
        batch = Replay(experience, sequence_length, to_inputs, "cpu").sample(32)
        before = batch.observations.observations
        assert (batch.next_observations.observations == before + 1).all()
        assert (batch.rewards == before + 1).all()
        assert (batch.dones == (before % 100 == 99)).all()


def test_hybrid_odds_equal_torchs_own():
    torch.manual_seed(0)
    outputs, log_std = torch.randn(4000, 1).expand(-1, 6) * torch.arange(6), torch.tensor([-1.0])
    masks = torch.tensor([1, 0, 1, 1, 1]).expand(4000, -1)
    sampler = Sampler(ActionSpec(1, (3, 2)))
    odds = Distribution(sampler, outputs, log_std, masks)
    sample = odds.pick(deterministic=False)
    actions, log_probs = map(torch.tensor, (sampler.as_rows(sample.actions), sample.log_probs))
    logits = outputs[:, 1:].masked_fill(masks == 0, -torch.inf)
    normal = torch.distributions.Normal(outputs[:, 0], log_std.exp())
    first = torch.distributions.Categorical(logits=logits[:, :3])
    second = torch.distributions.Categorical(logits=logits[:, 3:])
    expected = normal.log_prob(actions[:, 0])
    expected += first.log_prob(actions[:, 1:4].argmax(1)) + second.log_prob(
        actions[:, 4:].argmax(1)
    )
    torch.testing.assert_close(odds.log_prob(actions), expected)
    torch.testing.assert_close(log_probs.float(), expected)
    torch.testing.assert_close(
        odds.entropy(), normal.entropy() + first.entropy() + second.entropy()
    )
    assert not actions[:, 2].any()
    assert abs(odds.log_prob(actions).mean() + odds.entropy().mean()) < 0.05
