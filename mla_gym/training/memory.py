"""Refusing a run at its start if its buffers cannot fit in memory.

Otherwise the system would kill it much later, or one of its workers, and leave no model.
"""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import psutil

from mla_gym.errors import UsageError
from mla_gym.training.algorithms.base import Algorithm


def check_memory(learners: Mapping[str, Algorithm], agents: Mapping[str, int]) -> None:
    """Raise if the learners need more than there is. `agents` counts those of all instances."""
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
