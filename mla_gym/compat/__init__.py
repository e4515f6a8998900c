"""The API of `mlagents_envs` 1.1.0, for scripts and libraries that were written against it.

Import its names from here, or call `install()` and leave the imports as they are.
`docs/migrating.md` lists what differs.
"""

from typing import TYPE_CHECKING, Any

from mla_gym.compat.aliases import install
from mla_gym.compat.channels import EngineConfigurationChannel
from mla_gym.compat.environment import BaseEnv, UnityEnvironment
from mla_gym.compat.exceptions import (
    UnityActionException,
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityException,
    UnityGymException,
    UnityObservationException,
    UnityPolicyException,
    UnitySideChannelException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from mla_gym.compat.specs import ActionSpec, ActionTuple, BehaviorSpec, ObservationSpec
from mla_gym.compat.steps import DecisionStep, DecisionSteps, TerminalStep, TerminalSteps
from mla_gym.side_channels import (
    EngineConfig,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    OutgoingMessage,
    RawBytesChannel,
    SideChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)
from mla_gym.specs import DimensionProperty, ObservationType

if TYPE_CHECKING:
    from mla_gym.compat.gym_wrapper import UnityToGymWrapper

__all__ = [
    "ActionSpec", "ActionTuple", "BaseEnv", "BehaviorSpec", "DecisionStep", "DecisionSteps",
    "DimensionProperty", "EngineConfig", "EngineConfigurationChannel",
    "EnvironmentParametersChannel", "FloatPropertiesChannel", "IncomingMessage", "ObservationSpec",
    "ObservationType", "OutgoingMessage", "RawBytesChannel", "SideChannel",
    "StatsAggregationMethod", "StatsSideChannel", "TerminalStep", "TerminalSteps",
    "UnityActionException", "UnityCommunicationException", "UnityCommunicatorStoppedException",
    "UnityEnvironment", "UnityEnvironmentException", "UnityException", "UnityGymException",
    "UnityObservationException", "UnityPolicyException", "UnitySideChannelException",
    "UnityTimeOutException", "UnityToGymWrapper", "UnityWorkerInUseException", "install",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name != "UnityToGymWrapper":
        raise AttributeError(f"module 'mla_gym.compat' has no attribute {name!r}")
    # Loaded on first use, because the old `gym` prints a notice when it is imported.
    from mla_gym.compat.gym_wrapper import UnityToGymWrapper

    return UnityToGymWrapper
