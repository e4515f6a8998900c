"""The gRPC server that one player calls. Its calls are handed to the thread that steps."""

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mla_gym.protocol.trainer import GOODBYE, METHOD, SERVICE

# gRPC's own fork handlers cannot save a server, and can crash the child. See `relay`.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

_WORKERS = 4  # one holds the player's call; the others turn strangers away
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or two trainers would share a port, and split its calls
    ("grpc.max_receive_message_length", -1),  # the decoder has a limit, and can say so
    ("grpc.enable_channelz", 0),
    (
        "grpc.minimal_stack",
        1,
    ),  # leaves out filters for deadlines and compression, which Unity lacks
]


class Listener:
    """Serves the first player that calls, and turns away any other.

    Attributes:
        port: The port it listens on.
        dropped: Whether the player's connection broke while it waited for a reply.
    """

    def __init__(self) -> None:
        self.port, self.dropped = 0, False
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._callers: dict[None, str] = {}
        self._dismissed = threading.Event()
        self._workers = _DaemonPool()
        methods: dict[str, Any] = {METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(self._workers, options=_OPTIONS)
        self._server.add_registered_method_handlers(SERVICE, methods)

    @classmethod
    def bind(cls, hosts: list[str], port: int) -> "Listener | None":
        """Listen on one port of all `hosts`, or return None if that port is not to be had."""
        listener = cls()
        try:
            for host in hosts:
                listener.port = port = listener._server.add_insecure_port(f"{host}:{port}")
        except RuntimeError:
            listener._server.start()  # only a started server gives its sockets back
            listener.close(0)
            return None
        listener._server.start()
        return listener

    def receive(self, timeout: float) -> bytes | None:
        """Return the player's next request, or None if none comes in time."""
        try:
            return self._requests.get(timeout=timeout)
        except queue.Empty:
            return None

    def reply(self, data: bytes) -> None:
        """Answer the request last received."""
        self._replies.put(data)

    def dismiss(self) -> None:
        """Answer the player's pending or next call with the order to quit."""
        self._replies.put(GOODBYE)

    def close(self, wait: float) -> None:
        """Free the port, after up to `wait` seconds for the order to quit to be picked up."""
        self.dismiss()
        if self._callers and wait and self._dismissed.wait(wait):
            time.sleep(0.05)  # for that reply to leave
        # With a grace period gRPC would start a thread, which an exiting Python refuses.
        self._server.stop(None)
        self._workers.shutdown()

    def _exchange(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        caller = context.peer()
        if self._callers.setdefault(None, caller) != caller:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "This port serves another player.")
        if self._dismissed.is_set():
            return GOODBYE
        self._requests.put(request)
        # A quitting Editor is frozen until it is answered, so that does not wait for a step.
        reply = GOODBYE if request == GOODBYE else self._replies.get()
        if reply is GOODBYE:
            self._dismissed.set()
        elif not context.is_active():
            self.dropped = True
        return reply


class _DaemonPool(ThreadPoolExecutor):
    """Workers that cannot keep Python from exiting, as the standard ones do while a call waits."""

    def __init__(self) -> None:
        self._idle = [queue.SimpleQueue[Any]() for _ in range(_WORKERS)]
        self._queues = list(self._idle)
        self._done: Future[Any] = Future()  # gRPC only counts calls by it, for a limit we never set
        self._done.set_result(None)
        self._daemons = [
            threading.Thread(target=self._work, args=[jobs], daemon=True) for jobs in self._queues
        ]
        for thread in self._daemons:
            thread.start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # The worker that was busy last is still in the processor's cache.
        jobs = self._idle.pop() if self._idle else self._queues[0]
        jobs.put((fn, args, kwargs))
        return self._done

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for jobs in self._queues:
            jobs.put(None)
        for thread in self._daemons:
            thread.join(0.5)

    def _work(self, jobs: "queue.SimpleQueue[Any]") -> None:
        while job := jobs.get():
            function, args, kwargs = job
            function(*args, **kwargs)
            if jobs.empty():
                self._idle.append(jobs)
