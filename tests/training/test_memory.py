"""A picture is held once, and a run that cannot fit in memory does not start."""

import pickle
import tracemalloc
from pathlib import Path

import games
import numpy as np
import pytest
import torch
from games import quick
from learning import CPU

from mla_gym import UsageError, training
from mla_gym.scenes import ImageSensor
from mla_gym.training import hardware
from mla_gym.training.data.experience import copy_to
from mla_gym.trajectories.pictures import column_of

PICTURE = 84 * 84 * 3


class Filmed(games.Steady):
    max_step = 64

    def sensors(self):
        def film(rows):
            return self.rng.integers(256, size=(len(rows), 84, 84, 3), dtype=np.uint8)

        return [ImageSensor(84, 84, 3, film)]

    def build(self):
        super().build()
        self.agents.group_ids[:] = 1


@pytest.mark.parametrize("algorithm", ["ppo", "poca"])
def test_a_picture_is_held_once(algorithm):
    def peak(buffer_size):
        sizes = {"buffer_size": buffer_size, "num_epoch": 1, "batch_size": 256}
        config = quick(algorithm, buffer_size, sizes, {"vis_encode_type": "fully_connected"})
        tracemalloc.start()
        try:
            training.train(Filmed, config, eval_episodes=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(8)  # which imports all that a run needs
    assert peak(2048) - peak(1024) < 1024 * PICTURE * 1.2


def test_columns_that_share_a_picture_are_sent_with_one_copy_of_it():
    rows = list(np.ones((4, 84, 84, 3), np.uint8))
    assert len(pickle.dumps([column_of(rows), column_of(rows)])) < 4.1 * PICTURE


def test_a_column_reaches_a_device_whole():
    pictures = np.random.default_rng(0).integers(256, size=(2100, 2, 2, 1), dtype=np.uint8)
    assert torch.equal(copy_to(column_of(pictures), CPU), torch.tensor(pictures))


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/docker/1\n3:cpu:/", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_cgroup_above_the_own_one_counts(groups, file):
    files = {
        "proc/self/cgroup": groups,
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        f"sys/fs/cgroup/{file}": "3000000000\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert list(hardware.container_limits(root=Path())) == [3e9]


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_buffer_past_the_containers_limit_is_refused(monkeypatch, algorithm):
    monkeypatch.setattr(hardware, "container_limits", lambda: [3e9])
    config = quick(algorithm, 10**6, {"buffer_size": 150_000})
    with pytest.raises(UsageError, match=r"21\.2 kB. Lower its buffer_size \(150000\)"):
        training.train(Filmed, config, out="run")
    assert not Path("run").exists()
    assert training.train(Filmed, config, steps=8, eval_episodes=0).steps == {"Steady": 8}
