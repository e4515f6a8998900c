"""Tianshou, which reads action masks only from the observation."""

import numpy as np
from tianshou.algorithm.multiagent.marl import MultiAgentOffPolicyAlgorithm
from tianshou.algorithm.random import MARLRandomDiscreteMaskedOffPolicyAlgorithm
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, PettingZooEnv

import mla_gym
from mla_gym import wrappers


def play_at_random(env, episodes):
    players = [MARLRandomDiscreteMaskedOffPolicyAlgorithm(env.action_space) for _ in env.agents]
    algorithm = MultiAgentOffPolicyAlgorithm(algorithms=players, env=env)
    buffer = VectorReplayBuffer(1000, 1)
    collected = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer).collect(
        n_episode=episodes, reset_before_collect=True
    )
    return collected, buffer


def test_random_players_take_only_free_squares(closing):
    env = closing(PettingZooEnv(wrappers.AECMaskInObservation(mla_gym.aec_env("TicTacToe"))))
    collected, buffer = play_at_random(env, episodes=20)
    moves, _ = buffer.sample(0)
    taken = moves.obs.obs.reshape(len(moves), 2, 9).sum(axis=1)
    assert np.array_equal(moves.obs.mask, taken == 0) and taken.any()
    assert moves.obs.mask[np.arange(len(moves)), moves.act].all()
    assert collected.lens.min() >= 5 and np.abs(collected.returns).max() == 1


def test_a_game_without_masks_needs_no_wrapper(closing):
    env = closing(PettingZooEnv(mla_gym.aec_env("Corridor", num_areas=1)))
    collected, _ = play_at_random(env, episodes=2)
    assert collected.n_collected_episodes == 2
