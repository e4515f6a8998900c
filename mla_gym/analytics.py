"""Records of what ran, modelled on Unity's analytics events. They go to subscribers only.

Nothing is stored or sent anywhere unless a subscriber does it::

    records = []
    with analytics.subscribe(records.append):
        env = mla_gym.parallel_env("Arena")
"""

import dataclasses
import enum
import hmac
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from mla_gym.errors import warn
from mla_gym.specs import ActionSpec, ObservationSpec, bare_name

__all__ = [
    "ActuatorInfo",
    "BehaviorConnected",
    "InferenceModelSet",
    "Record",
    "RewardSignals",
    "Subscription",
    "TrainingBehaviorStarted",
    "TrainingEnvironmentStarted",
    "TrainingFeatures",
    "emit",
    "hash_name",
    "subscribe",
]


def hash_name(behavior: str) -> str:
    """Hash a behavior's name, less its team, as Unity does: HMAC-SHA256 in hex."""
    return hmac.new(b"unity.ml-agents", bare_name(behavior).encode(), "sha256").hexdigest()


class RewardSignals(enum.IntFlag):
    """The sources of reward a trainer uses, with Unity's bits."""

    EXTRINSIC = 1
    GAIL = 2
    CURIOSITY = 4
    RND = 8


class TrainingFeatures(enum.IntFlag):
    """The optional features a trainer uses, with Unity's bits."""

    BEHAVIORAL_CLONING = 1
    RECURRENT = 2
    THREADED = 4
    SELF_PLAY = 8
    CURRICULUM = 16


@dataclass(frozen=True)
class ActuatorInfo:
    """One actuator. Python sees only the sum of an agent's, so its type is Unity's 0, unknown."""

    continuous_actions: int
    discrete_actions: int
    built_in_type: int = 0

    @classmethod
    def of(cls, spec: ActionSpec) -> tuple[Self]:
        """Return the actuators behind an action spec, as far as they can be known."""
        return (cls(spec.continuous_size, spec.discrete_size),)


@dataclass(frozen=True)
class Record:
    """Base of all records. `behavior_hash`, where a record has one, comes from `hash_name`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serialisable values, with the class's name under "event"."""
        return {"event": type(self).__name__, **dataclasses.asdict(self)}

    def to_json(self) -> str:
        """Return `to_dict()` as one line of JSON."""
        return json.dumps(self.to_dict())


@dataclass(frozen=True)
class InferenceModelSet(Record):
    """A model was set to drive a behavior. `model_hash` is the file's SHA-256, not Unity's hash."""

    behavior_hash: str
    producer: str
    model_version: int
    ir_version: int
    runtime_version: str
    device: str
    observation_specs: tuple[ObservationSpec, ...]
    action_spec: ActionSpec
    actuators: tuple[ActuatorInfo, ...]
    memory_size: int
    weight_bytes: int
    model_hash: str


@dataclass(frozen=True)
class BehaviorConnected(Record):
    """A scene announced a behavior."""

    behavior_hash: str
    observation_specs: tuple[ObservationSpec, ...]
    action_spec: ActionSpec
    actuators: tuple[ActuatorInfo, ...]
    package_version: str
    communication_version: str


@dataclass(frozen=True)
class TrainingEnvironmentStarted(Record):
    """A training run began."""

    mla_gym_version: str
    python_version: str
    torch_version: str
    torch_device: str
    num_instances: int
    num_parameters: int


@dataclass(frozen=True)
class TrainingBehaviorStarted(Record):
    """A trainer began to learn a behavior."""

    behavior_hash: str
    trainer_type: str
    reward_signals: RewardSignals
    features: TrainingFeatures
    visual_encoder: str
    layers: int
    hidden_units: int


class Subscription:
    """A subscriber's place in the list, until `close()` or the end of a `with` block."""

    def __init__(self, subscriber: Callable[[Record], object]) -> None:
        self._subscriber = subscriber
        self._seen: set[Record] = set()

    def close(self) -> None:
        """Stop receiving records. Safe to repeat."""
        with _lock:
            if self in _subscriptions:
                _subscriptions.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _offer(self, record: Record) -> None:
        if record in self._seen:
            return
        self._seen.add(record)
        try:
            self._subscriber(record)
        except Exception as error:
            warn(f"An analytics subscriber raised {error!r} and missed a {type(record).__name__}.")


_subscriptions: list[Subscription] = []
_lock = threading.RLock()


def subscribe(subscriber: Callable[[Record], object]) -> Subscription:
    """Call `subscriber` with each record from now on.

    It gets equal records once, however many instances, teams or relaunches give rise to them.
    """
    subscription = Subscription(subscriber)
    with _lock:
        _subscriptions.append(subscription)
    return subscription


def emit(record: Record) -> None:
    """Hand a record to the current subscribers. One that raises is warned about, not fatal."""
    if _subscriptions:
        with _lock:
            for subscription in list(_subscriptions):
                subscription._offer(record)
