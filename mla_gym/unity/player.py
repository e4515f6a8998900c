"""A Unity build or the Editor as a `Player`."""

import functools
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from mla_gym.errors import (
    ConnectTimeoutError,
    GameQuitError,
    NoAgentsError,
    PlayerError,
    PlayerExitedError,
    StateError,
    StepTimeoutError,
)
from mla_gym.options import Options
from mla_gym.protocol.trainer import Trainer
from mla_gym.session import Player
from mla_gym.steps import Actions, Steps
from mla_gym.unity import ports
from mla_gym.unity.listener import Listener
from mla_gym.unity.logs import PlayerLog
from mla_gym.unity.process import BuildProcess
from mla_gym.unity.relay import RelayedListener

AnyListener = Listener | RelayedListener

_POLL_SECONDS = 0.05  # how soon a crash, or Ctrl-C on Windows, is noticed
_BEHAVIOR_TYPE = "Behavior Parameters with Behavior Type set to Default"


@functools.cache
def _grpc_owner() -> int:
    """Return the process in which gRPC first listened. A forked child inherits the answer."""
    return os.getpid()


def _listen(host: str | None, port: int) -> AnyListener:
    if _grpc_owner() == os.getpid():
        return ports.listen(Listener.bind, host, port)
    return ports.listen(RelayedListener.bind, host, port)


class UnityPlayer(Player):
    """Launches `executable` and serves it, or waits for the Editor if that is None."""

    def __init__(self, executable: Path | None, options: Options, index: int) -> None:
        self._options, self._port = options, ports.choose_port(options, index)
        self._listener: AnyListener | None = None
        self._process: BuildProcess | None = None
        self._log: PlayerLog | None = None
        self._failed = self._obeys_quit = False
        self.reseedable = executable is not None
        if executable is not None:
            arguments = [os.fspath(argument) for argument in options.additional_args]
            self._log = PlayerLog(options.log_folder, (options.worker_id or 0) + index, arguments)
            headless = ["-nographics", "-batchmode"] if options.no_graphics else []
            self._command = [str(executable), *headless, *self._log.arguments, *arguments]
            self.default_time_scale = 20.0

    def start(self, seed: int) -> None:
        self._seed, self._obeys_quit = seed, False
        self._trainer = Trainer(self._options.image_dtype, self._options.image_order)
        self.specs = self._trainer.specs
        self._listener = listener = _listen(self._options.host, self._port)
        if self._log is None:
            message = f"Listening on port {listener.port}. Press Play in the Unity Editor."
            print(message, file=sys.stderr, flush=True)
            return
        if self._failed:
            self._log.keep_copy()
        port = ["--mlagents-port", str(listener.port)]
        self._process = BuildProcess([self._command[0], *port, *self._command[1:]])

    def connect(self, deadline: float) -> None:
        request = self._next_request(deadline)
        self._line.reply(self._trainer.greet(request, self._seed, self._options.num_areas or 1))
        self.package_version = self._trainer.package_version
        self.communication_version = self._trainer.communication_version
        # The second call is empty. It stays open, and the first reset is its answer.
        self._trainer.open(self._next_request(time.monotonic() + self._options.timeout_wait))

    def send(self, actions: Mapping[str, Actions] | None, side_channel: bytes) -> None:
        self._line.reply(self._trainer.write(actions, side_channel))
        self._obeys_quit = True  # told to quit during the handshake, Unity plays on alone

    def receive(self, deadline: float) -> tuple[dict[str, Steps], bytes]:
        try:
            return self._trainer.read(self._next_request(deadline))
        except GameQuitError as error:
            if self._process:
                self._process.outcome(wait=0.5)  # lets it finish quitting
            raise GameQuitError(f"{error} reset() starts it again.{self._log_ending()}") from None

    def ask_to_quit(self) -> None:
        if self._listener:
            self._listener.dismiss()

    def stop(self, deadline: float, *, failed: bool = False) -> None:
        listener, process = self._listener, self._process
        if listener is None:
            return
        self._listener, self._process, self._failed = None, None, failed
        try:
            if process and self._obeys_quit:
                process.outcome(wait=deadline - time.monotonic())
        finally:
            if process:
                process.kill()
            listener.close(0 if process else max(0.1, deadline - time.monotonic()))
            self._trainer.close()

    def close(self, deadline: float) -> None:
        self.stop(deadline)
        if self._log:
            self._log.close()

    @property
    def _line(self) -> AnyListener:
        if self._listener is None:
            raise StateError("The scene was closed while it was in use.")
        return self._listener

    def _next_request(self, deadline: float) -> bytes:
        while (request := self._line.receive(_POLL_SECONDS)) is None:
            dropped = self._line.dropped
            outcome = self._process and self._process.outcome(wait=0.5 if dropped else 0)
            if outcome or dropped:
                # A last word, such as the goodbye, may have come in since the wait ended.
                if (request := self._line.receive(0)) is not None:
                    break
                when = "" if self._trainer.communication_version else " before it connected"
                raise PlayerExitedError(
                    f"The player {outcome or 'dropped its connection'}{when}.{self._log_ending()}"
                )
            if time.monotonic() >= deadline:
                raise self._timeout()
        return request

    def _timeout(self) -> PlayerError:
        limit, log = f"timeout_wait={self._options.timeout_wait:g} s", self._log_ending()
        if self.specs:
            return StepTimeoutError(
                f"The player stopped answering for {limit}. The game may be frozen or paused "
                f"(turn on Run In Background), or all its agents may be disabled.{log}"
            )
        if self._trainer.communication_version:
            return NoAgentsError(
                f"The player connected, but no agent asked for a decision within {limit}. Each "
                f"needs a Decision Requester, or calls to RequestDecision, and {_BEHAVIOR_TYPE}."
                + log
            )
        cause = (
            f"Check that the build's first scene has an agent, and {_BEHAVIOR_TYPE}. On a machine "
            "without a display, pass no_graphics=True; for a slow start, raise timeout_wait."
            if self._process
            else "Press Play after Python starts to listen, and check the port under Project "
            f"Settings > ML-Agents. The scene needs an agent, and {_BEHAVIOR_TYPE}."
        )
        return ConnectTimeoutError(
            f"No player connected to port {self._line.port} within {limit}. {cause}{log}"
        )

    def _log_ending(self) -> str:
        return self._log.ending(self._process.console) if self._log and self._process else ""
