"""The base of all side channels, the messages they exchange, and their framing."""

import abc
import functools
import struct
import uuid
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

from mla_gym.errors import ProtocolError, UsageError

MAX_REPLY_BYTES = 4 * 2**20
"""The most that Unity takes in one step, actions included. It is gRPC's default."""

_FRAME_HEAD = struct.Struct("<16si")


class OutgoingMessage:
    """A message being written. Values carry no tags: the reader must know their order."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        """Append one byte."""
        self._write("<?", b)

    def write_int32(self, i: int) -> None:
        """Append a signed 32-bit integer."""
        self._write("<i", i)

    def write_float32(self, f: float) -> None:
        """Append a 32-bit float."""
        self._write("<f", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        """Append a count and that many floats."""
        self._write(f"<i{len(float_list)}f", len(float_list), *float_list)

    def write_string(self, s: str) -> None:
        """Append a length and ASCII text. Unity would turn other characters into "?"."""
        if not s.isascii():
            raise UsageError(
                f"Unity reads side-channel strings as ASCII, which {s!r:.80} is not. "
                "Send other text as bytes, through a RawBytesChannel."
            )
        self._write(f"<i{len(s)}s", len(s), s.encode())

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replace everything written so far."""
        self.buffer = bytearray(buffer)

    def _write(self, layout: str, *values: Any) -> None:
        try:
            self.buffer += struct.pack(layout, *values)
        except (struct.error, OverflowError) as error:
            raise UsageError(f"Cannot write {values!r:.80} to a side channel: {error}.") from None


class IncomingMessage:
    """A message being read. At its end each read gives its default; a cut value is an error."""

    def __init__(self, buffer: bytes | bytearray, offset: int = 0) -> None:
        self.buffer = bytes(buffer)
        self.offset = offset

    def read_bool(self, default_value: bool = False) -> bool:
        """Read one byte."""
        return default_value if self._at_end() else self._take(1) != b"\0"

    def read_int32(self, default_value: int = 0) -> int:
        """Read a signed 32-bit integer."""
        return default_value if self._at_end() else struct.unpack("<i", self._take(4))[0]

    def read_float32(self, default_value: float = 0.0) -> float:
        """Read a 32-bit float."""
        return default_value if self._at_end() else struct.unpack("<f", self._take(4))[0]

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        """Read a count and that many floats."""
        if self._at_end():
            return [] if default_value is None else default_value
        return [value for (value,) in struct.iter_unpack("<f", self._take(4 * self.read_int32()))]

    def read_string(self, default_value: str = "") -> str:
        """Read a length and ASCII text."""
        if self._at_end():
            return default_value
        return self._take(self.read_int32()).decode("ascii", "replace")

    def get_raw_bytes(self) -> bytearray:
        """Return a copy of the whole message, however much has been read."""
        return bytearray(self.buffer)

    def _at_end(self) -> bool:
        return self.offset >= len(self.buffer)

    def _take(self, size: int) -> bytes:
        left = len(self.buffer) - self.offset
        if not 0 <= size <= left:
            raise ProtocolError(
                f"A side-channel value needs {size} bytes, but the message has {left} left. "
                "Read the values in the order and with the types that the game wrote them."
            )
        self.offset += size
        return self.buffer[self.offset - size : self.offset]


class SideChannel(abc.ABC):
    """A line to the game beside observations and actions. Both ends share its UUID."""

    def __init__(self, channel_id: uuid.UUID) -> None:
        if not isinstance(channel_id, uuid.UUID):
            raise UsageError(f"A channel's id is a uuid.UUID; got {channel_id!r}.")
        self._channel_id = channel_id
        self.message_queue: list[bytes] = []

    @property
    def channel_id(self) -> uuid.UUID:
        """The UUID that the game's end of the channel has too."""
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Send a message with the next step or reset."""
        self.message_queue.append(bytes(msg.buffer))

    @abc.abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Handle a message from the game. Called inside `step` or `reset`, on their thread."""

    def setting_key(self, payload: bytes) -> Hashable | None:
        """Name the lasting setting that an outgoing message changes, if it changes one.

        The latest message for each key is sent again to a relaunched player.
        """
        return None

    def __deepcopy__(self, memo: object) -> Self:
        # Gymnasium deep-copies constructor arguments, and a copy would talk to nobody.
        return self


def frame(channel_id: uuid.UUID, payload: bytes) -> bytes:
    """Put a channel's id, in .NET's byte order, and a length before a payload."""
    return _FRAME_HEAD.pack(channel_id.bytes_le, len(payload)) + payload


def split_frames(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    """Yield each frame's channel and payload. A cut frame raises `ProtocolError`."""
    offset = 0
    while offset < len(data):
        start = offset + _FRAME_HEAD.size
        if start > len(data):
            raise ProtocolError("The side-channel data is cut inside a frame's header.")
        raw_id, size = _FRAME_HEAD.unpack_from(data, offset)
        channel_id = _parse_id(raw_id)
        offset = start + size
        if not start <= offset <= len(data):
            raise ProtocolError(
                f"A message on side channel {channel_id} is cut: it declares {size} bytes, "
                f"and {len(data) - start} follow."
            )
        yield channel_id, data[start:offset]


@functools.lru_cache(maxsize=64)  # a game that records stats repeats one id in every step
def _parse_id(raw_id: bytes) -> uuid.UUID:
    return uuid.UUID(bytes_le=raw_id)
