"""What a session needs from whatever runs its scene."""

import abc
from collections.abc import Collection, Mapping
from typing import NamedTuple

from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, Array, Steps

CAPABILITIES = (
    "base",
    "concatenated_png",
    "channel_mapping",
    "hybrid_actions",
    "variable_length",
    "groups",
)
"""All that bear on the exchange. No analytics are ever sent to Unity."""


class QuitDeadlines(NamedTuple):
    """When a scene that has been told to quit is ended by force, as `time.monotonic()` values.

    Attributes:
        to_obey: The time by which it must have taken the order.
        to_exit: The time by which one that has taken it must have finished, saving included.
    """

    to_obey: float
    to_exit: float


class Player(abc.ABC):
    """Runs a scene: a build, the Editor, or a `Scene` in this process.

    It can be started again after `stop`. A `timeout` counts only the time spent waiting for it.

    Attributes:
        specs: The behaviors seen since the last start.
        silent_behaviors: Those that the scene is known to have, though none has reported yet.
        package_version: The ML-Agents package, once connected.
        communication_version: The protocol version, once connected.
        capabilities: What its package can do, by the names in `wire.proto`, once connected.
        is_build: Whether it is a program that we launch, and so may set up for training.
        reseedable: Whether a running scene can be replaced by one with another seed.
        resets_lose_a_tick: Whether a reset plays a tick before its first report, as Unity's does.
        endings_push_frames: Whether an ending adds a frame to a stacked sensor, once connected.
        render_fps: How fast pictures of its decisions should play.
        seconds_waited: How long it has kept us waiting in all. This is the clock for time limits
            that span several exchanges, since it stands still while the user's code runs.
    """

    specs: Mapping[str, BehaviorSpec]
    silent_behaviors: Collection[str] = ()
    package_version: str
    communication_version: str
    capabilities: Collection[str] = CAPABILITIES
    is_build = False
    reseedable = True
    resets_lose_a_tick = True
    endings_push_frames = True
    render_fps = 10
    seconds_waited = 0.0

    @abc.abstractmethod
    def start(self, seed: int) -> None:
        """Begin to start the scene, without waiting for it."""

    @abc.abstractmethod
    def connect(self, timeout: float) -> None:
        """Wait until the scene can take its first reset."""

    @abc.abstractmethod
    def send(self, actions: Mapping[str, Actions] | None, side_channel: bytes) -> None:
        """Let the scene run with `actions`, or reset it if they are None.

        Raises:
            UsageError: If the message is too large. Nothing was sent then.
        """

    @abc.abstractmethod
    def receive(self, timeout: float) -> tuple[dict[str, Steps], bytes]:
        """Wait for the scene's next report, which covers all of `specs`, and side-channel data."""

    def render(self) -> Array | None:
        """Return a picture of the scene, if it can draw one."""
        return None

    def ask_to_quit(self) -> None:  # noqa: B027
        """Tell the scene to quit, without waiting for it."""

    @abc.abstractmethod
    def stop(self, deadlines: QuitDeadlines, *, failed: bool = False) -> None:
        """End the scene, by force if it misses a deadline. Safe to repeat."""

    def close(self, deadlines: QuitDeadlines) -> None:
        """Stop for good, and remove what was kept between starts. Safe to repeat."""
        self.stop(deadlines)
