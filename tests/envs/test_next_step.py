"""`autoreset_mode="NextStep"`, against the agents' own account of what happened."""

import gymnasium as gym
import loops
import numpy as np
import probes
import pytest
from gymnasium.vector import AutoresetMode
from probes import ACTS, DECISIONS, ECHO, EPISODE

import mla_gym
from mla_gym import wrappers


def make(scene, **options):
    return mla_gym.UnityVectorEnv(scene, autoreset_mode="NextStep", **options)


@pytest.mark.parametrize("mode", ["NextStep", AutoresetMode.NEXT_STEP])
def test_the_mode_is_declared_where_clients_look(closing, mode):
    env = closing(gym.make_vec("mla_gym/Unity-v0", 4, scene=probes.Echo, autoreset_mode=mode))
    assert env.autoreset_mode is env.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert closing(mla_gym.UnityVectorEnv("Corridor")).autoreset_mode is AutoresetMode.SAME_STEP
    with pytest.raises(mla_gym.OptionError, match="NextStep"):
        mla_gym.UnityVectorEnv(probes.Echo, autoreset_mode="Disabled")


def test_the_fallback_plays_the_first_decision_and_its_reward_is_paid_after(closing):
    env = closing(make(probes.Echo, fallback=lambda observation: [0.5, 0]))
    env.reset(seed=0)
    steps = [env.step(np.full((4, 2), 0.25)) for _ in range(5)]
    (final, _, terminated, _, infos), (first, reward, ended, _, _), (_, paid, *_) = steps[2:]
    assert terminated[0] and final[0, ACTS] == 12 and "final_obs" not in infos
    assert first[0, [EPISODE, DECISIONS, ECHO]].tolist() == [2, 1, 0.5]
    assert (reward[0], ended[0]) == (0, False)
    # Three ticks on zeros, five on the fallback's action, and four on ours until the end.
    assert paid[0] == 3 * 1 + 5 * 1.5 + 4 * 1.75


def test_rows_that_all_end_together_need_no_fallback(closing):
    env = closing(make(probes.Mirror, fallback=lambda observation: 1 / 0))
    env.reset(seed=0)
    steps = [env.step([[1, 0]]) for _ in range(7)]
    assert steps[5][2].all() and steps[6][0][0, [EPISODE, ACTS]].tolist() == [2, 0]
    assert not steps[6][1].any() and not steps[6][2].any()


def test_stacks_and_statistics_follow(closing):
    env = wrappers.VectorEpisodeStatistics(wrappers.VectorFrameStack(make(probes.Masked), 2))
    closing(env).reset(seed=0)
    history = [env.step(np.zeros((2, 2), int))[0][0].reshape(2, -1)[:, ACTS] for _ in range(14)]
    assert np.array(history[4:8]).tolist() == [[4, 5], [5, 6], [0, 1], [1, 2]]
    # The third begins with the fallback's first allowed action, which earns 2.
    assert (list(env.return_queue), list(env.length_queue)) == ([6, 9, 2 + 5], [6, 9, 5])


def test_sb3_refuses_it():
    pytest.importorskip("stable_baselines3")
    with pytest.raises(mla_gym.UsageError, match="autoreset_mode"):
        loops.make("sb3", probes.Echo, autoreset_mode="NextStep")
