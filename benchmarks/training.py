"""`mla-gym train` beside `mlagents-learn`, on the same games and files, as whole processes.

    python -m benchmarks.training PLAYERS CONFIGS RESULTS --peer MLAGENTS_LEARN --chart chart.png

CONFIGS holds the trainer files, and PLAYERS the builds. `--games real` stands for the realistic
workloads, of which SAC's needs --physics. A run that RESULTS already has is not made again. Without
--peer, only ours runs. mlagents-learn listens on every network interface, so run this where it has
only loopback.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mla_gym
from mla_gym.files.paths import user_path

PEER, OURS = "mlagents-learn", "mla-gym train"
LABELS = {PEER: "theirs", OURS: "ours"}
COLORS = {PEER: "#8a8f98", OURS: "#2f6fd6"}
RECORDED_EPISODES = 30
REWARD = "Environment/Cumulative Reward"

Curve = list[tuple[float, float]]


class Game(NamedTuple):
    """A workload. Its trainer file and its build have its own name, unless they are given.

    Attributes:
        flags: More for both trainers.
        variables: Those of the environment in training.
        episodes: How many the exported models play for their score.
        stat: What is scored, if not the return.
        at_random: The behavior that plays at random meanwhile. Only a game of self-play has one.
    """

    file: str | None = None
    build: str | None = None
    flags: Sequence[str] = ()
    variables: Mapping[str, str] = {}
    episodes: int = 1000
    stat: str | None = None
    at_random: str | None = None


SMALL = {name: Game() for name in ("Reach", "Units", "Wall", "Cue", "Sorter")} | {
    "Dungeon": Game(stat="Win"),
    "Nim": Game(at_random="Nim?team=0"),
    "Duel": Game(at_random="Keeper", stat="Goal"),
}
REAL = {
    "Stalls": Game("Reach", "Reach", ["--num-envs", "8"], {"MLA_RIG_TICK_MS": "2"}),
    "Limbs": Game(episodes=50),
    "Look": Game(),
    "Sac": Game("PhysicsSac", "HalfCheetah", episodes=10),
    "Vault": Game(),
}
SPARSE = {"VaultRnd": Game(build="Vault"), "Course": Game(), "CourseGail": Game(build="Course")}
GAMES = SMALL | REAL | SPARSE
GROUPS = {"small": list(SMALL), "real": list(REAL)}


class Result(NamedTuple):
    """A trainer's runs of one game, seed by seed."""

    seconds: list[float]
    scores: list[float]
    curves: list[Curve]

    def __str__(self) -> str:
        each = f" ({', '.join(f'{value:.2f}' for value in self.scores)})" if self.scores[1:] else ""
        seconds = statistics.median(self.seconds)
        return f"{statistics.median(self.scores):.2f}{each} in {seconds:.1f} s"


def train(
    command: list[object], folder: Path, variables: Mapping[str, str] = {}
) -> dict[str, float]:
    """Run a trainer unless that has been done, and return when it began and how long it took."""
    record = folder.with_suffix(".json")
    if not record.exists():
        words = list(map(str, command))
        environment = {**os.environ, **variables}
        began = time.time()
        subprocess.run(words, check=True, capture_output=True, cwd=folder.parent, env=environment)
        record.write_text(json.dumps({"began": began, "seconds": time.time() - began}))
    return json.loads(record.read_bytes())


def record_the_expert(build: Path, results: Path) -> None:
    """Have Course's own expert play, into the file that the trainer files name."""
    if not (results / "Course.demo").exists():
        command = [build, "--record", "Course.demo", RECORDED_EPISODES]
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=results)


def score(game: Game, build: Path, folder: Path) -> float:
    """Play the exported models as Unity would, with Deterministic Inference on."""
    policies = {p.stem: mla_gym.OnnxPolicy(p, deterministic=True) for p in folder.glob("*.onnx")}
    if game.at_random:
        policies[game.at_random] = mla_gym.RandomPolicy()
    played = mla_gym.evaluate(
        build, policies=policies, episodes=game.episodes, max_steps=10**5, seed=100
    )
    if game.stat:
        return played.stats[game.stat]
    scores = [each for name, each in played.behaviors.items() if name != game.at_random]
    return statistics.fmean(each.mean_return for each in scores)


