import time

import pytest

from mla_gym.training.request import Request
from mla_gym.training.trainer import Trainer


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trainer_of():
    """Takes the arguments of `train` and a `clock`, and returns a trainer that has not begun."""

    def make(scene=None, config=None, progress=lambda now: None, clock=time.monotonic, **arguments):
        return Trainer(Request(scene, config, arguments), progress, clock)

    return make


@pytest.fixture
def state_at_start(trainer_of):
    """Returns the state in which a run would begin its first round."""

    def start(*arguments, **options):
        with trainer_of(*arguments, eval_episodes=0, **options).started() as loop:
            return loop.state

    return start


@pytest.fixture
def rounds(trainer_of):
    """Trains without a final scoring, and yields the loop after each round."""

    def train(*arguments, **options):
        with trainer_of(*arguments, eval_episodes=0, **options).started() as loop:
            while loop.step():
                yield loop

    return train
