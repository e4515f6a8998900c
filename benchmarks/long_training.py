"""The trainer's gain from a second instance, and its memory over a long run."""

import statistics
import time
from pathlib import Path

import psutil

from benchmarks.workloads import Workload, make_build
from mla_gym import training

# The learning settings of a typical trainer file, and no checkpoints on the way.
CONFIG = {"default_settings": {"hyperparameters": {"buffer_size": 2048, "batch_size": 256}}}
_ROUNDS = 5  # of one instance and then two, so that a change of load touches both alike


def decisions_a_second(build: Path, count: int, out: Path) -> float:
    """Train for a quarter of a minute on `count` instances, and return the rate after the start."""
    marks: list[tuple[float, int]] = []
    training.train(
        build,
        CONFIG,
        minutes=0.25,
        instances=count,
        eval_episodes=0,
        out=out,
        progress=lambda now: marks.append((time.monotonic(), now.steps)),
    )
    (began, first), *_, (ended, last) = marks
    return (last - first) / (ended - began)


def instances(folder: Path) -> None:
    """Print the decisions a second with one and with two players that take 5 ms a step."""
    build = make_build(folder / "five", Workload(12, (8,), 2), delay=0.005)
    rounds = [
        [decisions_a_second(build, count, folder / "run") for count in (1, 2)]
        for _ in range(_ROUNDS)
    ]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(f"Decisions a second: {one:.0f} with one instance, {two:.0f} with two, {two / one:.2f}x")


def memory(folder: Path, steps: int = 1_000_000) -> None:
    """Print the process's memory at each fifth of a run on Arena, whose agents fall and respawn."""

    def report(now: training.Progress) -> None:
        if now.is_summary:
            print(
                f"{now.steps} steps: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True
            )

    settings = CONFIG["default_settings"] | {"trainer_type": "poca", "summary_freq": steps // 5}
    config = {"default_settings": settings}
    training.train(
        "Arena", config, steps=steps, out=folder / "run", eval_episodes=0, progress=report
    )
