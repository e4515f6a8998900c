"""The time of a step over real gRPC: ours, the official client's, and the floor."""

import collections
import cProfile
import json
import pstats
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import mla_gym
from benchmarks.workloads import WORKLOADS, Workload, make_build

_ROUNDS = 8
_SECONDS_A_TURN = 1.0


class Result(NamedTuple):
    """The median step, the most that Python allocated in one, and the process's peak size."""

    ms: float
    allocated: int
    resident: int | None


def race(entries: dict[str, list[str]]) -> dict[str, Result]:
    """Run each contestant alone, in several rounds, so that a change of load touches all alike."""
    script = str(Path(__file__).with_name("contestant.py"))
    times = {name: [] for name in entries}
    memory = {}
    for _ in range(_ROUNDS):
        for name, (python, *arguments) in entries.items():
            command = [python, script, *arguments, str(_SECONDS_A_TURN)]
            lines = subprocess.check_output(command, text=True).splitlines()
            measured, *memory[name] = json.loads(next(x for x in lines if x.startswith("[[")))
            times[name] += measured
    return {name: Result(1e3 * statistics.median(times[name]), *memory[name]) for name in entries}


def workloads(folder: Path, peer: str | None, chart: Path | None) -> None:
    """Print the main table."""
    results = {}
    print("| workload | official | vector | speed-up | required | floor | SB3 | parallel ", end="")
    print("| peak MB, official / ours |")
    print("|---" * 9 + "|")
    for name, workload in WORKLOADS.items():
        build = str(make_build(folder / name, workload))
        entries = {
            k: [sys.executable, k, build, "1"] for k in ("vector", "floor", "sb3", "parallel")
        }
        entries |= {"official": [peer, "official", build, "1"]} if peer else {}
        row = results[name] = race(entries)
        theirs, ours = row.get("official", Result(float("nan"), 0, None)), row["vector"]
        peaks = " / ".join(f"{r.resident / 1e6:.0f}" if r.resident else "-" for r in (theirs, ours))
        cells = [name, f"{theirs.ms:.2f}", f"{ours.ms:.2f}", f"{theirs.ms / ours.ms:.1f}x"]
        cells += [
            f"{workload.target:g}x",
            *(f"{row[k].ms:.2f}" for k in ("floor", "sb3", "parallel")),
        ]
        print(f"| {' | '.join(cells)} | {peaks} |", flush=True)
    print("Times are medians in ms.")
    if chart and peer:
        _draw(results, chart)


def own_share(folder: Path) -> None:
    """Print the time and the calls of a solo step that lie outside the transport."""
    build = make_build(folder / "own", WORKLOADS["solo"])
    with mla_gym.UnityVectorEnv(build) as env:
        env.reset()
        actions = env.action_space.sample()
        transport = env._core.instances[0].session._player._transport
        inside = []

        def stopwatch(method):
            def run(argument):
                began = time.perf_counter()
                result = method(argument)
                inside.append(time.perf_counter() - began)
                return result

            return run

        transport.receive = stopwatch(transport.receive)
        transport.reply = stopwatch(transport.reply)
        step = stopwatch(env.step)
        times = []
        for _ in range(4000):
            inside.clear()
            step(actions)
            times.append(inside[-1] - sum(inside[:-1]))

        # Built-ins stand in for the transport, and count as one call each.
        transport.receive = collections.defaultdict((build.parent / "3.bin").read_bytes).__getitem__
        transport.reply = len
        with cProfile.Profile() as profile:
            for _ in range(1000):
                env.step(actions)
        del transport.receive, transport.reply
    calls = pstats.Stats(profile).total_calls / 1000
    milliseconds = 1e3 * statistics.median(times)
    print(f"A solo step outside the transport: {milliseconds:.3f} ms, {calls:.0f} calls")


def scaling(folder: Path) -> None:
    """Print the cost of ten times the agents, and of a second instance."""
    crowd = WORKLOADS["crowd"]
    builds = {n: make_build(folder / str(n), crowd._replace(agents=n)) for n in (512, 5120)}
    few, many = race(
        {n: [sys.executable, "vector", str(b), "1"] for n, b in builds.items()}
    ).values()
    print(
        f"5120 agents against 512: {many.ms / few.ms:.1f}x the time ({many.ms:.1f} ms), "
        f"{many.allocated / few.allocated:.1f}x the memory allocated in a step"
    )
    slow = str(make_build(folder / "slow", Workload(12, (8,), 2), delay=0.005))
    one, two = race({n: [sys.executable, "vector", slow, n] for n in "12"}).values()
    print(f"Players that take 5 ms a step: one instance {one.ms:.1f} ms, two {two.ms:.1f} ms")


def _draw(results: dict[str, dict[str, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    bars = {"official": ("mlagents_envs", "#b8bfcc"), "vector": ("mla_gym", "#2f6fd6")}
    bars["floor"] = ("floor: nothing decoded", "#1b2a4a")
    for offset, (kind, (label, color)) in enumerate(bars.items()):
        shares = [100 * row[kind].ms / row["official"].ms for row in results.values()]
        places = [place + 0.27 * (offset - 1) for place in range(len(results))]
        drawn = axes.barh(places, shares, 0.26, color=color, label=label)
        axes.bar_label(drawn, [f" {row[kind].ms:.2f} ms" for row in results.values()], size=8)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set(xlabel="time of a step, % of the official client's", xlim=(0, 112))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
