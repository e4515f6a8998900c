"""A trained ML-Agents model as an agent's policy."""

import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from mla_gym import analytics, spaces
from mla_gym.errors import ModelError, UsageError
from mla_gym.files import user_path
from mla_gym.options import check_option
from mla_gym.policies.devices import InferenceDevice
from mla_gym.policies.onnx_pilot import OnnxPilot
from mla_gym.policies.pilots import BatchPolicy, Pilot, Request
from mla_gym.policies.runner import runner_for
from mla_gym.specs import BehaviorSpec, ObservationSpec
from mla_gym.steps import Actions, AgentBatch, Array


class OnnxPolicy(BatchPolicy):
    """Runs an ML-Agents `.onnx` model of any generation, without torch.

    Call it with one observation, or give it to an env's `policies=` or `fallback=`, where it gets
    its spec from the env, runs all agents as one batch and keeps a memory for each. An export that
    was trained on frames stacked in Python gets them stacked here, if the scene does not.

    Args:
        path: The model.
        spec: The behavior. Needed for direct calls if the file does not state its branch sizes,
            or if a `Dict` observation cannot be matched to the inputs by shape.
        deterministic: Take the most likely action instead of sampling.
        seed: Makes sampling repeatable. In an env, a seeded reset does so too.
        device: An `InferenceDevice` or its name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        spec: BehaviorSpec | None = None,
        deterministic: bool = False,
        seed: int | None = None,
        device: str | InferenceDevice = "default",
    ) -> None:
        check_option("seed", seed)
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"OnnxPolicy takes the path of an .onnx file; got {path!r:.80}.")
        if spec is not None and not isinstance(spec, BehaviorSpec):
            raise UsageError(f"`spec` must be a BehaviorSpec; got {spec!r:.80}.")
        self._arguments = (
            user_path(path),
            spec,
            deterministic,
            seed,
            InferenceDevice.parse(device),
        )
        self._path, self._spec, self._deterministic, self._seed, self._device = self._arguments
        self._runner = runner_for(self._path, self._device)
        self._own = None if spec is None else self.pilot("", spec, 0)
        self._fresh = True

    @property
    def memory_size(self) -> int:
        """How many floats the model remembers between decisions; 0 if it is not recurrent."""
        return self._runner.contract.memory_size

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """Return the action for one observation, in the form of the action space.

        Continuous values are the model's own: like Unity, this does not clip them.

        Args:
            observation: What an env returns, or a tuple or list of sensors in wire order. Images
                are (height, width, channels), uint8 or floats from 0 to 1.
            mask: `info["action_mask"]` or a flat array, 1 for allowed. No masked action is chosen.
        """
        sensors = self._sensors(observation)
        shapes = [sensor.shape for sensor in sensors]
        if self._own is None or shapes != [s.shape for s in self._own.spec.observation_specs]:
            actions = self._runner.contract.action_spec()
            self._own = self.pilot("", BehaviorSpec([*map(ObservationSpec, shapes)], actions), 0)
        actions = self._own.spec.action_spec
        allowed = np.ones(actions.mask_size, bool) if mask is None else spaces.unpack_mask(mask)
        if allowed.shape != (actions.mask_size,):
            raise UsageError(
                f"The mask has the shape {allowed.shape}, but the model has {actions}."
            )
        slot = np.zeros(1, int)
        rows = tuple(s[None] if s.ndim == 3 else s[None].astype(np.float32) for s in sensors)
        batch = AgentBatch(slot, rows, rows, slot, slot, slot, allowed[None], slot, slot)
        request = Request(
            self._own, batch, slot, np.array([self._fresh]), Actions.zeros(actions, 0)
        )
        (answer,) = self._own.decide([request])
        self._fresh = False
        return spaces.pack_actions(actions, answer, 0)

    def reset(self) -> None:
        """Forget the recurrent memory of direct calls. Call it when an episode ends."""
        self._fresh = True

    def pilot(self, behavior: str, spec: BehaviorSpec, instance: int) -> Pilot:
        contract = self._runner.contract
        if not contract.stacked(spec):
            contract.check(spec, f"the behavior {behavior!r}" if behavior else "its input")
        self._report(behavior or self._path.stem, spec)

        def generator(reset_seed: int | None, turn: int) -> np.random.Generator | None:
            if self._deterministic:
                return None
            seeds = [int(seed) % 2**64 for seed in (self._seed, reset_seed) if seed is not None]
            stream = [instance, turn, zlib.crc32(behavior.encode())]
            return np.random.default_rng(stream + seeds if seeds else None)

        return OnnxPilot(self._runner, spec, generator)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle by the constructor's arguments: a copy starts afresh."""
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"OnnxPolicy({str(self._path)!r}, deterministic={self._deterministic})"

    def _sensors(self, observation: Any) -> list[Array]:
        if self._spec is not None:
            return spaces.unpack_observation(self._spec, observation)
        if not isinstance(observation, Mapping):
            return spaces.as_sensors(observation)
        expected = self._runner.contract.sensor_shapes
        if observation.keys() == expected.keys():
            return [np.asarray(observation[name]) for name in expected]
        by_shape = {np.shape(values): values for values in observation.values()}
        if len(by_shape) < len(observation) or sorted(by_shape) != sorted(expected.values()):
            raise ModelError(
                f"A Dict observation is ambiguous without a spec: the sensors {list(observation)} "
                f"cannot be matched by shape to the inputs {expected} of '{self._path}'. Pass "
                "spec=env.unwrapped.behavior_spec, or a tuple of the sensors in wire order."
            )
        return [np.asarray(by_shape[shape]) for shape in expected.values()]

    def _report(self, behavior: str, spec: BehaviorSpec) -> None:
        runner = self._runner
        analytics.emit(
            analytics.InferenceModelSet(
                behavior_hash=analytics.hash_name(behavior),
                producer=runner.producer,
                model_version=runner.contract.version,
                ir_version=runner.ir_version,
                runtime_version=f"onnxruntime {onnxruntime.__version__}",
                device=self._device.name,
                observation_specs=spec.observation_specs,
                action_spec=spec.action_spec,
                actuators=analytics.ActuatorInfo.of(spec.action_spec),
                memory_size=self.memory_size,
                weight_bytes=runner.weight_bytes,
                model_hash=runner.sha256,
            )
        )
