"""Trains on two Ray nodes on 127.0.0.1, and kills one. Usage: two_nodes.py BUILD

The build is removed once the trainer has packed it, so the nodes lack it.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

# Both nodes get the settings of `ray_session`, which starts only one.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["HOME"] = os.environ["USERPROFILE"] = tempfile.mkdtemp(dir=Path.cwd())

import psutil
from games import quick
from processes import assert_gone, offspring
from ray.cluster_utils import Cluster

from mla_gym import training
from mla_gym.training.workers.artifacts import Artifact


def players_of(processes):
    living = [each for each in processes if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in living if "--mlagents-port" in each.cmdline()]


def kill_a_node(now):
    if now.is_summary and not killed:
        (raylet,) = node.all_processes["raylet"]
        killed.extend(players_of(offspring(raylet.process.pid)))
        found["players"] = [len(killed), len(players_of(offspring()))]
        living = [each for each in offspring() if each.status() != psutil.STATUS_ZOMBIE]
        sockets = [each for process in living for each in process.net_connections()]
        found["addresses"] = sorted({each.laddr.ip for each in sockets if each.status == "LISTEN"})
        cluster.remove_node(node, allow_graceful=False)


def pack_and_remove(program):
    artifact = pack(program)
    program.unlink()
    return artifact


killed = []
found = {}
pack = Artifact.of_build
Artifact.of_build = pack_and_remove
Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")
settings = {"num_cpus": 1, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=settings, enable_token_auth=True)
node = cluster.add_node(**settings)
self_play = {"save_steps": 500, "team_change": 1000, "play_against_latest_model_ratio": 0}
config = quick("poca", steps=3000, summary_freq=500, self_play=self_play)
options = {"instances": 2, "seed": 0, "eval_episodes": 2, "progress": kill_a_node}
with warnings.catch_warnings(record=True) as caught:
    run = training.train(sys.argv[1], config, ray=cluster.address, **options)
assert_gone([*killed, *players_of(offspring())], seconds=10)
found["copies"] = len(list(Path(node.get_session_dir_path()).glob("mla_gym/*/*.x86_64")))
cluster.shutdown()
found["warnings"] = [str(each.message) for each in caught]
found["steps"] = run.steps["Arena"]
found["episodes"] = [len(each.returns) for each in run.scores.values()]
print(json.dumps(found))
