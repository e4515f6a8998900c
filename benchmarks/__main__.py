"""Run the benchmarks from the repository's root: `python -m benchmarks --peer PYTHON`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import exchange, in_process, long_training, soak

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--peer", help="an interpreter that has mlagents_envs 1.1.0, to compare with")
parser.add_argument("--model", type=Path, help="a version 3 model with vector sensors, to time")
parser.add_argument("--chart", type=Path, help="draw the comparison into this PNG")
parser.add_argument(
    "--only", help="these parts, with commas between. Only so: cluster, memory, soak"
)
args = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    parts = {
        "exchange": lambda: exchange.workloads(folder, args.peer, args.chart),
        "own": lambda: exchange.own_share(folder),
        "scaling": lambda: exchange.scaling(folder),
        "scene": in_process.scene,
        "policy": lambda: in_process.policy(args.model) if args.model else print("No --model."),
        "recording": lambda: in_process.recording(folder),
        "import": in_process.importing,
        "instances": lambda: long_training.instances(folder),
        "cluster": lambda: long_training.instances(folder, ray="local"),
        "memory": lambda: long_training.memory(folder),
        "soak": lambda: soak.soak(folder),
    }
    chosen = args.only.split(",") if args.only else list(parts)[:-3]
    if not parts.keys() >= set(chosen):
        parser.error(f"the parts are {', '.join(parts)}")
    for part in chosen:
        parts[part]()
