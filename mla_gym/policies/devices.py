"""Where a model runs."""

import enum
from collections.abc import Sequence

from mla_gym.errors import DeviceError, OptionError

CPU_PROVIDER = "CPUExecutionProvider"
_GPU_PROVIDERS = (
    "CUDAExecutionProvider",
    "MIGraphXExecutionProvider",
    "ROCMExecutionProvider",
    "DmlExecutionProvider",
    "CoreMLExecutionProvider",
)


class InferenceDevice(enum.IntEnum):
    """Unity's choices, with its values. All but `GPU` mean onnxruntime's CPU provider."""

    DEFAULT = 0
    GPU = 1
    BURST = 2
    CPU = 3

    @classmethod
    def parse(cls, device: "str | InferenceDevice") -> "InferenceDevice":
        """Return the member itself, or the one with that name in any letter case."""
        if isinstance(device, cls):
            return device
        if not isinstance(device, str) or device.upper() not in cls.__members__:
            names = ", ".join(repr(name.lower()) for name in cls.__members__)
            raise OptionError(f"`device` must be one of {names}; got {device!r}.")
        return cls[device.upper()]

    def provider(self, available: Sequence[str]) -> str:
        """Choose among onnxruntime's providers. A missing GPU is an error, never the CPU."""
        if self is not InferenceDevice.GPU:
            return CPU_PROVIDER
        for provider in _GPU_PROVIDERS:
            if provider in available:
                return provider
        raise DeviceError(
            f"A GPU was asked for, but onnxruntime offers only {list(available)}. Replace it with "
            'onnxruntime-gpu (NVIDIA) or onnxruntime-directml (Windows), or pass device="cpu".'
        )
