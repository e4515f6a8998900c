"""Makes `import mlagents_envs` resolve to this package."""

import importlib
import logging
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from mla_gym import side_channels, specs
from mla_gym.compat import environment, exceptions, steps
from mla_gym.compat import specs as official_specs
from mla_gym.compat.channels import EngineConfigurationChannel
from mla_gym.errors import StateError
from mla_gym.protocol.stats import Stats

_PACKAGE = "mlagents_envs"
_ORIGIN = "mla_gym.compat"
_MESSAGES = "SideChannel IncomingMessage OutgoingMessage"
_CHANNELS = {
    "": _MESSAGES,
    ".side_channel": _MESSAGES,
    ".incoming_message": "IncomingMessage",
    ".outgoing_message": "OutgoingMessage",
    ".engine_configuration_channel": "EngineConfigurationChannel EngineConfig",
    ".environment_parameters_channel": "EnvironmentParametersChannel",
    ".float_properties_channel": "FloatPropertiesChannel",
    ".raw_bytes_channel": "RawBytesChannel",
    ".stats_side_channel": "StatsSideChannel StatsAggregationMethod",
}


def install() -> None:
    """Have `import mlagents_envs...` give this package's classes from now on. Safe to repeat.

    It holds for this process, so a worker process that is spawned must call it too.

    Raises:
        StateError: If the real package has been imported already.
    """
    if present := sys.modules.get(_PACKAGE):
        if getattr(present.__spec__, "origin", None) == _ORIGIN:
            return
        raise StateError(
            "The real mlagents_envs is imported already, and its classes would mix with ours. "
            "Call mla_gym.compat.install() before anything imports it."
        )
    for suffix, names in _contents().items():
        name = _PACKAGE + suffix
        # As packages with no folder, they keep the real one's other modules out of reach.
        module = module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=True))
        vars(module).update(names)
        sys.modules[name] = module
        if suffix:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)


def _contents() -> dict[str, dict[str, Any]]:
    """Return the names in each official module, parents before their children."""
    base_env = {
        **_pick(official_specs, "ActionSpec ActionTuple BehaviorSpec ObservationSpec"),
        **_pick(steps, "DecisionStep DecisionSteps TerminalStep TerminalSteps"),
        **_pick(specs, "DimensionProperty ObservationType"),
        "BaseEnv": environment.BaseEnv,
        "AgentId": int,
        "GroupId": int,
        "BehaviorName": str,
        "BehaviorMapping": official_specs.BehaviorMapping,
    }
    errors = {name: kind for name, kind in vars(exceptions).items() if name.startswith("Unity")}
    channels = {
        f".side_channel{suffix}": _pick(side_channels, names) for suffix, names in _CHANNELS.items()
    }
    channels[".side_channel.stats_side_channel"]["EnvironmentStats"] = Stats
    engine = channels[".side_channel.engine_configuration_channel"]
    engine["EngineConfigurationChannel"] = EngineConfigurationChannel
    return {
        "": {"__version__": "1.1.0", "__release_tag__": "release_22"},
        ".base_env": base_env,
        ".exception": errors,
        ".environment": base_env | errors | {"UnityEnvironment": environment.UnityEnvironment},
        ".logging_util": {
            **_pick(logging, "CRITICAL FATAL ERROR WARNING INFO DEBUG NOTSET"),
            "get_logger": logging.getLogger,
            "set_log_level": logging.getLogger("mla_gym").setLevel,
        },
        **channels,
        ".envs": {},
        ".envs.unity_gym_env": errors | {"__getattr__": _from_the_gym_wrapper},
    }


def _pick(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _from_the_gym_wrapper(name: str) -> Any:
    if name != "UnityToGymWrapper":
        raise AttributeError(f"mla_gym.compat has no {name!r}")
    return importlib.import_module("mla_gym.compat.gym_wrapper").UnityToGymWrapper
