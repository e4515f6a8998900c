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
    """The choices in Unity's Behavior Parameters. `GPU` and the two shaders mean a GPU here.

    The numbers are those of package 2.x. From 3.0 on, Unity stores `PIXEL_SHADER` as 3 and has no
    `CPU`, so read a stored number with `from_unity`.
    """

    DEFAULT = 0
    GPU = 1
    COMPUTE_SHADER = 1
    BURST = 2
    CPU = 3
    PIXEL_SHADER = 4

    @classmethod
    def parse(cls, device: "str | InferenceDevice") -> "InferenceDevice":
        """Return the member itself, or the one named, as in "compute_shader" or "ComputeShader"."""
        if isinstance(device, cls):
            return device
        members = {_squeezed(name): member for name, member in cls.__members__.items()}
        if not isinstance(device, str) or _squeezed(device) not in members:
            names = ", ".join(repr(name.lower()) for name in cls.__members__)
            raise OptionError(f"`device` must be one of {names}; got {device!r}.")
        return members[_squeezed(device)]

    @classmethod
    def from_unity(cls, number: int, package: str) -> "InferenceDevice":
        """Return what a number in a scene or prefab means in a package, such as "4.0.0"."""
        meanings = {
            "1": (cls.CPU, cls.GPU, cls.BURST),
            "2": (cls.DEFAULT, cls.GPU, cls.BURST, cls.CPU),
        }
        latest = (cls.DEFAULT, cls.COMPUTE_SHADER, cls.BURST, cls.PIXEL_SHADER)
        major = package.partition(".")[0]
        choices = meanings.get(major, latest)
        if not major.isdigit() or number not in range(len(choices)):
            raise OptionError(f"ML-Agents {package!r} has no inference device {number!r}.")
        return choices[number]

    def provider(self, available: Sequence[str]) -> str:
        """Choose among onnxruntime's providers. A missing GPU is an error, never the CPU."""
        if self not in (InferenceDevice.GPU, InferenceDevice.PIXEL_SHADER):
            return CPU_PROVIDER
        for provider in _GPU_PROVIDERS:
            if provider in available:
                return provider
        raise DeviceError(
            f"A GPU was asked for, but onnxruntime offers only {list(available)}. Replace it with "
            'onnxruntime-gpu (NVIDIA) or onnxruntime-directml (Windows), or pass device="cpu".'
        )


def _squeezed(name: str) -> str:
    return name.replace("_", "").replace(" ", "").lower()
