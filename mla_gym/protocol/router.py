"""Routes side-channel frames to and from a set of channels, at either end of the line."""

import uuid
from collections.abc import Hashable, Sequence

from mla_gym.errors import Mention, OptionError, warn
from mla_gym.protocol.builtin_channels import STATS_ID
from mla_gym.protocol.channel import (
    MAX_REPLY_BYTES,
    IncomingMessage,
    SideChannel,
    frame,
    split_frames,
)


class ChannelRouter:
    """Serves the library's own channels beside the user's, which may repeat their ids.

    Own channels send first, so that a user's setting wins. Both get what arrives.

    While an env's constructor counts agents, the router is *held*: it keeps what arrives, and
    remembers what it sends. `release` or `rewind` ends that, by whether the same game plays on.

    Attributes:
        is_held: Whether `hold` was called, and neither of those two since.
    """

    def __init__(self, own: Sequence[SideChannel], users: Sequence[SideChannel]) -> None:
        self._user_ids = [channel.channel_id for channel in users]
        if repeated := {each for each in self._user_ids if self._user_ids.count(each) > 1}:
            raise OptionError(
                f"Two side channels have the id {repeated.pop()}. Give each its own UUID."
            )
        self.is_held = False
        self._channels = [*own, *users]
        self._receivers: dict[uuid.UUID, list[SideChannel]] = {}
        for channel in self._channels:
            self._receivers.setdefault(channel.channel_id, []).append(channel)
        self._settings: dict[tuple[uuid.UUID, Hashable], bytes] = {}
        self._sent_while_held: list[tuple[SideChannel, bytes]] = []
        self._kept: list[tuple[uuid.UUID, bytes]] = []
        self._warned: set[object] = set()

    @property
    def has_unsent(self) -> bool:
        """Whether a message waits for the next step or reset."""
        return any(channel.message_queue for channel in self._channels)

    @property
    def keeps_user_messages(self) -> bool:
        """Whether anything but stats has arrived for the user's channels while held."""
        return any(each != STATS_ID and each in self._user_ids for each, _ in self._kept)

    def collect(self, with_settings: bool = False) -> bytes:
        """Empty all queues into frames. `with_settings` first repeats every setting sent so far."""
        data = b"".join(self._settings.values()) if with_settings else b""
        for channel in self._channels:
            if channel.message_queue:
                data += b"".join([self._send(channel, each) for each in channel.message_queue])
                channel.message_queue.clear()
        return data

    def deliver(self, data: bytes) -> None:
        """Hand each frame to its channels. One that nobody takes or handles is warned of once."""
        for channel_id, payload in split_frames(data):
            if self.is_held:
                self._kept.append((channel_id, payload))
            else:
                self._dispatch(channel_id, payload)

    def hold(self) -> None:
        """Keep what arrives from now on, and remember what is sent."""
        self.is_held = True

    def release(self, with_stats: bool) -> None:
        """Deliver what was kept, because the game that sent it plays on."""
        for channel_id, payload in self._end_hold():
            if with_stats or channel_id != STATS_ID:
                self._dispatch(channel_id, payload)

    def rewind(self) -> None:
        """Drop what was kept and queue again what was sent, because that game is gone."""
        self._settings.clear()
        while self._sent_while_held:
            channel, payload = self._sent_while_held.pop()
            channel.message_queue.insert(0, payload)
        self._end_hold()

    def _end_hold(self) -> list[tuple[uuid.UUID, bytes]]:
        kept = self._kept
        self.is_held = False
        self._kept = []
        self._sent_while_held = []
        return kept

    def _send(self, channel: SideChannel, payload: bytes) -> bytes:
        framed = frame(channel.channel_id, payload)
        if self.is_held:
            self._sent_while_held.append((channel, payload))
        try:
            key = channel.setting_key(payload)
            # A message that is refused for its size must not come back with every relaunch.
            if key is not None and len(framed) < MAX_REPLY_BYTES:
                self._settings[channel.channel_id, key] = framed
        except Exception as error:
            self._warn_once(
                (channel.channel_id, "setting_key"),
                f"{type(channel).__name__}.setting_key failed with {error!r}. Such messages are "
                "sent, but a relaunched player does not get them again.",
            )
        return framed

    def _dispatch(self, channel_id: uuid.UUID, payload: bytes) -> None:
        receivers = self._receivers.get(channel_id, [])
        if not receivers:
            self._warn_once(
                channel_id,
                f"Messages arrive on the unknown side channel {channel_id} and are dropped. "
                "To read them, pass a channel with that id in ",
                Mention.of("side_channels"),
                ".",
            )
        for channel in receivers:
            try:
                channel.on_message_received(IncomingMessage(payload))
            except Exception as error:
                # Raising here would lose the observations that came with the message.
                self._warn_once(
                    (channel_id, type(error)),
                    f"{type(channel).__name__}.on_message_received raised {error!r} on side "
                    f"channel {channel_id}. Such messages are skipped.",
                )

    def _warn_once(self, key: object, *parts: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warn(*parts)
