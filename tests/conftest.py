"""Fixtures. Outside truth is found through environment variables; without it those tests skip.

MLA_GYM_RIG     a folder with 4.0.0/, 3.0.0/ and 2.0.1/, each holding players of Unity's C#
MLA_GYM_CORPUS  a folder with demos/, models/ and expected.json
MLA_GYM_PEER    an interpreter that has mlagents_envs 1.1.0
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

import hypothesis
import pytest

from benchmarks.workloads import make_launcher

os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some test modules import onnxruntime first
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

HERE = Path(__file__).parent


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
        target = scene if isinstance(scene, str) else f"{HERE / 'probes.py'}:{scene.__name__}"
        return make_launcher(
            tmp_path / "Served", [sys.executable, "-m", "mla_gym", "serve", target]
        )

    return build


@pytest.fixture
def faulty(tmp_path):
    """Makes a build that misbehaves in the named way."""
    script = str(HERE / "faulty_player.py")
    return lambda fault: make_launcher(tmp_path / fault, [sys.executable, script, fault])


@pytest.fixture
def interruptible():
    """Lets child processes get Ctrl-C, which a shell turns off for a run in the background."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def closing():
    """Takes an env, returns it, and closes it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda env: stack.enter_context(contextlib.closing(env))
