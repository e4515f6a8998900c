"""The trainer's gain from more instances, here and on Ray, and its memory over a long run."""

import logging
import logging.handlers
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.workloads import Workload, make_build
from mla_gym import training

# The learning settings of a typical trainer file, and no checkpoints on the way.
SETTINGS = {"hyperparameters": {"buffer_size": 10240, "batch_size": 1024}}


def instances(folder: Path, ray: str | None = None) -> None:
    """Print the decisions a second of players with 12 agents that take 50 ms a step."""
    build = make_build(folder / f"fifty-{ray}", Workload(12, (8,), 2), delay=0.05)
    log = logging.handlers.BufferingHandler(10**6)
    logging.getLogger("mla_gym.training.workers").addHandler(log)
    logging.getLogger("mla_gym.training.workers").setLevel(logging.DEBUG)
    print(
        "| Instances | Decisions a second | Gain | Learning | Mean KB a round, in | Most KB, out |"
    )
    print("|---" * 6 + "|")
    rates = []
    for count in (1, 4, 16, 32):
        log.flush()
        rate, shares = _decisions_a_second(build, count, ray, folder / "run")
        rates.append(rate)
        sizes = {
            word: [each.args[0] / 1e3 for each in log.buffer if word in each.msg] or [0]
            for word in ("have sent", "workers get")
        }
        cells = f"{rate:.0f} | {rate / rates[0]:.1f}x | {shares.learning:.0%}"
        cells += f" | {statistics.fmean(sizes['have sent']):.0f} | {max(sizes['workers get']):.0f}"
        print(f"| {count} | {cells} |", flush=True)


def _decisions_a_second(build: Path, count: int, ray: str | None, out: Path) -> tuple:
    """Train for 20 seconds. Return the rate from the first round to the last, and the shares."""
    first_seen = {}
    run = training.train(
        build,
        {"default_settings": SETTINGS},
        minutes=1 / 3,
        instances=count,
        ray=ray,
        eval_episodes=0,
        out=out,
        progress=lambda now: first_seen.setdefault(now.steps, time.monotonic()),
    )
    _, (first, began), *_, (last, ended) = first_seen.items()
    return (last - first) / (ended - began), run.time_shares


def memory(folder: Path, steps: int = 1_000_000) -> None:
    """Print the memory at each fifth of a run on four Arenas, whose agents fall and respawn."""

    def report(now: training.Progress) -> None:
        if now.is_summary:
            trainer = psutil.Process()
            workers = sum(each.memory_info().rss for each in trainer.children())
            sizes = (
                f"{trainer.memory_info().rss / 1e6:.0f} MB, and {workers / 1e6:.0f} MB in workers"
            )
            print(f"{now.steps} steps: {sizes}", flush=True)

    given = {"buffer_size": 2048, "batch_size": 256, "num_epoch": 1}
    config = {"default_settings": {"hyperparameters": given, "summary_freq": steps // 5}}
    options = {"instances": 4, "eval_episodes": 0, "progress": report}
    training.train("Arena", config, steps=steps, out=folder / "run", **options)
