"""What `mla-gym train` learns from 100,000 steps, and `mlagents-learn` from ten times as many.

    python -m benchmarks.few_steps PLAYERS RESULTS
    python -m benchmarks.few_steps PLAYERS RESULTS --tasks Hopper --chart chart.png \
        --peer MLAGENTS_LEARN Physics.yaml

PLAYERS holds the tasks as builds, whose steps take `MLA_STEP_MS`. The runs that learn are played
flat out. For the chart, one more run of each trainer tells how long a step takes at 11 ms. A run
that RESULTS already has is not made again. mlagents-learn listens on every network interface, so
run this where it has only loopback.
"""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from ruamel.yaml import YAML
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.training import COLORS, OURS, PEER, REWARD, Game, score, train
from mla_gym.files.paths import user_path

TASKS = ["Hopper", "HalfCheetah", "LunarLander", "Breakout"]
STEPS = {OURS: 100_000, PEER: 1_000_000}
PACED_STEPS = {OURS: 100_000, PEER: 60_000}
PACE = {"MLA_STEP_MS": "11"}
SCORING = Game(episodes=30)


def run(
    trainer: str, task: str, seed: int, args: argparse.Namespace, is_paced: bool = False
) -> tuple[Path, float]:
    """Train on a task, and return the run's folder and its seconds."""
    folder = args.results / f"{task}-{seed}-{trainer.split()[0]}{'-paced' * is_paced}"
    build = args.players / f"{task}.x86_64"
    if trainer == OURS:
        command = [sys.executable, "-m", "mla_gym", "train", build, "--eval-episodes", 0]
    else:
        program, physics = args.peer
        config = YAML().load(physics)
        config["default_settings"]["max_steps"] = (PACED_STEPS if is_paced else STEPS)[PEER]
        YAML().dump(config, folder.with_suffix(".yaml"))
        command = [program, folder.with_suffix(".yaml"), "--env", build]
    place = ["--results-dir", args.results, "--run-id", folder.name]
    timing = train([*command, "--seed", seed, *place], folder, PACE if is_paced else {})
    return folder, timing["seconds"]


def curve(folder: Path) -> np.ndarray:
    """Return the steps and the mean returns of a run's summaries, as two rows."""
    events = EventAccumulator(str(min(folder.rglob("events.out.*")).parent)).Reload()
    return np.array([(event.step, event.value) for event in events.Scalars(REWARD)]).T


def draw(task: str, args: argparse.Namespace) -> None:
    """Draw the return in training against steps and against time, as a median over the seeds."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for trainer, seeds in {PEER: args.seeds[:1], OURS: args.seeds}.items():
        curves = [curve(run(trainer, task, seed, args)[0]) for seed in seeds]
        steps = curves[0][0]
        returns = np.array([np.interp(steps, *other) for other in curves])
        _, seconds = run(trainer, task, seeds[0], args, is_paced=True)
        print(f"{trainer} takes {seconds:.0f} s for {PACED_STEPS[trainer]:,} steps at 11 ms.")
        minutes = steps * seconds / PACED_STEPS[trainer] / 60
        label = f"{trainer}, median and range of {len(seeds)} seeds" if seeds[1:] else trainer
        color = COLORS[trainer]
        for axes, along in ((by_steps, steps / 1000), (by_time, minutes)):
            axes.plot(along, np.median(returns, 0), color=color, lw=2, label=label)
            axes.fill_between(along, returns.min(0), returns.max(0), color=color, alpha=0.2, lw=0)
    by_steps.set(xlabel="thousands of steps", ylabel=f"return on {task}")
    by_time.set(xlabel="minutes, if a step of the game takes 11 ms")
    for axes in (by_steps, by_time):
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *by_steps.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(args.chart, dpi=100)


def main() -> None:
    """Print each task's scores with the default settings, and chart the first task."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("players", "results"):
        parser.add_argument(name, type=user_path)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--peer", type=user_path, nargs=2, metavar=("PROGRAM", "FILE"))
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    if args.chart and not args.peer:
        parser.error("--chart needs --peer")
    args.results.mkdir(parents=True, exist_ok=True)
    print("| Task | Median | Each seed |\n|---|---|---|")
    for task in args.tasks:
        folders = [run(OURS, task, seed, args)[0] for seed in args.seeds]
        scores = [score(SCORING, args.players / f"{task}.x86_64", folder) for folder in folders]
        listing = ", ".join(f"{value:.4g}" for value in scores)
        print(f"| {task} | {statistics.median(scores):.4g} | {listing} |", flush=True)
    if args.chart:
        draw(args.tasks[0], args)


if __name__ == "__main__":
    main()
