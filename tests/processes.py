"""Looking at the processes and ports of this test run."""

import contextlib
import socket
import time

import psutil


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def offspring(pid=None):
    """Return the descendants, but for those that multiprocessing keeps for itself."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "multiprocessing" not in " ".join(child.cmdline()):
                found.append(child)
    return found


def players():
    return [child for child in offspring() if "--mlagents-port" in child.cmdline()]


def assert_gone(processes, seconds=1.0):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
