"""What `mla-gym train` and `mlagents-learn` learn from the same steps on MuJoCo's tasks.

    python -m benchmarks.physics PLAYERS CONFIGS RESULTS --peer MLAGENTS_LEARN

PLAYERS holds the tasks as builds, and CONFIGS their trainer file, Physics.yaml. A run that RESULTS
already has is not made again. mlagents-learn listens on every network interface, so run this where
it has only loopback.
"""

import argparse
import statistics
import sys

from benchmarks.training import OURS, PEER, curve, train
from mla_gym.files.paths import user_path

TASKS = ["Hopper", "HalfCheetah"]


def main() -> None:
    """Print the mean return in the last summary of each run, and the mean over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("players", "configs", "results"):
        parser.add_argument(name, type=user_path)
    parser.add_argument("--peer", type=user_path, required=True, help="mlagents-learn 1.1.0")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    programs = {"theirs": [args.peer], "ours": [sys.executable, "-m", "mla_gym", "train"]}
    print(f"| Task | {PEER} | {OURS} |\n{'|---' * 3}|")
    for task in TASKS:
        given = [args.configs / "Physics.yaml", "--env", args.players / f"{task}.x86_64"]
        cells = []
        for label, program in programs.items():
            returns = []
            for seed in args.seeds:
                folder = args.results / f"{task}-{seed}-{label}"
                place = ["--results-dir", args.results, "--run-id", folder.name]
                timing = train([*program, *given, "--seed", seed, *place], folder)
                _, last_return = curve(folder, timing["began"])[-1]
                returns.append(last_return)
            each = ", ".join(f"{value:.0f}" for value in returns)
            cells.append(f"{statistics.fmean(returns):.0f} ({each})")
        print(f"| {task} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
