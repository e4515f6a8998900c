"""One running instance of a scene: what it reports, losslessly, and the state of the line to it.

An interrupt can strike between any two instructions. So before a session touches its player it
enters `BROKEN`, and it leaves that state only once the work is done. Whatever is cut short, the
next reset relaunches the player and does not trust a line on which the two sides may disagree.
"""

import copy
import enum
import logging
import secrets
import sys
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn, Self

from mla_gym import analytics, spaces
from mla_gym.errors import (
    ActionError,
    Mention,
    PlayerError,
    ResetNeededError,
    StateError,
    UsageError,
    suggestion,
    warn,
)
from mla_gym.options import ParsedOptions, parse_option
from mla_gym.protocol import cameras
from mla_gym.protocol.builtin_channels import EnvironmentParametersChannel
from mla_gym.protocol.engine import engine_channel
from mla_gym.protocol.parameters import Parameter, queue_parameter
from mla_gym.protocol.player import Player, QuitDeadlines
from mla_gym.protocol.router import ChannelRouter
from mla_gym.protocol.stats import Stats, StatsSideChannel
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, Array, Steps

logger = logging.getLogger(__name__)

_SECONDS_TO_OBEY = 1.5  # how long a player that is in mid-step may take to hear the order to quit

SEED_STRIDE = 1_000_003
"""How far a scene's seed moves on when it is started again after a failure."""


class _State(enum.Enum):
    STARTING = enum.auto()  # launched; no handshake yet
    CONNECTED = enum.auto()  # waits for its first reset
    WAITING = enum.auto()  # waits for actions
    RUNNING = enum.auto()  # we wait for its report
    BROKEN = enum.auto()  # failed or interrupted; a reset starts it again


