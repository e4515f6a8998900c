"""Learners and trajectories that are made without a game."""

import math

import numpy as np
import torch

from mla_gym import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.algorithms import LEARNERS
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.models.spec import Blueprint
from mla_gym.trajectories.records import Choices, Trajectory

CPU = torch.device("cpu")
SCALAR = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(1))


def settings_of(**section):
    return RunSettings(config={"default_settings": section}).for_behavior("A")


def blueprint_of(spec=SCALAR, settings=None, **fields):
    settings = settings or settings_of()
    shown = tuple(range(len(spec.observation_specs)))
    return Blueprint(
        spec=spec,
        shown=shown,
        algorithm=settings.trainer_type,
        network=settings.network_settings,
        **fields,
    )


def learner_of(spec=SCALAR, seed=0, recordings=None, **section):
    """Return a learner of the behavior "A", with a trainer file's section as its settings."""
    settings = settings_of(**section)
    blueprint = blueprint_of(spec, settings)
    rng = np.random.default_rng(seed)
    return LEARNERS[settings.trainer_type]("A", blueprint, settings, math.inf, CPU, rng, recordings)


def trajectory(
    observations, rewards, spec=SCALAR, draws=None, discrete=None, log_probs=None, **fields
):
    """Return a trajectory of one sensor. Unless they are given, an observation is its own draw."""
    observations = np.array(observations, np.float32).reshape(len(observations), -1)
    count = len(observations) - 1
    if draws is None:
        draws = observations[:-1, : spec.action_spec.continuous_size]
    if discrete is None:
        discrete = np.zeros((count, spec.action_spec.discrete_size), int)
    if log_probs is None:
        log_probs = np.zeros((count, 1))
    defaults = {
        "behavior": "A?team=0",
        "agent_id": 0,
        "masks": np.ones((count + 1, spec.action_spec.mask_size), bool),
        "own_rewards": np.array(rewards, float),
        "group_rewards": np.zeros(count),
        "starts_episode": True,
        "terminated": False,
        "truncated": False,
        "spec": spec,
        "sensors": (observations,),
        "choices": Choices(draws, discrete, draws, log_probs, np.zeros(count, int)),
        "memories": observations[:, :0],
        "teammates": None,
    }
    return Trajectory(**defaults | fields)


def feed(learner, trajectories):
    """Count trajectories as the loop does, and return the metrics of the update."""
    learner.steps += sum(map(len, trajectories))
    return learner.update(trajectories, learner.steps)
