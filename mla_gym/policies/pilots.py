"""Policies as the Roster sees them: each bound to one behavior of one instance, taking batches."""

import abc
import inspect
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mla_gym import spaces
from mla_gym.errors import UsageError
from mla_gym.options import PolicyLike
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, AgentBatch, Array


class Request(NamedTuple):
    """Agents that wait for a pilot's answer.

    Attributes:
        pilot: Who answers.
        batch: Their records.
        slots: Their slots, which outlast ids and so can index a memory.
        fresh: True where the decision is the first of an episode.
        table: Where the answers go, by slot.
    """

    pilot: "Pilot"
    batch: AgentBatch
    slots: Array
    fresh: Array
    table: Actions


class Pilot:
    """Answers for agents of one behavior. This base gives the default action."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec

    @property
    def batch_key(self) -> Hashable:
        """Requests to pilots with equal keys are decided together, by the first of them."""
        return self

    def decide(self, requests: Sequence[Request]) -> list[Actions]:
        """Return one batch of actions a request."""
        return [spaces.first_allowed(self.spec.action_spec, r.batch.masks) for r in requests]

    def reseed(self, seed: int | None, turn: int) -> None:
        """Restart any sampling, from the env's seed and the times its policies were set since."""


class BatchPolicy(abc.ABC):
    """A policy that can answer many agents at once, as `OnnxPolicy` does."""

    def __call__(self, observation: Any) -> Any:
        raise UsageError(
            f"{type(self).__name__} acts only through an env's policies= or fallback=."
        )

    @abc.abstractmethod
    def pilot(self, behavior: str, spec: BehaviorSpec, instance: int) -> Pilot:
        """Check that the policy fits a behavior, and return a pilot with a memory of its own."""


class _CallablePilot(Pilot):
    def __init__(self, policy: Callable[..., Any], behavior: str, spec: BehaviorSpec) -> None:
        super().__init__(spec)
        self._policy, self._owner = policy, f"the policy of {behavior!r}"
        try:
            self._takes_mask = "mask" in inspect.signature(policy).parameters
        except (TypeError, ValueError):  # built-ins may have no signature
            self._takes_mask = False

    def decide(self, requests: Sequence[Request]) -> list[Actions]:
        return [self._decide(request.batch) for request in requests]

    def _decide(self, batch: AgentBatch) -> Actions:
        actions = self.spec.action_spec
        masks = spaces.pack_masks(actions, batch.masks) if actions.discrete_size else None
        answers = []
        observations = spaces.split_observations(self.spec, batch.observations, len(batch))
        for row, observation in enumerate(observations):
            extra = {"mask": None if masks is None else masks[row]} if self._takes_mask else {}
            answer = self._policy(observation, **extra)
            # Unpacked at once, and so copied, in case the policy reuses its output.
            answers.append(spaces.unpack_each(actions, [answer], [self._owner]))
        return Actions.join(answers)


def make_pilot(
    policy: PolicyLike | None, behavior: str, spec: BehaviorSpec, instance: int
) -> Pilot:
    """Bind a value of `policies=` or `fallback=` to a behavior."""
    if policy is None:
        return Pilot(spec)
    if isinstance(policy, str | os.PathLike):
        from mla_gym.policies.onnx_policy import OnnxPolicy  # loads onnxruntime

        policy = OnnxPolicy(policy)
    if isinstance(policy, BatchPolicy):
        return policy.pilot(behavior, spec, instance)
    return _CallablePilot(policy, behavior, spec)


def decide_all(requests: Sequence[Request]) -> None:
    """Answer requests into their tables, with one batch for all that share a model."""
    groups: dict[Hashable, list[Request]] = {}
    for request in requests:
        groups.setdefault(request.pilot.batch_key, []).append(request)
    for group in groups.values():
        for request, actions in zip(group, group[0].pilot.decide(group), strict=True):
            request.table.put(request.slots, actions)


class RandomPolicy(BatchPolicy):
    """Acts uniformly at random among the allowed actions: a baseline, and a way to explore."""

    def __init__(self, seed: int | None = None) -> None:
        self._rng = np.random.default_rng(None if seed is None else seed % 2**64)

    def pilot(self, behavior: str, spec: BehaviorSpec, instance: int) -> Pilot:
        return _RandomPilot(spec, self._rng)


class _RandomPilot(Pilot):
    def __init__(self, spec: BehaviorSpec, rng: np.random.Generator) -> None:
        super().__init__(spec)
        self._rng = rng

    def decide(self, requests: Sequence[Request]) -> list[Actions]:
        answers = []
        for masks in [request.batch.masks for request in requests]:
            # The first of the highest scores, which only allowed actions have above zero.
            actions = spaces.first_allowed(
                self.spec.action_spec, self._rng.random(masks.shape) * masks
            )
            actions.continuous[:] = self._rng.uniform(-1, 1, actions.continuous.shape)
            answers.append(actions)
        return answers