class Session:
    """A scene as Unity reports it: nothing dropped, nothing made up. Made by `mla_gym.connect`.

    An exchange may hold only endings, or only some behaviors; it is answered all the same.
    After a `PlayerError` or an interrupt, `reset` starts the player again.

    Attributes:
        seed: The seed of the running scene.
    """

    def __init__(
        self,
        player: Player,
        options: ParsedOptions,
        index: int = 0,
        stats: StatsSideChannel | None = None,
    ) -> None:
        self._player = player
        self._index = index
        self._timeout = options["timeout_wait"]
        self._state = _State.BROKEN
        self._closed = False  # no state, since another thread may set it at any moment
        self._steps: dict[str, Steps] = {}
        self._warned_of_seed = False
        self._cameras = cameras.CameraWatch(options["no_graphics"])
        self._watches_cameras = index == 0
        self._parameters = EnvironmentParametersChannel()
        self._samplers: dict[str, Parameter] = {}
        self._stats = stats or StatsSideChannel()
        self._finalizer = weakref.finalize(self, _abandon, player, self._timeout)
        try:
            channels = options["side_channels"]
            if callable(channels):
                channels = parse_option("side_channels", channels())
            engine = engine_channel(
                options["engine"], options["time_scale"], player.is_build, channels
            )
            self.router = ChannelRouter([engine, self._parameters, self._stats], channels)
            seed = options["seed"]
            self._start(secrets.randbits(31) if seed is None else seed + index)
            self.set_parameters(options["parameters"])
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
    def capabilities(self) -> Collection[str]:
        """What the scene's package says that it can do, such as "hybrid_actions"."""
        return self._player.capabilities

    @property
    def render_fps(self) -> int:
        """How many pictures of its decisions make a second of play."""
        return self._player.render_fps

    def reset(
        self, *, seed: int | None = None, parameters: Mapping[str, Parameter] | None = None
    ) -> dict[str, Steps]:
        """Reset the whole scene and return its first report. Cut episodes get no ending.

        Unity takes a seed only at launch, so `seed` relaunches a scene that has run.
        """
        seed = parse_option("seed", seed)
        self.set_parameters(parameters or {})
        self.prepare_reset(seed)
        self.send_reset()
        return self.receive()

    def step(self, actions: Mapping[str, Any]) -> dict[str, Steps]:
        """Answer the last report and return the next.

        Args:
            actions: For each behavior with decisions, a batch of its action space or `Actions`,
                with one row a decision, in their order.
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
        return self.receive()

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Send environment parameters with the next step or reset. They outlast relaunches."""
        for key, value in parse_option("parameters", parameters).items():
            queue_parameter(self._parameters, key, value, self.seed)
            self._samplers.pop(key, None)
            if isinstance(value, Mapping):
                self._samplers[key] = copy.deepcopy(value)

    def take_stats(self) -> Stats:
        """Return the game's stats since the last call, as `StatsSideChannel` does."""
        return self._stats.get_and_reset_stats()

    def render(self) -> Array | None:
        """Return a built-in scene's picture. Unity sends none apart from its camera sensors."""
        return self._player.render()

    def close(self) -> None:
        """End the scene and free its port. A build may finish saving first. Safe to repeat."""
        close_all([self])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            "A session is a running scene, so it cannot be copied or pickled. "
            "Call mla_gym.connect again where you need another."
        )

    # The halves of `reset` and `step`, with which several sessions run at the same time.

    def prepare_reset(self, seed: int | None) -> bool:
        """Relaunch, without waiting, if a failure or `seed` needs it. Tell if the scene is new."""
        dismiss_if_replaced(self, seed)
        if self._state is _State.BROKEN:
            self._player.stop(_quit_deadlines(_SECONDS_TO_OBEY, self._timeout))
            # With its old seed, a scene that failed would replay the way to its failure.
            self._start(self.seed + SEED_STRIDE if seed is None else seed + self._index)
        elif self._needs_seeding(seed) and not self._warned_of_seed:
            self._warned_of_seed = True
            warn(
                "The Editor takes a seed only when Play starts, so reset(seed=...) resets the "
                "scene without seeding it. Pass ",
                Mention.of("seed"),
                " when you create the env, or use a build.",
            )
        return self._state is not _State.WAITING

    def wait_connected(self) -> None:
        """Wait for the handshake of a scene that is starting."""
        if self._state is _State.STARTING:
            self._state = _State.BROKEN
            try:
                self._player.connect(self._timeout)
            except BaseException as error:
                self._fail(error)
                raise
            self._state = _State.CONNECTED

    def send_reset(self) -> None:
        """Order a reset. Follows `prepare_reset`."""
        self.wait_connected()
        self._send(None)

    def send_actions(self, actions: Mapping[str, Actions]) -> None:
        """Send actions that are known to fit the last report."""
        self._send(actions)

    def receive(self, deadline: float | None = None) -> dict[str, Steps]:
        """Wait for the report that follows a send: for `timeout_wait`, or until `deadline`."""
        timeout = self._timeout if deadline is None else deadline - time.monotonic()
        self._state = _State.BROKEN
        try:
            steps, side_channel = self._player.receive(timeout)
            if side_channel:
                self.router.deliver(side_channel)
        except BaseException as error:
            self._fail(error)
            raise
        known = self._steps
        self._steps = {**steps}
        self._state = _State.WAITING
        for name in steps:
            if name not in known:
                self._announce(name)
        if self._cameras.suspects:
            self._cameras.look_at(steps)
        return steps

    def check_usable(self) -> None:
        """Raise `StateError` unless the scene waits for actions."""
        self._check_open()
        if self._state is _State.BROKEN:
            raise ResetNeededError(
                "The scene is broken and takes no more steps; reset() starts it again. "
                f"The cause was {self._failure}"
            )
        if self._state is not _State.WAITING:
            raise ResetNeededError("Call reset() before step().")

    def _check_open(self) -> None:
        if self._closed:
            raise StateError("This scene is closed. Create a new env or session to go on.")

    def _needs_seeding(self, seed: int | None) -> bool:
        """Even the seed that a scene has must be given anew, once it has drawn from it."""
        if seed is None:
            return False
        return self._state is _State.WAITING or fold_seed(seed + self._index) != self.seed

    def _check_actions(self, name: str, value: Any, count: int) -> Actions:
        if value is None:
            raise ActionError(f"{count} agents of {name!r} wait for actions, and none were given.")
        try:
            return spaces.unpack_actions(self.specs[name].action_spec, value, count)
        except ActionError as error:
            raise ActionError(f"For the {count} deciding agents of {name!r}: {error}") from None

    def _start(self, seed: int) -> None:
        self.seed = fold_seed(seed)
        self.set_parameters(dict(self._samplers))  # so that they follow the new seed
        self._steps = {}
        self._failure = "an interrupt."
        try:
            self._player.start(self.seed)
        except BaseException as error:
            self._fail(error)
            raise
        self._state = _State.STARTING

    def _send(self, actions: Mapping[str, Actions] | None) -> None:
        before = self._state
        side_channel = self.router.collect(with_settings=before is _State.CONNECTED)
        self._state = _State.BROKEN
        try:
            self._player.send(actions, side_channel)
        except UsageError:  # refused before anything left
            self._state = before
            raise
        self._state = _State.RUNNING

    def _finish_abandoned_step(self) -> None:
        """Wait for a report that nobody needs, as when another instance failed during a step."""
        try:
            self.receive()
        except Exception as error:
            logger.warning("The scene failed in an unfinished step, and starts again: %r", error)

    def _fail(self, error: BaseException) -> None:
        """Stop the player: after a broken exchange the two sides no longer agree."""
        self._failure = f"{type(error).__name__}: {error}"
        if not self._closed:
            self._player.ask_to_quit()
            deadlines = _quit_deadlines(0, self._timeout)
            self._player.stop(deadlines, failed=isinstance(error, PlayerError))

    def _announce(self, name: str) -> None:
        spec = self.specs[name]
        analytics.emit(
            analytics.BehaviorConnected(
                behavior_hash=analytics.hash_name(name),
                observation_specs=spec.observation_specs,
                action_spec=spec.action_spec,
                actuators=analytics.ActuatorInfo.of(spec.action_spec),
                package_version=self.package_version,
                communication_version=self.communication_version,
            )
        )
        if self._watches_cameras:
            self._cameras.add(name, spec)


