"""Ties a process and its children to this one, so that none outlives it, however it ends."""

import subprocess
import sys
from typing import Any

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = wintypes.HANDLE
    _kernel.OpenProcess.restype = wintypes.HANDLE
    _EXTENDED_LIMITS, _KILL_ON_CLOSE, _SET_QUOTA_AND_TERMINATE = 9, 0x2000, 0x0101

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = [
            ("time_limits", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("process_limit", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        ]

    class Container:
        """A job object, whose processes Windows ends when its last handle closes."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            _kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )

        def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            """Start a process inside, out of reach of the console's Ctrl-C."""
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            process: subprocess.Popen[bytes]
            process = subprocess.Popen(command, creationflags=flags, **options)
            handle = _kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process.pid)
            _kernel.AssignProcessToJobObject(self._job, wintypes.HANDLE(handle))
            _kernel.CloseHandle(wintypes.HANDLE(handle))
            return process

        def kill(self) -> None:
            """End every process inside. Call it once."""
            _kernel.CloseHandle(self._job)

else:
    import contextlib
    import os
    import signal

    _lifelines: set[int] = set()

    def _drop_lifelines() -> None:
        while _lifelines:
            os.close(_lifelines.pop())

    # A forked worker that kept the pipes open would keep its dead parent's players alive.
    os.register_at_fork(after_in_child=_drop_lifelines)

    class Container:
        """A process group, led by a shell that kills the group when a pipe from us closes.

        Linux's parent-death signal would not do: it reaches no grandchildren, fires when the
        launching *thread* ends, and macOS has none.
        """

        def __init__(self) -> None:
            read_end, self._lifeline = os.pipe()
            _lifelines.add(self._lifeline)
            try:
                self._guard = subprocess.Popen(
                    ["/bin/sh", "-c", "trap '' HUP TERM; read line; kill -s KILL 0"],
                    stdin=read_end,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            finally:
                os.close(read_end)

        def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            """Start a process inside, out of reach of the terminal's Ctrl-C."""
            return subprocess.Popen(command, process_group=self._guard.pid, **options)

        def kill(self) -> None:
            """End every process inside. Call it once."""
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS: only zombies
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.wait()
            _lifelines.discard(self._lifeline)
            os.close(self._lifeline)
