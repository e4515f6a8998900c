"""A long run over real gRPC, watching memory, threads, descriptors and child processes."""

import gc
import sys
from pathlib import Path

import numpy as np
import psutil

import mla_gym
from benchmarks.workloads import WORKLOADS, make_build, make_launcher


def _report(label: str) -> None:
    gc.collect()
    me = psutil.Process()
    handles = me.num_handles() if sys.platform == "win32" else me.num_fds()
    print(
        f"{label:<28}{me.memory_info().rss / 1e6:7.1f} MB {me.num_threads():3} threads "
        f"{handles:3} descriptors {len(me.children(recursive=True)):2} children",
        flush=True,
    )


def soak(folder: Path, steps: int = 1_000_000, respawns: int = 1000, cycles: int = 200) -> None:
    """Print the process's footprint at each quarter of three long runs."""
    build = make_build(folder / "soak", WORKLOADS["ball"])
    arena = make_launcher(folder / "Arena", [sys.executable, "-m", "mla_gym", "serve", "Arena"])
    with mla_gym.UnityVectorEnv(arena) as env:
        observations, _ = env.reset()
        fallen, reported = 0, 0
        while fallen < respawns:  # all run to the middle and strike; the fallen return as new ids
            moves = -10 * observations["VectorSensor_size5"][:, :2]
            strikes = np.ones(env.num_envs, int)
            observations, _, ended, *_ = env.step({"continuous": moves, "discrete": strikes})
            fallen += 0 if ended.all() else int(ended.sum())  # a round ends for all at once
            if fallen >= reported + respawns // 4:
                reported += respawns // 4
                _report(f"{fallen} respawns")

    for cycle in range(1, cycles + 1):
        with mla_gym.UnityVectorEnv(build) as env:
            env.reset()
            env.step(env.action_space.sample())
        if cycle % (cycles // 4) == 0:
            _report(f"{cycle} opens and closes")

    with mla_gym.UnityVectorEnv(build) as env:
        env.reset()
        actions = env.action_space.sample()
        for step in range(1, steps + 1):
            env.step(actions)
            if step == 1000 or step % (steps // 4) == 0:
                _report(f"{step} steps")