def close_all(sessions: Sequence[Session]) -> None:
    """Close sessions together, so that many take no longer than one."""
    try:
        timeout = max([session._timeout for session in sessions], default=0)
        _close(sessions, _quit_deadlines(_SECONDS_TO_OBEY, timeout))
    except BaseException:  # an interrupt may shorten the wait, but must not spare a player
        _close(sessions, _quit_deadlines(0, 0))
        raise


def _close(sessions: Sequence[Session], deadlines: QuitDeadlines) -> None:
    for session in sessions:
        session._closed = True
        session._player.ask_to_quit()
    for session in sessions:
        session._player.close(deadlines)
        session._finalizer.detach()


def _quit_deadlines(seconds_to_obey: float, seconds_to_exit: float) -> QuitDeadlines:
    """Return the deadlines from now. After Ctrl-C, nobody waits for a build to save."""
    # The second is the exception that has ended the program, if one has.
    causes = (sys.exception(), None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    is_interrupted = any(isinstance(cause, KeyboardInterrupt) for cause in causes)
    now = time.monotonic()
    return QuitDeadlines(now + seconds_to_obey, now if is_interrupted else now + seconds_to_exit)


def dismiss_if_replaced(session: Session, seed: int | None) -> None:
    """Tell a player to quit, without waiting, if a reset with `seed` must launch another."""
    session._check_open()
    if session._state is _State.RUNNING:
        session._finish_abandoned_step()
    if session._needs_seeding(seed) and session._player.reseedable:
        session._state = _State.BROKEN
    if session._state is _State.BROKEN:
        session._player.ask_to_quit()


def distrust(session: Session) -> None:
    """Have the next reset relaunch a session's player, whatever state it seems to be in."""
    session._state = _State.BROKEN


def fold_seed(seed: int) -> int:
    """Return a seed as the signed 32-bit number that Unity takes."""
    return (int(seed) + 2**31) % 2**32 - 2**31


def _abandon(player: Player, timeout: float) -> None:
    """End the player of a session that is collected, or still open when Python exits."""
    player.ask_to_quit()
    player.close(_quit_deadlines(0.1, timeout))


def _rows_in(value: Any) -> int:
    if isinstance(value, Actions):
        value = value.continuous
    elif isinstance(value, Mapping):
        value = value.get("continuous")
    return len(value) if hasattr(value, "__len__") else 0
