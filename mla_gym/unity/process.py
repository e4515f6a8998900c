"""A build's process: starting it, telling how it ended, and leaving nothing of it behind."""

import contextlib
import os
import signal
import subprocess
import tempfile

from mla_gym.errors import LaunchError
from mla_gym.unity.containment import Container

_WINDOWS_STATUSES = {
    0xC0000005: "an access violation, often in a native plugin or the graphics driver",
    0xC000007B: "a DLL is damaged or for another processor; copy the build's whole folder again",
    0xC00000FD: "a stack overflow, as from endless recursion in a script",
    0xC0000135: "a DLL is missing; keep UnityPlayer.dll and the rest of the build beside the .exe",
}


class BuildProcess:
    """One run of a build. It exists before `start`, so that an interrupted start can be killed.

    Attributes:
        console: What it wrote to stdout and stderr, where failures before the log opens show up.
    """

    def __init__(self) -> None:
        self.console = tempfile.TemporaryFile()  # noqa: SIM115
        self._container = Container()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, command: list[str]) -> None:
        """Start the build, without waiting for it."""
        try:
            self._process = self._container.spawn(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self.console,
                stderr=subprocess.STDOUT,
                env=_environment(),
            )
        except (OSError, ValueError) as error:
            raise LaunchError(
                f"Cannot start '{command[0]}': {error}. "
                "Check that it is a whole build for this system and processor."
            ) from None

    def outcome(self) -> str | None:
        """Say how the process ended, or return None if it still runs."""
        code = self._process.poll() if self._process else None
        return None if code is None else describe_exit(code)

    def kill(self) -> None:
        """End the process and its children. Safe to repeat."""
        self._container.kill()
        if self._process:
            self._process.kill()  # in case it has left the container
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver: nothing helps
                self._process.wait(1)
        self.console.close()


def describe_exit(code: int) -> str:
    """Say what a process's return code means, to follow "The player"."""
    if code in _WINDOWS_STATUSES:
        return f"exited with code {code:#x} ({_WINDOWS_STATUSES[code]})"
    if code >= 0:
        return f"exited with code {code}" + (f" ({code:#x})" if code > 255 else "")
    with contextlib.suppress(ValueError):
        return f"was killed by signal {-code} ({signal.Signals(-code).name})"
    return f"was killed by signal {-code}"


def _environment() -> dict[str, str]:
    """Return our environment, with loopback exempt from proxies, which gRPC would use for it."""
    environment = dict(os.environ)
    for name in ("no_proxy", "no_grpc_proxy"):
        # Windows ignores the case of names, and gRPC reads the second in place of the first.
        exempt = os.environ.get(name) or os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        key = name.upper() if os.name == "nt" else name
        environment[key] = ",".join(filter(None, [exempt, "localhost,127.0.0.1,::1"]))
    return environment
