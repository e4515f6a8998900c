"""Measurements that need no player: a Python scene, a model, a recording, the import."""

import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

import mla_gym
from mla_gym import wrappers


def medians(*functions: Callable[[], object], repeats: int) -> list[float]:
    """Time functions in turn, and return each one's median in seconds."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats):
        for function, measured in zip(functions, times, strict=True):
            began = time.perf_counter()
            function()
            measured.append(time.perf_counter() - began)
    return [statistics.median(measured) for measured in times]


def scene() -> None:
    """Print the decisions a second of BalanceBall with 1024 agents."""
    rng = np.random.default_rng(0)
    policies = {
        "random actions (about 50 endings a step)": lambda _: (
            rng.random((1024, 2), np.float32) * 2 - 1
        ),
        "a noisy policy that balances": lambda o: (
            o @ _BALANCING + 0.1 * rng.standard_normal((1024, 2), np.float32)
        ),
    }
    for label, policy in policies.items():
        with mla_gym.UnityVectorEnv("BalanceBall", num_areas=1024) as env:
            observations, times = env.reset(seed=0)[0], []
            for _ in range(1500):
                actions, began = policy(observations), time.perf_counter()
                observations = env.step(actions)[0]
                times.append(time.perf_counter() - began)
        print(
            f"BalanceBall, 1024 agents, {label}: {1024 / np.median(times) / 1e6:.2f}M decisions/s"
        )


_BALANCING = np.zeros((8, 2), np.float32)
_BALANCING[[0, 2, 5], 0], _BALANCING[[1, 4, 7], 1] = (-10, 0.4, 0.6), (-10, -0.4, -0.6)


def policy(model: Path) -> None:
    """Print the cost of 64 agents through a policy, against one raw run of a version 3 model."""
    import onnxruntime

    loaded = mla_gym.OnnxPolicy(model)
    contract = loaded._contract
    count = 64
    sensors = [mla_gym.ObservationSpec(shape) for shape in contract.sensor_shapes.values()]
    spec = mla_gym.BehaviorSpec(sensors, contract.action_spec())
    rng = np.random.default_rng(0)
    values = tuple(rng.random((count, *sensor.shape), np.float32) for sensor in sensors)
    masks = np.ones((count, spec.action_spec.mask_size), bool)
    bound = loaded.bind("Bench", spec)
    decisions = mla_gym.Decisions(
        behavior="Bench",
        spec=spec,
        agent_ids=np.arange(count),
        episode_starts=np.zeros(count, bool),
        sensors=values,
        unrounded=values,
        masks=masks,
    )
    feeds = dict(zip(contract.sensor_shapes, values, strict=True))
    feeds |= {"action_masks": masks.astype(np.float32)} if masks.size else {}
    for label, threads in (("one thread", 1), ("its default threads", 0)):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        raw = onnxruntime.InferenceSession(model, options)
        ours, theirs = medians(
            lambda: bound.act(decisions), lambda raw=raw: raw.run(None, feeds), repeats=2000
        )
        print(
            f"64 agents through {model.name}: {1e6 * ours:.0f} us, "
            f"{ours / theirs:.2f}x a raw run on {label}"
        )


def recording(folder: Path) -> None:
    """Print the cost of reading a recording ten times as long."""
    paths, peaks = [], []
    for steps in (3000, 30_000):
        with wrappers.RecordDemo(gym.make("mla_gym/Corridor-v0"), folder / "long.demo") as env:
            env.reset(seed=0)
            for _ in range(steps):
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
        paths.append(env.path)
        mla_gym.read_demo(env.path)
        tracemalloc.start()
        mla_gym.read_demo(env.path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    short, long = medians(*(lambda p=path: mla_gym.read_demo(p) for path in paths), repeats=5)
    print(
        f"A recording of 30,000 steps against 3,000: {long / short:.1f}x the time "
        f"({long:.2f} s), {peaks[1] / peaks[0]:.1f}x the memory"
    )


def importing() -> None:
    """Print what `import mla_gym` adds to `import gymnasium`."""
    code = (
        "from time import perf_counter as now; a = now(); import gymnasium; b = now(); "
        "import mla_gym; print(b - a, now() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(9)]
    theirs, ours = 1e3 * np.median(np.array(runs, float), axis=0)
    print(f"import gymnasium takes {theirs:.0f} ms, and import mla_gym adds {ours:.0f} ms")
