"""One running instance of a scene: what it reports, losslessly, and the state of the line to it."""

import abc
import enum
import os
import secrets
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from mla_gym import analytics, spaces
from mla_gym.errors import (
    ActionError,
    OptionError,
    PlayerError,
    ResetNeededError,
    StateError,
    suggestion,
    warn,
)
from mla_gym.options import Options, check_option
from mla_gym.protocol.builtin_channels import (
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    Stats,
    StatsSideChannel,
)
from mla_gym.protocol.switchboard import Switchboard
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, Array, Steps

QUIT_SECONDS = 1.5
"""How long a player may take to quit by itself before it is killed."""

_SEED_STRIDE = 1_000_003


class Player(abc.ABC):
    """Whatever runs a scene: a build, the Editor, or a `Scene` in this process.

    It can be started again after `stop`. Deadlines are `time.monotonic()` values.

    Attributes:
        specs: The behaviors seen since the last start.
        package_version: The ML-Agents package, once connected.
        communication_version: The protocol version, once connected.
        default_time_scale: What to ask for when the user does not say.
        reseedable: Whether a running scene can be replaced by one with another seed.
        render_fps: How fast pictures of its decisions should play.
    """

    specs: Mapping[str, BehaviorSpec]
    package_version: str
    communication_version: str
    default_time_scale: float | None = None
    reseedable = True
    render_fps = 10

    @abc.abstractmethod
    def start(self, seed: int) -> None:
        """Begin to start the scene, without waiting for it."""

    @abc.abstractmethod
    def connect(self, deadline: float) -> None:
        """Wait until the scene can take its first reset."""

    @abc.abstractmethod
    def send(self, actions: Mapping[str, Actions] | None, side_channel: bytes) -> None:
        """Let the scene run with `actions`, or reset it if they are None."""

    @abc.abstractmethod
    def receive(self, deadline: float) -> tuple[dict[str, Steps], bytes]:
        """Wait for the scene's next report and side-channel data."""

    def render(self) -> Array | None:
        """Return a picture of the scene, if it can draw one."""
        return None

    def ask_to_quit(self) -> None:  # noqa: B027
        """Tell the scene to quit, without waiting for it."""

    @abc.abstractmethod
    def stop(self, deadline: float, *, failed: bool = False) -> None:
        """End the scene, by force after `deadline`. Safe to repeat."""

    def close(self, deadline: float) -> None:
        """Stop for good, and remove what was kept between starts."""
        self.stop(deadline)


class _State(enum.Enum):
    STARTING = enum.auto()  # launched; no handshake yet
    CONNECTED = enum.auto()  # waits for its first reset
    WAITING = enum.auto()  # waits for actions
    RUNNING = enum.auto()  # we wait for its report
    BROKEN = enum.auto()  # stopped after a failure; a reset starts it again
    CLOSED = enum.auto()


