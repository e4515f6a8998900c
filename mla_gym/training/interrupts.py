"""Every request to stop becomes one `KeyboardInterrupt`, and none strikes while a run is saved."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

_SIGNALS = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_CONSOLE_CLOSES = (2, 5, 6)  # Windows' events for a closed window, a log-off and a shutdown
_MOST_SECONDS_TO_SAVE = 30


class Terminated(KeyboardInterrupt):
    """The system has asked the run to stop, as a scheduler does.

    Attributes:
        exit_code: The one that a shell reports for a process which that signal has ended.
    """

    def __init__(self, number: int) -> None:
        super().__init__()
        self.exit_code = 128 + number


class Interrupts:
    """Handles Ctrl-C, SIGTERM, SIGHUP and a closed console, within a `with` block.

    A signal that the program ignores or handles itself is left alone.
    """

    def __init__(self) -> None:
        self._is_held = False
        self._pending: int | None = None  # the number of a signal
        self._is_over = threading.Event()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, _SIGNALS):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._undo.callback(
                        signal.signal, number, signal.signal(number, self._on_signal)
                    )
            self._watch_the_console()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._undo.close()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Put interrupts off until the block is done."""
        was_held = self._is_held
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = was_held
        if self._pending and not was_held:
            self._on_signal(self._pending)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Let one more interrupt strike within the block, even if the run has had one."""
        was_held = self._is_held
        self._pending = None
        self._is_held = False
        try:
            yield
        finally:
            self._is_held = self._is_held or was_held

    def _on_signal(self, number: int, *_: Any) -> None:
        self._pending = number
        if not self._is_held:
            self._is_held = True  # for good, since the run is now saved and ended
            is_a_key = signal.Signals(number).name in ("SIGINT", "SIGBREAK")
            raise KeyboardInterrupt if is_a_key else Terminated(number)

    def _watch_the_console(self) -> None:
        """Windows ends a process as soon as its handler of a closing console returns."""
        if sys.platform == "win32":

            def on_event(event: int) -> bool:
                if event in _CONSOLE_CLOSES:
                    signal.raise_signal(signal.SIGTERM)
                    self._is_over.wait(_MOST_SECONDS_TO_SAVE)
                return event in _CONSOLE_CLOSES

            handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_event)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
            self._undo.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
