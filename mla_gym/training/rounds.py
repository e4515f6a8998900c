"""The request for the next round, from the run's counters.

A round ends wherever something is due that counts in steps. The clock has no say, so a seed gives
one result.
"""

import dataclasses
import math
from collections.abc import Collection

from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.roles import Roles
from mla_gym.training.state import RunState
from mla_gym.training.updates import Updates
from mla_gym.training.workers.messages import ActorRequest, RolloutRequest, start_of_round

_FIRST_EARLY_CHECKPOINT = 1500  # steps
_EARLY_GROWTH = 4 / 3


def next_request(
    state: RunState, roles: Roles, updates: Updates, number: int, is_early: bool
) -> RolloutRequest:
    """Begin the lessons and the turns that are due, and return the request for a round."""
    if state.self_play.needs_weights:
        updates.sync_weights(state.learners)
    resets = state.advance(start_of_round(number))
    opponents = state.self_play.opponents
    return RolloutRequest(
        number=number,
        is_early=is_early,
        actors={
            name: _for_actor(learner, state, updates) for name, learner in state.learners.items()
        },
        known=list(roles.known),
        learning=[behavior for behavior in state.learners_by_team if behavior not in opponents],
        opponents=opponents,
        parameters=state.curriculum.parameters,
        resets=resets,
    )


def flush_request(last: RolloutRequest, names: Collection[str]) -> RolloutRequest:
    """Return a request that plays no step, and brings all open trajectories of some behaviors."""
    actors = {
        name: dataclasses.replace(
            actor, steps=0, min_length=1, buffer_room=0 if name in names else math.inf
        )
        for name, actor in last.actors.items()
    }
    return dataclasses.replace(
        last, number=last.number + 1, is_early=False, actors=actors, resets=False
    )


def checkpoint_interval(settings: BehaviorSettings) -> int:
    """Return the steps between a behavior's checkpoints."""
    if settings.even_checkpoints:
        return max(1, settings.max_steps // max(1, settings.keep_checkpoints))
    return settings.checkpoint_interval


def is_due_early(settings: BehaviorSettings, last_kept: int, steps: int) -> bool:
    """Tell whether `early_checkpoints` asks for a checkpoint.

    Most is learned at the start, so there is one each time that the steps have grown by a third.
    """
    has_grown = steps >= max(_FIRST_EARLY_CHECKPOINT, _EARLY_GROWTH * last_kept)
    return has_grown and is_in_the_early_steps(settings, steps)


def is_in_the_early_steps(settings: BehaviorSettings, steps: int) -> bool:
    """Tell whether some steps lie where `early_checkpoints` adds checkpoints."""
    return settings.early_checkpoints and steps < checkpoint_interval(settings)


def _for_actor(learner: Algorithm, state: RunState, updates: Updates) -> ActorRequest:
    intervals = learner.settings.summary_freq, checkpoint_interval(learner.settings)
    steps = min(
        learner.last_step - learner.steps,
        *(interval - learner.steps % interval for interval in intervals),
        state.self_play.steps_until_due(learner),
        updates.steps_until_sync(learner.behavior),
    )
    weights = updates.weights_of(learner.behavior)
    return ActorRequest(
        model_spec=learner.model_spec,
        model=weights.model,
        version=weights.version,
        exploration_rate=learner.exploration_rate,
        max_noise_correlation=learner.max_noise_correlation,
        needs_teammates=learner.needs_teammates,
        horizon=max(learner.settings.time_horizon, learner.model_spec.sequence_length),
        min_length=learner.min_trajectory_length,
        steps=math.inf if learner.is_finished else steps,
        buffer_room=math.inf if learner.is_finished else updates.buffer_room(learner.behavior),
    )
