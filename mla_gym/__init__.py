"""Unity ML-Agents scenes as exact, fast Gymnasium and PettingZoo environments."""

import importlib
from typing import TYPE_CHECKING, Any, Literal, Unpack

from mla_gym import analytics, side_channels
from mla_gym.envs.registration import register, register_built_ins
from mla_gym.errors import (
    ActionError,
    BuildNotFoundError,
    ConnectTimeoutError,
    DemoError,
    DeviceError,
    ExportError,
    GameQuitError,
    LaunchError,
    MissingExtraError,
    MLAGymError,
    MLAGymWarning,
    ModelError,
    NoAgentsError,
    OptionError,
    PlayerError,
    PlayerExitedError,
    PlayerTimeoutError,
    ProtocolError,
    ResetNeededError,
    StateError,
    StepTimeoutError,
    TrainingError,
    UnalignedAgentsError,
    UsageError,
)
from mla_gym.options import Options as _Options
from mla_gym.options import SceneLike as _SceneLike
from mla_gym.policies.devices import InferenceDevice
from mla_gym.policies.interface import Decisions, Policy
from mla_gym.policies.simple import RandomPolicy
from mla_gym.policies.telemetry import silence_onnxruntime as _silence_onnxruntime
from mla_gym.scenes import Scene
from mla_gym.scenes.launch import connect
from mla_gym.session import Session
from mla_gym.specs import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from mla_gym.steps import Actions, AgentBatch, Steps
from mla_gym.version import __version__

if TYPE_CHECKING:
    from mla_gym.demos.demo import Demo, Episode
    from mla_gym.demos.reader import read_demo
    from mla_gym.diagnosis.findings import Finding
    from mla_gym.envs.aec import UnityAECEnv
    from mla_gym.envs.parallel import UnityParallelEnv
    from mla_gym.envs.single import UnityEnv
    from mla_gym.envs.vector import UnityVectorEnv
    from mla_gym.evaluation import Evaluation, evaluate
    from mla_gym.inspection.scene import Survey, survey
    from mla_gym.policies.onnx_policy import OnnxPolicy
    from mla_gym.protocol.brain import BrainParameters
    from mla_gym.trajectories import Trajectory, collect

# Loaded on first use, and with them protobuf, Pillow, onnx and onnxruntime.
_LAZY = {
    "BrainParameters": "protocol.brain",
    "Demo": "demos.demo",
    "Episode": "demos.demo",
    "Evaluation": "evaluation",
    "Finding": "diagnosis.findings",
    "OnnxPolicy": "policies.onnx_policy",
    "Survey": "inspection.scene",
    "Trajectory": "trajectories",
    "UnityAECEnv": "envs.aec",
    "UnityEnv": "envs.single",
    "UnityParallelEnv": "envs.parallel",
    "UnityVectorEnv": "envs.vector",
    "collect": "trajectories",
    "evaluate": "evaluation",
    "read_demo": "demos.reader",
    "survey": "inspection.scene",
}
_SUBPACKAGES = ("compat", "export", "training")

__all__ = [
    "ActionError", "ActionSpec", "Actions", "AgentBatch", "BehaviorSpec", "BrainParameters",
    "BuildNotFoundError", "ConnectTimeoutError", "Decisions", "Demo", "DemoError", "DeviceError",
    "DimensionProperty", "Episode", "Evaluation", "ExportError", "Finding", "GameQuitError",
    "InferenceDevice", "LaunchError", "MLAGymError", "MLAGymWarning", "MissingExtraError",
    "ModelError", "NoAgentsError", "ObservationSpec", "ObservationType", "OnnxPolicy",
    "OptionError", "PlayerError", "PlayerExitedError", "PlayerTimeoutError", "Policy",
    "ProtocolError", "RandomPolicy", "ResetNeededError", "Scene", "Session", "StateError",
    "StepTimeoutError", "Steps", "Survey", "TrainingError", "Trajectory", "UnalignedAgentsError",
    "UnityAECEnv", "UnityEnv", "UnityParallelEnv", "UnityVectorEnv", "UsageError", "__version__",
    "aec_env", "analytics", "collect", "connect", "evaluate", "parallel_env", "read_demo",
    "register", "side_channels", "survey",
]  # fmt: skip


def parallel_env(
    scene: _SceneLike = None,
    *,
    population: Literal["changing", "fixed"] = "changing",
    **options: Unpack[_Options],
) -> "UnityParallelEnv":
    """Return a scene as a PettingZoo `ParallelEnv` over all agents that have no policy.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        population: With "changing", an agent joins `agents` with its first decision and leaves
            with its ending. With "fixed", all are there from the reset until all have ended, as
            SuperSuit, TorchRL and skrl need. `docs/multi-agent.md` tells how they are padded.
        options: Those in `docs/connecting.md`, such as `policies`, `seed` and `max_cycles`.

    Example:
        >>> with parallel_env("Arena", num_areas=1) as env:
        ...     observations, infos = env.reset(seed=0)
        >>> env.agents
        ['Arena?team=0_0', 'Arena?team=0_1', 'Arena?team=1_0', 'Arena?team=1_1']
    """
    from mla_gym.envs.parallel import UnityParallelEnv

    return UnityParallelEnv(scene, population=population, **options)


def aec_env(scene: _SceneLike = None, **options: Unpack[_Options]) -> "UnityAECEnv":
    """Return a scene as a PettingZoo `AECEnv`, which suits turns and decisions on demand.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        options: Those in `docs/connecting.md`, such as `policies`, `seed` and `no_graphics`.

    Example:
        >>> with aec_env("TicTacToe") as env:
        ...     env.reset(seed=0)
        ...     env.step(4)
        >>> env.agent_selection
        'TicTacToe?team=1_0'
    """
    from mla_gym.envs.aec import UnityAECEnv

    return UnityAECEnv(scene, **options)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"mla_gym.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'mla_gym' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mla_gym.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


_silence_onnxruntime()  # no import above loads it
register_built_ins()
