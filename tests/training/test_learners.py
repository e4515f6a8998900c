"""When learners update, and what they make of odd rewards and observations."""

import numpy as np
import pytest
from learning import CPU, SCALAR, feed, learner_of, model_spec_of, targets_of, trajectory

from mla_gym import MLAGymWarning
from mla_gym.training.data.critic_memory import CriticMemory
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.outliers import Outliers
from mla_gym.training.data.rollout_buffer import RolloutBuffer
from mla_gym.training.models.weights import part_of

SMALL = {"hidden_units": 8}


def noise(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, count)


def are_equal(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_the_unit_of_the_rewards_changes_only_the_units_of_ppos_metrics():
    given = {"buffer_size": 64, "batch_size": 32}
    learners = [learner_of(hyperparameters=given, network_settings=SMALL) for _ in range(2)]
    for learner, unit in zip(learners, (1, 100), strict=True):
        feed(learner, [trajectory(noise(65), unit * noise(64, seed=2))])
    small, large = (
        feed(learner, [trajectory(noise(65), unit * noise(64, seed=1))])
        for learner, unit in zip(learners, (1, 100), strict=True)
    )
    for name, values in part_of(learners[0].state(), "critic").items():
        np.testing.assert_allclose(values, learners[1].state()[f"critic.{name}"], atol=1e-5)
    assert large["Losses/Value Loss"] == pytest.approx(100**2 * small["Losses/Value Loss"], 1e-3)
    tag = "Policy/Extrinsic Value Estimate"
    assert large[tag] == pytest.approx(100 * small[tag], 1e-3)


@pytest.mark.parametrize(("gamma", "value"), [(0.9, -20), (1, 0)])
def test_a_critic_is_at_the_level_of_a_steady_reward_in_its_first_update(gamma, value):
    given = {"buffer_size": 64, "batch_size": 64, "learning_rate": 0}
    signals = {"extrinsic": {"gamma": gamma}}
    learner = learner_of(hyperparameters=given, reward_signals=signals, network_settings=SMALL)
    metrics = feed(learner, [trajectory(noise(65), np.full(64, -2))])
    assert metrics["Policy/Extrinsic Value Estimate"] == pytest.approx(value, abs=1e-3)
    assert (metrics["Losses/Value Loss"] < 1e-4) == (gamma < 1)


def cut_down(outliers, observations, rewards):
    experience = Experience.of([trajectory(observations, rewards)], SCALAR.action_spec)
    outliers.cut_down(experience)
    return experience.sensors[0][:, 0], experience.rewards[:-1]


def test_a_glitch_is_cut_down_and_told_of_once():
    outliers = Outliers("A", model_spec_of())
    observations, rewards = noise(201), noise(200)
    observations[5:8] = 1e30
    rewards[9] = -1e6
    with pytest.warns(MLAGymWarning, match=r"In 'A', a reward reached -1e\+06") as caught:
        seen, paid = cut_down(outliers, observations, rewards)
    assert len(caught) == 1 and seen[5] == 10 and paid[9] == -10
    assert (seen != observations.astype(np.float32)).sum() == 3
    assert (paid != rewards.astype(np.float32)).sum() == 1


def test_large_values_pass_whole_if_they_are_common_or_keep_coming():
    outliers = Outliers("A", model_spec_of())
    rewards = np.zeros(200)
    rewards[9] = 900
    seen, paid = cut_down(outliers, 1e6 * noise(201), rewards)
    assert seen.max() > 9e5 and paid[9] == 900
    outliers = Outliers("A", model_spec_of())
    rewards[9] = 5000
    with pytest.warns(MLAGymWarning):
        assert [cut_down(outliers, noise(201), rewards)[1][9] for _ in range(2)] == [10, 5000]


def test_stale_steps_are_clipped_around_the_policy_from_before_the_normaliser_moved():
    """Around the one from after, the normaliser's shift would change the policy without bounds."""
    given = {"buffer_size": 8, "batch_size": 8, "num_epoch": 1}
    learner = learner_of(hyperparameters=given, network_settings=SMALL | {"normalize": True})
    learner.actor.head.weight.data.fill_(1)
    learner.version += 1
    steps = trajectory(3 + noise(9), noise(8))
    rollout = RolloutBuffer(Experience.of([steps], SCALAR.action_spec), 1, CPU)
    before = rollout.log_probs_by(learner.actor)[:8, 0]
    targets = targets_of(learner, [steps])
    assert sorted(targets.old_log_probs[:, 0].tolist()) == pytest.approx(sorted(before))
    assert rollout.log_probs_by(learner.actor)[:8, 0] != pytest.approx(before, abs=0.1)


def test_a_critic_values_an_episode_alike_however_it_is_cut_into_sequences_and_updates():
    """So it runs on a memory of its own. The actor's, which the steps hold, is noise here."""

    def values_of(sequence_length, *updates):
        network = SMALL | {"memory": {"memory_size": 8, "sequence_length": sequence_length}}
        learner = learner_of(network_settings=network)
        learner.critic.heads["extrinsic"].weight.data.fill_(1)
        memory = CriticMemory(learner.critic.encoder, sequence_length)
        values = {}
        for cuts in updates:
            pieces = [piece(*cut) for cut in cuts]
            experience = Experience.of(pieces, SCALAR.action_spec)
            experience = memory.added_to(experience, CPU)
            rollout = RolloutBuffer(experience, sequence_length, CPU)
            found = rollout.estimates_by(learner.critic, np.ones((len(experience), 1)))
            places = [(agent, at) for agent, start, end in cuts for at in range(start, end + 1)]
            values |= dict(zip(places, found[:, 0].tolist(), strict=True))
        return values

    def piece(agent, start, end):
        memories = noise((end - start + 1, 8)).astype(np.float32)
        fields = {"agent_id": agent, "starts_episode": not start, "memories": memories}
        return trajectory(noise(21, agent)[start : end + 1], np.zeros(end - start), **fields)

    whole = values_of(32, [(1, 0, 20), (2, 0, 20)])
    cut = values_of(4, [(1, 0, 3), (2, 0, 9), (1, 3, 10)], [(2, 9, 20), (1, 10, 11), (1, 11, 20)])
    assert cut == pytest.approx(whole, abs=1e-5) and np.std(list(whole.values())) > 0.01


def test_an_action_is_no_better_for_having_been_played_by_newer_weights():
    given = {"buffer_size": 4, "batch_size": 4, "num_epoch": 1}
    learner = learner_of(hyperparameters=given, network_settings=SMALL)
    learner.version = 1
    episodes = [trajectory(noise(2), [reward], terminated=True) for reward in (1, 3, 10, 16)]
    for newer in episodes[2:]:
        newer.choices.versions[:] = 1
    targets = targets_of(learner, episodes)
    assert sorted(targets.advantages.tolist()) == pytest.approx([-3, -1, 1, 3], abs=1e-5)


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(("floor", "expected"), [(0, 1), (0.5, 0.02), (1, 0.01)])
def test_a_floor_keeps_tiny_advantages_from_being_scaled_up(floor, expected, is_resumed):
    """The first update's rewards are 100 times as large. Returns are rewards, and values stay 0."""
    given = {"buffer_size": 64, "batch_size": 64, "learning_rate": 0, "advantage_floor": floor}
    section = {"hyperparameters": given, "reward_signals": {"extrinsic": {"gamma": 0}}}
    learner = learner_of(**section)
    signs = np.resize([1, -1], 64)
    feed(learner, [trajectory(noise(65), signs)])
    if is_resumed:
        state = learner.state()
        learner = learner_of(**section)
        learner.restore(state, 64)
    # Only the steps that pay count in the loss: the others have an importance of 0.
    steps = trajectory(np.zeros(65), signs / 100)
    log_prob = RolloutBuffer(Experience.of([steps], SCALAR.action_spec), 1, CPU).log_probs_by
    steps.choices.log_probs[:] = log_prob(learner.actor)[:64] + 99 * (signs[:, None] < 0)
    steps.choices.versions[:] = -1
    assert 2 * feed(learner, [steps])["Losses/Policy Loss"] == pytest.approx(expected, rel=0.05)
