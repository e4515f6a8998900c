"""Fixtures. Outside truth is found through environment variables; without it those tests skip.

MLA_GYM_RIG     a folder with 4.0.0/, 3.0.0/ and 2.0.1/, each holding players of Unity's C#
MLA_GYM_CORPUS  a folder with demos/, models/ and expected.json
MLA_GYM_PEER    an interpreter that has mlagents_envs 1.1.0
"""

import contextlib
import functools
import os
from pathlib import Path

import hypothesis
import pytest
from builds import HELPERS, make_build
from processes import Interruptible

from mla_gym.cli import main
from mla_gym.training.reports import plots

os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some test modules import onnxruntime first
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if {"rig", "corpus", "peer"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.outside)


@pytest.fixture(scope="session", autouse=True)
def a_data_folder_of_their_own(tmp_path_factory):
    """Keeps the marks of launched builds out of the user's own data folder."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def without_charts(request):
    """Leaves a run's charts empty unless a test is marked `charts`. Drawing one takes long."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("charts"):
            patch.setattr(plots, "plot", lambda *_, **__: b"")
        yield


def outside(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def rig():
    root = outside("MLA_GYM_RIG")
    return lambda scene, version="4.0.0": str(root / version / scene)


@pytest.fixture(scope="session")
def corpus():
    return outside("MLA_GYM_CORPUS")


@pytest.fixture(scope="session")
def peer():
    return str(outside("MLA_GYM_PEER"))


@pytest.fixture
def served(tmp_path):
    """Makes a build of `mla-gym serve`: a real process on a real socket."""

    def build(scene):
        target = scene if isinstance(scene, str) else f"{HELPERS / 'probes.py'}:{scene.__name__}"
        return make_build(tmp_path / "Served", ["-m", "mla_gym", "serve", target])

    return build


@pytest.fixture
def faulty(tmp_path):
    """Makes a build that misbehaves in the named way."""
    script = str(HELPERS / "faulty_player.py")
    return lambda fault: make_build(tmp_path / fault, [script, fault])


@pytest.fixture
def interruptible(tmp_path):
    """Starts Python on a script, in a process that has `press_ctrl_c`."""
    return functools.partial(Interruptible, tmp_path / "ctrl-c")


@pytest.fixture
def closing():
    """Takes an env, returns it, and closes it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda env: stack.enter_context(contextlib.closing(env))


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns stdout, or all output if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == code, err
        return out + err if code else out

    return run


@pytest.fixture
def train(cli):
    return lambda *words, **how: cli("train", "--steps", 64, "--eval-episodes", 2, *words, **how)