class Session:
    """A scene as Unity reports it: nothing dropped, nothing made up. Made by `mla_gym.connect`.

    An exchange may hold only endings, or only some behaviors; it is answered all the same.
    After a `PlayerError` the player is stopped, and `reset` starts it again.

    Attributes:
        seed: The seed of the running scene.
    """

    def __init__(self, player: Player, options: Options, index: int = 0) -> None:
        self._player, self._index, self._timeout = player, index, options.timeout_wait
        self._parameters, self._stats = EnvironmentParametersChannel(), StatsSideChannel()
        engine = EngineConfigurationChannel()
        channels = options.side_channels
        if callable(channels):
            channels = channels()
            check_option("side_channels", channels)
        self._switchboard = Switchboard([engine, self._parameters, self._stats], channels)
        time_scale = options.time_scale or player.default_time_scale
        engine.set_configuration_parameters(time_scale=time_scale)
        self.set_parameters(options.parameters)
        self._steps: dict[str, Steps] = {}
        self._state, self._failure = _State.BROKEN, ""
        self._warned_of_seed = False
        self._finalizer = weakref.finalize(self, _abandon, player, os.getpid())
        try:
            self._start(secrets.randbits(31) if options.seed is None else options.seed + index)
        except BaseException:
            self.close()
            raise

    @property
    def specs(self) -> Mapping[str, BehaviorSpec]:
        """The behaviors seen so far. One appears with its first agent's first record."""
        return self._player.specs

    @property
    def package_version(self) -> str:
        """The scene's ML-Agents package."""
        return self._player.package_version

    @property
    def communication_version(self) -> str:
        """The scene's protocol version."""
        return self._player.communication_version

    @property
    def render_fps(self) -> int:
        """How many pictures of its decisions make a second of play."""
        return self._player.render_fps

    def reset(
        self, *, seed: int | None = None, parameters: Mapping[str, float] | None = None
    ) -> dict[str, Steps]:
        """Reset the whole scene and return its first report. Cut episodes get no ending.

        Unity takes a seed only at launch, so `seed` relaunches a scene that has run.
        """
        check_option("seed", seed)
        self.set_parameters(parameters or {})
        self.prepare_reset(seed)
        self.send_reset()
        return self.receive(time.monotonic() + self._timeout)

    def step(self, actions: Mapping[str, Any]) -> dict[str, Steps]:
        """Answer the last report and return the next.

        Args:
            actions: For each behavior with decisions, a batch of its action space with one row a
                decision, in their order.
        """
        self.check_usable()
        if not isinstance(actions, Mapping):
            raise ActionError("A session takes a dict from behavior name to a batch of actions.")
        for name in actions.keys() - self._steps.keys():
            raise ActionError(
                f"There is no behavior {name!r}; Unity has announced {list(self._steps)}."
                + suggestion(str(name), self._steps)
            )
        checked = {}
        for name, (decisions, _) in self._steps.items():
            value = actions.get(name)
            if len(decisions) or _rows_in(value):
                checked[name] = self._check_actions(name, value, len(decisions))
        self.send_actions(checked)
        return self.receive(time.monotonic() + self._timeout)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Send environment parameters with the next step or reset. They outlast relaunches."""
        check_option("parameters", parameters)
        for key, value in parameters.items():
            self._parameters.set_float_parameter(key, value)

    def take_stats(self) -> Stats:
        """Return the game's stats since the last call, as `StatsSideChannel` does."""
        return self._stats.get_and_reset_stats()

    def render(self) -> Array | None:
        """Return a built-in scene's picture. Unity sends none apart from its camera sensors."""
        return self._player.render()

    def close(self) -> None:
        """End the scene and free its port. Takes under three seconds and is safe to repeat."""
        close_all([self])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The halves of `reset` and `step`, with which several sessions run at the same time.

    def prepare_reset(self, seed: int | None) -> bool:
        """Relaunch, without waiting, if a failure or `seed` needs it. Tell if the scene is new."""
        self._check_open()
        if self._state is _State.RUNNING:  # an interrupted step: its report is of no use now
            try:
                self.receive(time.monotonic() + self._timeout)
            except PlayerError as error:
                warn(f"The scene failed during an unfinished step and starts again. {error}")
        wanted = self.seed if seed is None else _fold(seed + self._index)
        reseed = wanted != self.seed or (seed is not None and self._state is _State.WAITING)
        if self._state is _State.BROKEN or (reseed and self._player.reseedable):
            self._player.ask_to_quit()
            self._player.stop(time.monotonic() + QUIT_SECONDS)
            # With its old seed, a scene that failed would replay the way to its failure.
            self._start(wanted + _SEED_STRIDE if seed is None else wanted)
        elif reseed and not self._warned_of_seed:
            self._warned_of_seed = True
            warn(
                "The Editor takes a seed only when Play starts, so reset(seed=...) resets the "
                "scene without seeding it. Pass seed= when you create the env, or use a build."
            )
        return self._state is not _State.WAITING

    def wait_connected(self) -> None:
        """Wait for the handshake of a scene that is starting."""
        if self._state is _State.STARTING:
            try:
                self._player.connect(self._started + self._timeout)
            except BaseException as error:
                self._fail(error)
                raise
            self._state = _State.CONNECTED

    def send_reset(self) -> None:
        """Order a reset. Follows `prepare_reset`."""
        self.wait_connected()
        self._player.send(None, self._switchboard.collect(self._state is _State.CONNECTED))
        self._state = _State.RUNNING

    def send_actions(self, actions: Mapping[str, Actions]) -> None:
        """Send actions that are known to fit the last report."""
        self._player.send(actions, self._switchboard.collect())
        self._state = _State.RUNNING

    def receive(self, deadline: float) -> dict[str, Steps]:
        """Wait for the report that follows a send."""
        try:
            steps, side_channel = self._player.receive(deadline)
            if side_channel:
                self._switchboard.deliver(side_channel)
        except BaseException as error:
            self._fail(error)
            raise
        if len(steps) != len(self._steps):
            for name in [name for name in steps if name not in self._steps]:
                self._announce(name)
        self._steps, self._state = steps, _State.WAITING
        return dict(steps)

    def check_usable(self) -> None:
        """Raise `StateError` unless the scene waits for actions."""
        if self._state is not _State.WAITING:
            self._check_open()
            if self._state is _State.BROKEN:
                raise ResetNeededError(
                    f"The scene is broken and takes no more steps; reset() starts it again. "
                    f"The cause was {self._failure}"
                )
            raise ResetNeededError("Call reset() before step().")

    def _check_open(self) -> None:
        if self._state is _State.CLOSED:
            raise StateError("This scene is closed. Create a new env or session to go on.")

    def _check_actions(self, name: str, value: Any, count: int) -> Actions:
        spec = self.specs[name].action_spec
        if value is None:
            raise ActionError(f"{count} agents of {name!r} wait for actions, and none were given.")
        try:
            return spaces.unpack_actions(spec, value, count)
        except ActionError as error:
            raise ActionError(f"For the {count} deciding agents of {name!r}: {error}") from None

    def _start(self, seed: int) -> None:
        self.seed, self._steps, self._started = _fold(seed), {}, time.monotonic()
        self._state, self._failure = _State.BROKEN, "a launch that failed."
        self._player.start(self.seed)
        self._state = _State.STARTING

    def _fail(self, error: BaseException) -> None:
        """Stop the player: after a broken exchange the two sides no longer agree."""
        if self._state is not _State.CLOSED:
            self._state, self._failure = _State.BROKEN, f"{type(error).__name__}: {error}"
            self._player.ask_to_quit()
            self._player.stop(time.monotonic(), failed=isinstance(error, PlayerError))

    def _announce(self, name: str) -> None:
        spec = self.specs[name]
        analytics.emit(
            analytics.BehaviorConnected(
                analytics.hash_name(name),
                spec.observation_specs,
                spec.action_spec,
                analytics.ActuatorInfo.of(spec.action_spec),
                self.package_version,
                self.communication_version,
            )
        )


def close_all(sessions: Sequence[Session]) -> None:
    """Close sessions together, so that many take no longer than one."""
    deadline = time.monotonic() + QUIT_SECONDS
    closing = [session for session in sessions if session._finalizer.detach()]
    for session in closing:
        session._state = _State.CLOSED
        session._player.ask_to_quit()
    for session in closing:
        session._player.close(deadline)


def check_channels_for(options: Options, instances: int) -> None:
    """Refuse channel objects that several instances would have to share."""
    if instances > 1 and options.side_channels and not callable(options.side_channels):
        raise OptionError(
            f"{instances} instances cannot share side channels: each message would reach only one. "
            "Pass a function that makes them, such as side_channels=lambda: [MyChannel()]."
        )


def _abandon(player: Player, owner: int) -> None:
    """End the player of a session that is collected, or still open when Python exits."""
    if os.getpid() == owner:  # a forked child must leave its parent's player alone
        player.ask_to_quit()
        player.close(time.monotonic() + 0.1)


def _fold(seed: int) -> int:
    return (int(seed) + 2**31) % 2**32 - 2**31


def _rows_in(value: Any) -> int:
    if isinstance(value, Mapping):
        value = value.get("continuous")
    return len(value) if hasattr(value, "__len__") else 0
