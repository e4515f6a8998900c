"""The time of an update on the CPU and on a GPU: `python -m benchmarks.devices`."""

import statistics
import tempfile
import time

import numpy as np
import torch

from benchmarks.workloads import Workload, as_scene
from mla_gym import training

# The game, and the trainer file's network_settings and batch_size.
NETWORKS = {
    "2 x 128 units, batches of 256": (Workload(64, (32,), 4), (2, 128), 256),
    "2 x 256 units, batches of 256": (Workload(64, (32,), 4), (2, 256), 256),
    "2 x 256 units, batches of 1024": (Workload(64, (32,), 4), (2, 256), 1024),
    "3 x 512 units, batches of 2048": (Workload(64, (243,), 39), (3, 512), 2048),
    "A camera, batches of 64": (Workload(16, (None,), 2), (1, 128), 64),
}
_BATCHES = 8  # in an update
_UPDATES = 6


def seconds_of_an_update(name: str, device: str | None, out: str) -> float:
    """Train with PPO, and return the median time between the summaries that follow updates."""
    workload, (layers, units), batch_size = NETWORKS[name]
    buffer_size = _BATCHES * batch_size
    settings = {
        "hyperparameters": {"batch_size": batch_size, "buffer_size": buffer_size},
        "network_settings": {"num_layers": layers, "hidden_units": units},
        "summary_freq": buffer_size,
    }
    marks = []
    training.train(
        as_scene(workload),
        {"default_settings": settings},
        steps=_UPDATES * buffer_size,
        device=device,
        eval_episodes=0,
        out=out,
        progress=lambda now: now.is_summary and marks.append(time.perf_counter()),
    )
    return statistics.median(np.diff(marks))


def main() -> None:
    """Print the time for the steps of one update and the update itself, on each device."""
    print(f"{torch.get_num_threads()} threads and {torch.cuda.get_device_name()}")
    print("| Network | CPU | GPU | By default |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in NETWORKS:
            times = [
                seconds_of_an_update(name, each, f"{folder}/a") for each in ("cpu", "cuda", None)
            ]
            print(
                f"| {name} | {' | '.join(f'{1e3 * each:.0f} ms' for each in times)} |", flush=True
            )


if __name__ == "__main__":
    main()
