"""A Unity build or the Editor as a `Player`."""

import contextlib
import itertools
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mla_gym.errors import (
    ConnectTimeoutError,
    GameQuitError,
    Mention,
    NoAgentsError,
    PlayerError,
    PlayerExitedError,
    ProtocolError,
    StateError,
    StepTimeoutError,
)
from mla_gym.options import ParsedOptions
from mla_gym.protocol import png
from mla_gym.protocol.player import Player, QuitDeadlines
from mla_gym.protocol.trainer_codec import TrainerCodec, parse_version, unity_package
from mla_gym.steps import Actions, Steps
from mla_gym.unity import ports
from mla_gym.unity.listener import Listener
from mla_gym.unity.logs import PlayerLog
from mla_gym.unity.process import BuildProcess
from mla_gym.unity.selector import SharedSelector
from mla_gym.unity.transport import Transport

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05  # how soon a `close` from another thread, or Ctrl-C on Windows, is noticed
_LONGEST_POLL_SECONDS = 0.5  # beyond this, it was Python that stood still, as under Ctrl-Z
_EXIT_SECONDS = 0.5  # how long a player that has hung up may take to exit
_WORKING_BYTES = 8 * 2**20
_BEHAVIOR_TYPE = "Behavior Parameters with Behavior Type set to Default"
_ADVICE_FOR_A_BUILD = (
    f"Check that the build's first scene has an agent, and {_BEHAVIOR_TYPE}. On a machine without "
    "a display, pass ",
    Mention.of("no_graphics", True),
    "; for a slow start, allow more time.",
)
_ADVICE_FOR_THE_EDITOR = (
    "Press Play after Python starts to listen, and check the port under Project Settings > "
    f"ML-Agents. The scene needs an agent, and {_BEHAVIOR_TYPE}.",
)
_EDITOR_IS_SILENT = (
    "The Editor is connected but silent, so Python waits for it. Stop Play or press Ctrl-C to give "
    "up. If it is not paused, turn on Run In Background, and check that an agent is enabled and "
    "asks for decisions."
)


def unity_players(executable: Path | None, options: ParsedOptions, first: int) -> Iterator[Player]:
    """Yield a player for each instance in turn. They share a selector, to be stepped together."""
    selector = SharedSelector()
    for index in itertools.count(first):
        yield UnityPlayer(executable, options, index, selector)


