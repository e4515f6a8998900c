"""A worker's copy of an actor, and how it answers the agents that ask."""

import functools

import numpy as np
import onnxruntime

from mla_gym import spaces
from mla_gym.policies.devices import CPU_PROVIDER
from mla_gym.policies.telemetry import silence_onnxruntime
from mla_gym.steps import Array, all_finite
from mla_gym.training.models.sampling import draw_continuous, draw_discrete
from mla_gym.training.workers.messages import ActorRequest
from mla_gym.trajectories.collector import Asking
from mla_gym.trajectories.episode import Tracking
from mla_gym.trajectories.records import Choices


class ActorCopy:
    """Plays one behavior with the weights of the latest request.

    Attributes:
        tracking: What its learner needs of each step.
    """

    def __init__(self, request: ActorRequest, rng: np.random.Generator) -> None:
        self._blueprint = blueprint = request.blueprint
        self._rng = rng
        self._version = -1
        self._exploration_rate = 0.0
        self._sensor_names = [f"sensor_{place}" for place in range(len(blueprint.sensors))]
        self.tracking = Tracking(
            horizon=request.horizon,
            stack_sizes=blueprint.stack_sizes,
            memory_size=blueprint.memory_size,
            teammates=blueprint.algorithm == "poca",
        )

    def set_weights(self, request: ActorRequest) -> None:
        """Take over the weights and the exploration rate."""
        self._exploration_rate = request.exploration_rate
        if request.version != self._version:
            self._version = request.version
            self._session = _session_of(request.model)

    def choose(self, asking: Asking) -> tuple[Choices, Array]:
        """Return the answers for some agents, and their next memories."""
        blueprint = self._blueprint
        scores, log_std, memories = self._run_network(asking)
        size = blueprint.actions.continuous_size
        rng = self._rng if blueprint.samples else None
        count = len(scores)
        draws = log_probs = scores[:, :0]
        discrete = np.empty((count, 0), np.int32)
        if log_std is not None:
            draws, log_probs = draw_continuous(scores[:, :size], log_std, rng)
        if blueprint.actions.discrete_size:
            discrete, log_odds = draw_discrete(
                blueprint.actions, scores[:, size:], asking.masks, rng
            )
            log_probs = np.concatenate([log_probs, log_odds], axis=1)
        if self._exploration_rate:
            self._explore(discrete, asking.masks)
        if blueprint.algorithm == "sac":
            draws = np.tanh(draws)
        continuous = np.minimum(np.maximum(draws, -1), 1)
        if blueprint.is_of_format_1 and log_std is not None:
            continuous, discrete = self._by_scores(continuous, asking.masks)
        versions = np.full(count, self._version)
        return Choices(continuous, discrete, draws, log_probs, versions), memories

    def _run_network(self, asking: Asking) -> tuple[Array, Array | None, Array]:
        """Return scores, log deviations and memories. What a glitch made infinite becomes 0."""
        memories = asking.memories
        sensors = zip(self._sensor_names, asking.sensors, strict=True)
        inputs = {name: values.astype(np.float32, copy=False) for name, values in sensors}
        if self._blueprint.memory_size:
            inputs["memories"] = memories
        scores, *others = self._session.run(None, inputs)
        if self._blueprint.memory_size:
            memories = others.pop()
        log_std = others[0] if others else None
        if not all_finite(scores):
            scores = _finite(scores)
            log_std = None if log_std is None else _finite(log_std)
            memories = _finite(memories)
        return scores, log_std, memories

    def _explore(self, discrete: Array, masks: Array) -> None:
        """Replace some of the choices by random allowed ones."""
        explores = self._rng.random(len(masks)) < self._exploration_rate
        evens = np.zeros(masks.shape, np.float32)
        at_random, _ = draw_discrete(self._blueprint.actions, evens, masks, self._rng)
        discrete[explores] = at_random[explores]

    def _by_scores(self, values: Array, masks: Array) -> tuple[Array, Array]:
        """Take the continuous actions, and in each branch the allowed choice of the best score."""
        actions = self._blueprint.spec.action_spec
        size = actions.continuous_size
        scores = np.where(masks, values[:, size:], -np.inf)
        return values[:, :size], spaces.first_allowed(actions, scores).discrete


@functools.lru_cache(maxsize=4)  # for the workers that share a process
def _session_of(model: bytes) -> onnxruntime.InferenceSession:
    silence_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures come as exceptions
    options.intra_op_num_threads = 1  # the other cores are the players' and the learner's
    return onnxruntime.InferenceSession(model, options, [CPU_PROVIDER])


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)
