import pytest

from mla_gym import training
from mla_gym.training import loop
from mla_gym.training.loop import Loop


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def state_at_start(monkeypatch):
    """Returns the state in which a run would begin its first round."""

    def start(*arguments, **options):
        found = []
        with monkeypatch.context() as patch:
            patch.setattr(Loop, "run", lambda loop, _: found.append(loop._state))
            training.train(*arguments, eval_episodes=0, **options)
        return found[0]

    return start


@pytest.fixture
def watching(monkeypatch):
    """Takes a function, which then gets the loop's state and request ahead of each round."""

    def watch(function):
        next_request = loop.next_request

        def note(state, *others):
            request = next_request(state, *others)
            function(state, request)
            return request

        monkeypatch.setattr(loop, "next_request", note)

    return watch