class UnityPlayer(Player):
    """Launches a build and serves it, or waits for the Editor.

    Args:
        executable: The build's program, or None for the Editor.
        options: The user's options.
        index: The instance's number, which sets its port and its log apart.
        selector: Shared by the instances that are stepped together.
    """

    def __init__(
        self, executable: Path | None, options: ParsedOptions, index: int, selector: SharedSelector
    ) -> None:
        self.is_build = executable is not None
        self.reseedable = self.is_build
        self._executable = executable
        self._options = options
        self._port = ports.choose_port(options, index)
        self._selector = selector
        self._listener = Listener(selector)
        self._process: BuildProcess | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._log: PlayerLog | None = None
        self._obeys_quit = False  # told to quit during the handshake, Unity plays on alone
        self._failed = False
        self._refusal: str | None = None  # why it cannot be used any more
        self._lock = threading.RLock()  # keeps a `close` from overtaking a `start`
        if executable is not None:
            arguments = [os.fspath(argument) for argument in options["additional_args"]]
            self._log = PlayerLog(
                options["log_folder"], (options["worker_id"] or 0) + index, arguments
            )
            is_headless = options["no_graphics"] or (options["no_graphics_monitor"] and index > 0)
            headless = ["-nographics", "-batchmode"] if is_headless else []
            self._arguments = [*headless, *self._log.arguments, *arguments]
        _players.add(self)
        # Once glibc has freed a block this large it keeps such memory, where it would otherwise
        # return each step's buffers to the system and fault them in again. Harmless elsewhere.
        np.empty(_WORKING_BYTES, np.uint8)

    def start(self, seed: int) -> None:
        self._check_open()
        with self._lock:
            self._check_open()
            self._seed = seed
            self._pool = ThreadPoolExecutor(max(1, png.THREADS - 1))  # threads start on first use
            options = self._options
            self._codec = TrainerCodec(options["image_dtype"], options["image_order"], self._pool)
            self.specs = self._codec.specs
            self.silent_behaviors = self._codec.silent
            self._listener = Listener(self._selector)
            self._transport: Transport = self._listener
            self._listener.listen(options["host"], self._port)
            port = self._transport.port
            if self._log is None:
                logger.warning("Listening on port %d. Press Play in the Unity Editor.", port)
                return
            if self._failed:
                self._log.keep_copy()
                self._failed = False
            self._process = BuildProcess()
            program = [str(self._executable), "--mlagents-port", str(port)]
            self._process.start([*program, *self._arguments])

    def connect(self, timeout: float) -> None:
        hello = self._next_request(timeout)
        self._transport.reply(self._codec.greet(hello, self._seed, self._options["num_areas"] or 1))
        self.package_version = self._codec.package_version
        self.capabilities = self._codec.capabilities
        package = unity_package(self.package_version)
        self.endings_push_frames = not package or parse_version(package) >= (2, 1)
        self.communication_version = self._codec.communication_version
        # The second call is empty. It stays open, and the first reset is its answer.
        self._codec.open(self._next_request(timeout))

    def send(self, actions: Mapping[str, Actions] | None, side_channel: bytes) -> None:
        if self._refusal:
            raise StateError(self._refusal)
        self._transport.reply(self._codec.write(actions, side_channel))
        self._obeys_quit = True

    def receive(self, timeout: float) -> tuple[dict[str, Steps], bytes]:
        try:
            return self._codec.read(self._next_request(timeout))
        except GameQuitError as error:
            if self._process:
                now = time.monotonic()
                self._wait_for_exit(QuitDeadlines(now, now + timeout))  # its log is whole then
            raise GameQuitError(f"{error} reset() starts it again.", *self._log_ending()) from None

    def ask_to_quit(self) -> None:
        if self._refusal is not _INHERITED:
            self._listener.dismiss()

    def stop(self, deadlines: QuitDeadlines, *, failed: bool = False) -> None:
        if self._refusal is _INHERITED:
            return
        with self._lock:
            self._failed |= failed
            if self._obeys_quit:
                self._wait_for_exit(deadlines)
            self._obeys_quit = False
            # Each of these is safe to repeat, so a `stop` that was interrupted can be finished.
            if self._process:
                self._process.kill()
            self._listener.close()
            if self._pool:
                self._pool.shutdown()

    def close(self, deadlines: QuitDeadlines) -> None:
        if self._refusal is _INHERITED:
            return
        self._refusal = "The scene was closed while it was in use."
        self.stop(deadlines)
        if self._log:
            self._log.close()

    def disown(self) -> None:
        """Leave the player to the process that launched it. Called in a forked child.

        The child's handles of the sockets must go, or they would keep the parent's port taken.
        """
        self._refusal = _INHERITED
        self._listener.abandon()

    def _check_open(self) -> None:
        if self._refusal:
            raise StateError(self._refusal)

    def _next_request(self, timeout: float) -> bytes:
        """Wait for the player's next call. The Editor may be paused, so it has no limit."""
        silence = 0.0
        while True:
            began = time.monotonic()
            request = self._transport.receive(_POLL_SECONDS)
            seconds = time.monotonic() - began
            seconds = seconds if seconds < _LONGEST_POLL_SECONDS else _POLL_SECONDS
            if request is not None:
                self.seconds_waited += silence + seconds if self.is_build else seconds
                return request
            self._check_open()
            if self._transport.dropped or self._outcome():
                # A last word, such as the goodbye, may have come in since the wait ended.
                if (request := self._transport.receive(0)) is None:
                    raise self._exit_error()
                return request
            silence += seconds
            if silence >= timeout:
                if self.is_build or not self._codec.communication_version:
                    raise self._timeout_error()
                logger.warning(_EDITOR_IS_SILENT)
                timeout = math.inf

    def _outcome(self) -> str | None:
        return self._process.outcome() if self._process else None

    def _wait_for_exit(self, deadlines: QuitDeadlines) -> None:
        """Keep serving the player, whose last calls need answers, until it has left."""
        while not self._is_overdue(deadlines):
            if self._outcome() if self._process else self._transport.dropped:
                return
            with contextlib.suppress(ProtocolError):
                self._transport.receive(0.002)

    def _is_overdue(self, deadlines: QuitDeadlines) -> bool:
        is_saving = self.is_build and self._transport.has_said_goodbye
        return time.monotonic() >= (max(deadlines) if is_saving else deadlines.to_obey)

    def _exit_error(self) -> PlayerError:
        soon = time.monotonic() + _EXIT_SECONDS
        self._wait_for_exit(QuitDeadlines(soon, soon))
        what = self._outcome() or "dropped its connection"
        when = "" if self._codec.communication_version else " before it connected"
        return PlayerExitedError(f"The player {what}{when}.", *self._log_ending())

    def _timeout_error(self) -> PlayerError:
        limit = Mention.of("timeout_wait", self._options["timeout_wait"])
        log = self._log_ending()
        if self.specs:
            return StepTimeoutError(
                "The player stopped answering for ",
                limit,
                " s. The game may be frozen or paused (turn on Run In Background), or all its "
                "agents may be disabled.",
                *log,
            )
        if self._codec.communication_version:
            return NoAgentsError(
                "The player connected, but no agent asked for a decision within ",
                limit,
                " s. Each needs a Decision Requester, or calls to RequestDecision, and "
                f"{_BEHAVIOR_TYPE}.",
                *log,
            )
        return ConnectTimeoutError(
            f"No player connected to port {self._transport.port} within ",
            limit,
            " s. ",
            *(_ADVICE_FOR_A_BUILD if self.is_build else _ADVICE_FOR_THE_EDITOR),
            *log,
        )

    def _log_ending(self) -> tuple[str, ...]:
        with self._lock:
            self._check_open()
            return self._log.ending(self._process.console) if self._log and self._process else ()


_INHERITED = (
    "This scene belongs to the process that launched it, and this is a forked child. "
    "Create the env inside the worker."
)
_players = weakref.WeakSet[UnityPlayer]()


def _disown_all() -> None:
    for player in list(_players):
        player.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
