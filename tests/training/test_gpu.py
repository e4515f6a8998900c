"""Learning on a GPU. These skip without one."""

import json
from pathlib import Path

import games
import pytest
import torch
from games import quick

from mla_gym import training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 32}}


@pytest.mark.parametrize(
    ("game", "config"),
    [
        (games.InAGrid, quick()),
        (games.InABuffer, quick(steps=6000)),
        (games.Recall, quick(steps=12000, network=MEMORY)),
        (games.Choose, quick("poca")),
        (games.Choose, quick("sac")),
        (games.Choose, quick("dqn")),
    ],
)
def test_it_learns_and_resumes_on_the_cpu(game, config):
    run = training.train(game, config, device="cuda", seed=0)
    ((name, steps),) = run.steps.items()
    assert all(each.mean_return > 0.9 for each in run.scores.values())
    resumed = training.train(game, resume=run.folder, steps=steps + 512, device="cpu")
    assert resumed.steps[name] >= steps + 512


@pytest.mark.parametrize(("units", "device"), [(32, "cpu"), (1024, "cuda")])
def test_a_large_network_takes_it_by_default(units, device):
    config = quick(steps=1024, network={"hidden_units": units})
    run = training.train("BalanceBall", config, instances=2, eval_episodes=0)
    records = map(json.loads, Path(run.folder, "analytics.jsonl").read_text().splitlines())
    assert [each["torch_device"] for each in records if "torch_device" in each] == [device]


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_one_seed_gives_one_model_with_a_camera(algorithm):
    options = {"device": "cuda", "seed": 0, "eval_episodes": 0}
    runs = [training.train(games.Everything, quick(algorithm, 1024), **options) for _ in range(2)]
    assert len({run.models["Aim"].read_bytes() for run in runs}) == 1