def curve(folder: Path, began: float, tag: str = REWARD) -> Curve:
    """Return (seconds, value) at each summary of the behavior that comes first by name."""
    events = EventAccumulator(str(min(folder.rglob("events.out.*")).parent)).Reload()
    return [(each.wall_time - began, each.value) for each in events.Scalars(tag)]


def seconds_to_match(ours: Result, theirs: Result) -> str:
    """Say when our curve first comes within 1% of the end of theirs, in the median of the seeds.

    Without that margin, the noise on a plateau would decide.
    """
    goals = [last - abs(last) / 100 for *_, (_, last) in theirs.curves]
    seconds = statistics.median(
        next((when for when, value in own if value >= goal), math.inf)
        for own, goal in zip(ours.curves, goals, strict=True)
    )
    return "Never" if seconds == math.inf else f"{seconds:.0f} s"


def measure(name: str, trainer: str, args: argparse.Namespace) -> Result:
    """Have one trainer learn one game with each seed, and score its models."""
    game = GAMES[name]
    players, configs = args.physics if name == "Sac" else (args.players, args.configs)
    build = players / f"{game.build or name}.x86_64"
    if build.stem == "Course":
        record_the_expert(build, args.results)
    program = [args.peer] if trainer == PEER else [sys.executable, "-m", "mla_gym", "train"]
    command = [*program, configs / f"{game.file or name}.yaml", "--env", build, *game.flags]
    result = Result([], [], [])
    for seed in args.seeds:
        folder = args.results / f"{name}-{seed}-{LABELS[trainer]}"
        place = ["--results-dir", args.results, "--run-id", folder.name]
        timing = train([*command, "--seed", seed, *place], folder, game.variables)
        result.seconds.append(timing["seconds"])
        result.scores.append(score(game, build, folder))
        if not game.at_random:  # in self-play, returns show no progress
            result.curves.append(curve(folder, timing["began"], game.stat or REWARD))
    return result


def draw(curves: dict[str, dict[str, Curve]], path: Path) -> None:
    """Draw each game's score against time."""
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = list(figure.subplots(math.ceil(len(curves) / 4), 4, squeeze=False).flat)
    for unused in panels[len(curves) :]:
        unused.remove()
    for axes, (game, by_trainer) in zip(panels, curves.items(), strict=False):
        for trainer, points in by_trainer.items():
            axes.plot(*zip(*points, strict=True), color=COLORS[trainer], lw=2, label=trainer)
        label = GAMES[game].stat or "return"
        axes.set(title=game, xlabel="seconds", ylabel=label, xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=100)


def main() -> None:
    """Print a row of medians over the seeds for each game, and chart the first seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("players", "configs", "results"):
        parser.add_argument(name, type=user_path)
    parser.add_argument("--peer", type=user_path, help="the path of mlagents-learn 1.1.0")
    parser.add_argument("--physics", type=user_path, nargs=2, metavar=("PLAYERS", "CONFIGS"))
    parser.add_argument("--games", nargs="+", default=["small"], choices=[*GROUPS, *GAMES])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    names = [name for given in args.games for name in GROUPS.get(given, [given])]
    if "Sac" in names and not args.physics:
        parser.error("Sac needs --physics")
    args.results.mkdir(parents=True, exist_ok=True)
    trainers = [PEER, OURS] if args.peer else [OURS]
    columns = ["Game", *trainers, *(["Speed-up", "Their last score after"] if args.peer else [])]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    curves = {}
    ratios = {}
    for name in names:
        results = {trainer: measure(name, trainer, args) for trainer in trainers}
        cells = [name, *map(str, results.values())]
        if results[OURS].curves:
            curves[name] = {trainer: each.curves[0] for trainer, each in results.items()}
        if args.peer:
            theirs, ours = results.values()
            ratios[name] = statistics.median(theirs.seconds) / statistics.median(ours.seconds)
            cells += [f"{ratios[name]:.2f}x", seconds_to_match(ours, theirs) if ours.curves else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
    if ratios.keys() >= SMALL.keys():
        mean = statistics.geometric_mean(ratios[name] for name in SMALL)
        print(f"The geometric mean of the small games' speed-ups is {mean:.2f}x.")
    if args.chart:
        draw(curves, args.chart)


if __name__ == "__main__":
    main()
