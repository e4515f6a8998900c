"""Fitting a run to its machine: the device, the precision, and the memory."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import psutil
import torch

from mla_gym.errors import DeviceError, UsageError, warn
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.hyperparameters import Hyperparameters
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.models.spec import ModelSpec

# From these on, a GPU has been the faster device. `docs/performance.md` has the figures.
_HEAVY_PRODUCTS = 50_000_000
_HEAVY_PICTURES = 64  # in a batch
_DEEP_CNNS = ("nature_cnn", "resnet")
# Below these, the conversions to bfloat16 cost as much as they save.
_LEAST_WIDTH = 256
_LEAST_BATCH = 128


def choose_device(
    settings: RunSettings, model_spec: ModelSpec, hyperparameters: Hyperparameters
) -> torch.device:
    """Return the user's device, or else a GPU if there is one and it would be faster."""
    if chosen := settings.torch_device:
        try:
            return torch.zeros(1, device=chosen).device
        except (AssertionError, RuntimeError) as error:
            if settings.demands_the_device:
                cause = str(error).splitlines()[0]
                message = f"torch cannot use the device {chosen!r}. Try 'cpu'. {cause}"
                raise DeviceError(message) from None
            warn(f"This run was trained on the device {chosen!r}, and goes on without it.")
    is_heavy = _is_heavy(model_spec, hyperparameters)
    return torch.device("cuda" if is_heavy and torch.cuda.is_available() else "cpu")


def _is_heavy(model_spec: ModelSpec, hyperparameters: Hyperparameters) -> bool:
    """Tell whether a batch's arithmetic takes longer than handing its operations to a GPU."""
    network = model_spec.network
    rows = hyperparameters.batch_size * hyperparameters.cost_of_a_row
    has_a_large_cnn = rows >= _HEAVY_PICTURES or network.vis_encode_type in _DEEP_CNNS
    if model_spec.positions_of_rank(3) and has_a_large_cnn:
        return True
    width = network.hidden_units
    weights = width * (model_spec.vector_size + width * (network.num_layers - 1))
    return weights * rows >= _HEAVY_PRODUCTS


def choose_precision(settings: BehaviorSettings, device: torch.device) -> str:
    """Return the `precision` for a behavior that states none: bfloat16 where that is faster."""
    is_wide = settings.network_settings.hidden_units >= _LEAST_WIDTH
    is_large = is_wide and settings.hyperparameters.batch_size >= _LEAST_BATCH
    is_faster = is_large and device.type == "cpu" and cpu_multiplies_bfloat16()
    return "bfloat16" if is_faster else "float32"


def cpu_multiplies_bfloat16() -> bool:
    """Tell whether it has instructions for that. Without them, bfloat16 is slower than float32."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # not public
    return bool(has_instructions() and torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]


def check_memory(learners: Mapping[str, Algorithm], agents: Mapping[str, int]) -> None:
    """Raise if the learners need more than there is. `agents` counts those of all instances.

    Otherwise the system would kill the run much later, or one of its workers, and leave no model.
    """
    needs = {name: learner.bytes_needed(agents.get(name, 0)) for name, learner in learners.items()}
    room = _room()
    if sum(needs.values()) > room:
        name = max(needs, key=needs.__getitem__)
        sizes = learners[name].settings.hyperparameters
        step = sum(learners[name].model_spec.bytes_of_a_step)
        raise UsageError(
            f"Training needs about {sum(needs.values()) / 1e9:,.1f} GB of memory, and there is "
            f"room for {max(room, 0) / 1e9:,.1f} GB. A step of {name!r} takes {step / 1e3:,.1f} "
            f"kB. Lower its buffer_size ({sizes.buffer_size}) or its batch_size "
            f"({sizes.batch_size}), or give it fewer agents or smaller observations."
        )


def _room() -> float:
    """Return the bytes that this process may still take, if no other program needs any."""
    process = psutil.Process()
    used = process.memory_info()
    room: float = min([psutil.virtual_memory().total, *container_limits()]) - used.rss
    if sys.platform == "linux":
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)  # as `ulimit -v` sets it
        room = min(room, address_space - used.vms if address_space > 0 else math.inf)
    return room


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits of this process's cgroup and of those above it, as Docker or Slurm set."""
    own_groups = root / "proc/self/cgroup"
    for line in own_groups.read_text().splitlines() if own_groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # those of version 2, and of version 1
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                    yield int(
                        (root / "sys/fs/cgroup" / controllers / folder / file_name).read_text()
                    )
