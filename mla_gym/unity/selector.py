"""Waiting for the sockets of an env's players."""

import contextlib
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import ClassVar

# A core that has slept wakes late and with cold caches, which costs a fifth of a short step.
_MOST_SECONDS_AWAKE = 0.002

_give_way: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


class SharedSelector:
    """Watches the sockets of all instances of an env, so that waiting for one serves them all.

    While the players answer promptly, it polls for a moment before it sleeps. Meanwhile it gives
    way to any other work that needs its core.

    Attributes:
        may_poll: Whether any in this process polls. Threads that do so keep each other waiting.
        lock: Held around all work on those sockets, since `close` may come from another thread.
    """

    may_poll: ClassVar[bool] = True

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # Not epoll or kqueue: their state lies in the kernel, and a forked child would share it.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._was_prompt = False

    def watch(self, sock: socket.socket, handler: Callable[[], None], writable: bool) -> None:
        """Call `handler` when `sock` can be read, and if `writable` also when it can be written."""
        self.forget(sock)
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if writable else 0)
        self._selector.register(sock, wanted, handler)

    def forget(self, sock: socket.socket) -> None:
        """Stop watching a socket, if it was watched."""
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(sock)

    def serve(self, timeout: float) -> None:
        """Wait until some socket is ready, and call the handlers of all that are."""
        bedtime = time.perf_counter() + min(timeout, _MOST_SECONDS_AWAKE)
        ready = self._poll(bedtime) if self._was_prompt and self.may_poll else []
        ready = ready or self._selector.select(timeout)
        self._was_prompt = time.perf_counter() < bedtime
        for key, _ in ready:
            key.data()

    def _poll(self, until: float) -> list[tuple[selectors.SelectorKey, int]]:
        while not (ready := self._selector.select(0)) and time.perf_counter() < until:
            _give_way()
        return ready
