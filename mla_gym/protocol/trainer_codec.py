"""The trainer's half of the conversation: requests in, replies out, all as bytes."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from concurrent.futures import Executor

from mla_gym.errors import GameQuitError, ProtocolError, UsageError
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import ActionWriter, field_head, read_action_spec
from mla_gym.protocol.channel import MAX_REPLY_BYTES
from mla_gym.protocol.observations import PARSE_ERRORS, ImageRules, unparsable
from mla_gym.protocol.player import CAPABILITIES
from mla_gym.protocol.records import RecordReader
from mla_gym.specs import ActionSpec, BehaviorSpec, ImageDtype, ImageOrder
from mla_gym.steps import Actions, Steps
from mla_gym.version import __version__

METHOD_PATH = "/communicator_objects.UnityToExternalProto/Exchange"
COMMUNICATION_VERSION = "1.5.0"
OK = 200
CLOSING = 400
STEP, RESET, QUIT = range(3)
GOODBYE = wire.Envelope(header=wire.Header(status=CLOSING)).SerializeToString()


_LONGEST_HEAD = 15  # of a reply within the limit
_RESET_ORDER = wire.Orders(command=RESET).SerializeToString()
_FIRST_WITH_SPLIT_ACTIONS = (1, 3)


def full_capabilities() -> wire.Capabilities:
    """Return our own as a message."""
    return wire.Capabilities(**dict.fromkeys(CAPABILITIES, True))


def parse_version(text: str) -> tuple[int, ...]:
    """Read "3.0.0-exp.1" as (3, 0, 0), and text that is no version as ()."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def unity_package(reported: str) -> str | None:
    """Return the package that a scene reported, or None if the scene is written in Python."""
    return reported if parse_version(reported) and not reported.endswith("mla-gym") else None


class TrainerCodec:
    """Reads the requests of one player and writes our replies, from its handshake on.

    Args:
        image_dtype: What PNG sensors become.
        image_order: The user's word on the order of an uncompressed image's floats.
        pool: Threads that help to decode PNG files.

    Attributes:
        specs: The behaviors that have sent a record so far.
        silent: Those that the reports have listed, but without a record so far.
        package_version: The player's ML-Agents package, known after `greet`.
        communication_version: Its protocol version, known after `greet`.
    """

    def __init__(
        self, image_dtype: ImageDtype, image_order: ImageOrder | None, pool: Executor | None = None
    ) -> None:
        self.specs: dict[str, BehaviorSpec] = {}
        self.silent: set[str] = set()
        self.package_version = ""
        self.communication_version = ""
        self._rules = ImageRules(image_dtype, image_order, pool=pool)
        self._announced: dict[str, ActionSpec] = {}
        self._readers: dict[str, RecordReader] = {}
        self._writers: dict[str, ActionWriter] = {}

    def greet(self, request: bytes, seed: int, num_areas: int) -> bytes:
        """Answer the player's first request, or refuse a version that cannot be spoken."""
        hello = self.open(request).hello
        self.package_version = hello.package_version
        self.capabilities = [field.name for field, _ in hello.capabilities.ListFields()]
        self.communication_version = hello.communication_version
        if parse_version(hello.communication_version)[:1] != (1,):
            raise ProtocolError(
                f"The player speaks protocol version {hello.communication_version!r} (package "
                f"{hello.package_version!r}), and mla_gym speaks 1.x. Build the game with "
                "ML-Agents package 1.0 to 4.x."
            )
        package = parse_version(hello.package_version)
        self._rules = dataclasses.replace(self._rules, package=package)
        answer = wire.TrainerHello(
            seed=seed,
            communication_version=COMMUNICATION_VERSION,
            package_version=f"mla_gym {__version__}",
            capabilities=full_capabilities(),
            num_areas=num_areas,
        )
        reply = wire.Envelope(header=wire.Header(status=OK), input=wire.Input(hello=answer))
        return reply.SerializeToString()

    def open(self, request: bytes) -> wire.Output:
        """Parse a request. The player's goodbye raises `GameQuitError`."""
        try:
            envelope: wire.Envelope = wire.Envelope.FromString(request)
        except PARSE_ERRORS:
            raise ProtocolError(
                f"The player does not speak ML-Agents: {unparsable(request)}."
            ) from None
        status = envelope.header.status
        if not status:
            raise ProtocolError("The player does not speak ML-Agents: its request has no status.")
        if status != OK:
            raise GameQuitError("The game quit, or Play was stopped in the Editor.")
        return envelope.output

    def read(self, request: bytes) -> tuple[dict[str, Steps], bytes]:
        """Return what every known behavior reports, and the side-channel data."""
        output = self.open(request)
        if output.HasField("hello"):
            self._announced |= {b.name: read_action_spec(b) for b in output.hello.brains}
        report = output.report
        steps = {}
        for entry in report.behaviors[:]:
            name = entry.name
            records = entry.value.records[:]
            if name in steps:
                raise ProtocolError(f"The player reported the behavior {name!r} twice at once.")
            if records and name not in self._readers:
                self._meet(name, records[0])
            if name in self._readers:
                steps[name] = self._readers[name].read_steps(records)
            else:
                self.silent.add(name)
        for name in self._readers:
            if name not in steps:
                steps[name] = self._readers[name].read_steps([])
        return steps, report.side_channel

    def _meet(self, name: str, first: wire.Record) -> None:
        if name not in self._announced:
            raise ProtocolError(f"The player sent agents of {name!r} without describing it.")
        actions = self._announced[name]
        legacy = parse_version(self.communication_version) < _FIRST_WITH_SPLIT_ACTIONS
        self._readers[name] = RecordReader(name, actions, first, self._rules)
        self._writers[name] = ActionWriter(name, actions, legacy)
        self.specs[name] = self._readers[name].spec
        self.silent.discard(name)

    def write(self, actions: Mapping[str, Actions] | None, side_channel: bytes) -> bytes:
        """Return the reply that steps with `actions`, or that resets the scene if they are None."""
        orders = _RESET_ORDER if actions is None else b""
        if actions:
            for name in actions:
                orders += self._writers[name].write(actions[name])
        if side_channel:
            orders += wire.Orders(side_channel=side_channel).SerializeToString()
        size = len(orders)
        if size > MAX_REPLY_BYTES - _LONGEST_HEAD:
            raise UsageError(
                f"Unity takes at most 4 MiB in one step, and this one has {size} bytes, "
                f"{len(side_channel)} of them side-channel messages. Nothing was sent, and those "
                "messages were dropped. Spread large messages over several steps, and very many "
                "agents over several instances."
            )
        return _reply_head(size) + orders


# Serialized fields can be joined as bytes, and what precedes the actions depends only on lengths.


@functools.lru_cache(maxsize=256)
def _reply_head(size: int) -> bytes:
    """Always include the orders, even empty: without them Unity misaligns all later actions."""
    orders = field_head(1, size)
    header = wire.Envelope(header=wire.Header(status=OK)).SerializeToString()
    return header + field_head(3, len(orders) + size) + orders
