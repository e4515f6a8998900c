"""Looking at the processes and ports of this test run."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time

import psutil

# Windows sends Ctrl-C to a whole console, which would include the tests. So there the process
# raises the signal itself, from another thread as Windows does, once a file has appeared.
PRELUDE = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def watch():
    while True:
        time.sleep(0.02)
        if os.path.exists({cue!a}):
            os.remove({cue!a})
            signal.raise_signal(signal.SIGINT)
if os.name == "nt":
    threading.Thread(target=watch, daemon=True).start()
else:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
"""


class Interruptible(subprocess.Popen):
    """Python on a script, which heeds Ctrl-C and SIGHUP even if the tests run under `nohup`."""

    def __init__(self, cue, script, **options):
        self._cue = cue
        command = [sys.executable, "-c", PRELUDE.format(cue=str(cue)) + script]
        super().__init__(command, encoding="utf-8", **options)

    def press_ctrl_c(self):
        if os.name == "nt":
            self._cue.with_suffix(".new").touch()
            self._cue.with_suffix(".new").replace(self._cue)
        else:
            self.send_signal(signal.SIGINT)


IS_WINE = os.name == "nt" and hasattr(ctypes.windll.ntdll, "wine_get_version")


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
    """Return the processes that we launched as builds. On Windows, each has Python as its child."""
    return [child for child in psutil.Process().children() if "--mlagents-port" in child.cmdline()]


def assert_gone(processes, seconds=1.0):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
