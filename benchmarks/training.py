"""`mla-gym train` beside `mlagents-learn`, on the same games and files, as whole processes.

    python -m benchmarks.training PLAYERS CONFIGS RESULTS --peer MLAGENTS_LEARN --chart chart.png

CONFIGS holds GAME.yaml for each build GAME in PLAYERS. A run that RESULTS already has is not made
again. Without --peer, only ours runs. mlagents-learn listens on every network interface, so run
this where it has only loopback.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mla_gym
from mla_gym.files.paths import user_path

PEER, OURS = "mlagents-learn", "mla-gym train"
LABELS = {PEER: "theirs", OURS: "ours"}
COLORS = {PEER: "#8a8f98", OURS: "#2f6fd6"}
GAMES = ("Reach", "Units", "Wall", "Cue", "Sorter", "Dungeon", "Nim", "Duel")
# More files, by their builds: those for games with a sparse reward, which need a signal or cloning.
SPARSE = {"Vault": "Vault", "VaultRnd": "Vault", "Course": "Course", "CourseGail": "Course"}
RECORDED_EPISODES = 30
REWARD = "Environment/Cumulative Reward"
# For each game that is not scored by its return: the behavior that plays at random, and the stat.
SCORING = {"Dungeon": (None, "Win"), "Nim": ("Nim?team=0", None), "Duel": ("Keeper", "Goal")}
CURVES = {"Dungeon": "Win"}
SELF_PLAY = ("Nim", "Duel")  # whose returns show no progress, since the opponent learns too


def train(command: list[object], folder: Path) -> dict[str, float]:
    """Run a trainer unless that has been done, and return when it began and how long it took."""
    record = folder.with_suffix(".json")
    if not record.exists():
        began = time.time()
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=folder.parent)
        record.write_text(json.dumps({"began": began, "seconds": time.time() - began}))
    return json.loads(record.read_bytes())


def record_the_expert(build: Path, results: Path) -> None:
    """Have Course's own expert play, into the file that the trainer files name."""
    if not (results / "Course.demo").exists():
        command = [build, "--record", "Course.demo", RECORDED_EPISODES]
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=results)


def score(game: str, build: Path, folder: Path) -> float:
    """Play the exported models as Unity would, with Deterministic Inference on."""
    at_random, stat = SCORING.get(game, (None, None))
    policies = {p.stem: mla_gym.OnnxPolicy(p, deterministic=True) for p in folder.glob("*.onnx")}
    if at_random:
        policies[at_random] = mla_gym.RandomPolicy()
    played = mla_gym.evaluate(build, policies=policies, episodes=1000, max_steps=10**5, seed=100)
    scores = [each for name, each in played.behaviors.items() if name != at_random]
    return played.stats[stat] if stat else statistics.fmean(each.mean_return for each in scores)


def curve(game: str, folder: Path, began: float) -> list[tuple[float, float]]:
    """Return (seconds, value) at each summary of the behavior that comes first by name."""
    events = EventAccumulator(str(min(folder.rglob("events.out.*")).parent)).Reload()
    return [
        (each.wall_time - began, each.value) for each in events.Scalars(CURVES.get(game, REWARD))
    ]


def draw(curves: dict[str, dict[str, list[tuple[float, float]]]], path: Path) -> None:
    """Draw each game's score against time."""
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplots(2, math.ceil(len(curves) / 2), squeeze=False).flat
    for axes, (game, by_trainer) in zip(panels, curves.items(), strict=False):
        for trainer, points in by_trainer.items():
            axes.plot(*zip(*points, strict=True), color=COLORS[trainer], lw=2, label=trainer)
        label = CURVES.get(game, "return")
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
    parser.add_argument("--games", nargs="+", default=GAMES, choices=[*GAMES, *SPARSE])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    programs = {PEER: [args.peer]} if args.peer else {}
    programs[OURS] = [sys.executable, "-m", "mla_gym", "train"]
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {}
    ratios = []
    print(f"| Game | {' | '.join(programs)} | Speed-up |\n{'|---' * (len(programs) + 2)}|")
    for game in args.games:
        config = args.configs / f"{game}.yaml"
        build = args.players / f"{SPARSE.get(game, game)}.x86_64"
        if build.stem == "Course":
            record_the_expert(build, args.results)
        seconds = {}
        cells = []
        for trainer, program in programs.items():
            times, scores = [], []
            for seed in args.seeds:
                folder = args.results / f"{game}-{seed}-{LABELS[trainer]}"
                place = ["--results-dir", args.results, "--run-id", folder.name]
                timing = train([*program, config, "--env", build, "--seed", seed, *place], folder)
                times.append(timing["seconds"])
                scores.append(score(game, build, folder))
                if game not in SELF_PLAY and seed == args.seeds[0]:
                    curves.setdefault(game, {})[trainer] = curve(game, folder, timing["began"])
            seconds[trainer] = statistics.median(times)
            each = ", ".join(f"{value:.2f}" for value in scores)
            cells.append(f"{statistics.median(scores):.2f} ({each}) in {seconds[trainer]:.0f} s")
        if args.peer:
            ratios.append(seconds[PEER] / seconds[OURS])
        speed_up = f"{ratios[-1]:.1f}x" if ratios else ""
        print(f"| {game} | {' | '.join(cells)} | {speed_up} |", flush=True)
    if ratios:
        print(f"The geometric mean of the speed-ups is {statistics.geometric_mean(ratios):.1f}x.")
    if args.chart:
        draw(curves, args.chart)


if __name__ == "__main__":
    main()
