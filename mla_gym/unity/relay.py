"""A listener in a helper process, for a process that was forked after gRPC had started.

gRPC's threads do not survive a fork, and its state in the child hangs or crashes when used.
Only POSIX systems fork, so only they get here.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing.connection import Connection

from mla_gym.errors import LaunchError
from mla_gym.unity.listener import Listener

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; import mla_gym.unity.relay as r; r.main(sys.argv[1])"
)


class RelayedListener:
    """Does what `Listener` does, through a pipe to a fresh interpreter that runs one."""

    def __init__(self) -> None:
        self.port, self.dropped = 0, False
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self._helper = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(far_end.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                process_group=0,
            )

    @classmethod
    def bind(cls, hosts: list[str], port: int) -> "RelayedListener | None":
        listener = cls()
        listener._tell("bind", hosts, port)
        try:
            listener.port = listener._pipe.recv()
        except (EOFError, OSError):
            listener.close(0)
            raise LaunchError(
                "The gRPC helper of this forked process did not start. "
                "Start your workers with the 'spawn' or 'forkserver' method."
            ) from None
        if not listener.port:
            listener.close(0)
        return listener if listener.port else None

    def receive(self, timeout: float) -> bytes | None:
        try:
            request: bytes | None = self._pipe.recv() if self._pipe.poll(timeout) else None
        except (EOFError, OSError):
            self.dropped, request = True, None
        return request

    def reply(self, data: bytes) -> None:
        self._tell("reply", data)

    def dismiss(self) -> None:
        self._tell("dismiss")

    def close(self, wait: float) -> None:
        self._tell("close", wait)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._helper.wait(wait + 0.5)
        self._helper.kill()
        self._helper.wait()
        self._pipe.close()

    def _tell(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a helper that is gone
            self._pipe.send((method, arguments))


def main(descriptor: str) -> None:
    """Run the helper: pass requests up the pipe, and call the methods that come down it."""
    pipe = Connection(int(descriptor))
    method, arguments = pipe.recv()
    listener = Listener.bind(*arguments)
    pipe.send(listener and listener.port)

    def forward(source: Listener) -> None:
        with contextlib.suppress(OSError):
            while not source.dropped:
                if (request := source.receive(0.05)) is not None:
                    pipe.send(request)
        os._exit(0)

    if listener:
        threading.Thread(target=forward, args=[listener], daemon=True).start()
        with contextlib.suppress(EOFError, OSError):
            while method != "close":
                method, arguments = pipe.recv()
                getattr(listener, method)(*arguments)
    os._exit(0)
