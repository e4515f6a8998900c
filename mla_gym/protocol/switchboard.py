"""Routes side-channel frames to and from a set of channels, at either end of the line."""

import uuid
from collections.abc import Hashable, Sequence

from mla_gym.errors import OptionError, warn
from mla_gym.protocol.channel import IncomingMessage, SideChannel, frame, split_frames


class Switchboard:
    """Serves the library's `own` channels beside the user's, which may repeat their ids.

    Own channels send first, so that a user's setting wins. Both get what arrives.
    """

    def __init__(self, own: Sequence[SideChannel], users: Sequence[SideChannel]) -> None:
        ids = [channel.channel_id for channel in users]
        if repeated := {channel_id for channel_id in ids if ids.count(channel_id) > 1}:
            raise OptionError(
                f"Two side channels have the id {repeated.pop()}. Give each its own UUID."
            )
        self._channels = [*own, *users]
        self._settings: dict[tuple[uuid.UUID, Hashable], bytes] = {}
        self._warned: set[object] = set()

    def collect(self, with_settings: bool = False) -> bytes:
        """Empty all queues into frames. `with_settings` first repeats every setting sent so far."""
        frames = list(self._settings.values()) if with_settings else []
        for channel in self._channels:
            if not channel.message_queue:
                continue
            for payload in channel.message_queue:
                frames.append(frame(channel.channel_id, payload))
                if (key := channel.setting_key(payload)) is not None:
                    self._settings[channel.channel_id, key] = frames[-1]
            channel.message_queue.clear()
        return b"".join(frames)

    def deliver(self, data: bytes) -> None:
        """Hand each frame to its channels. One that nobody takes or handles is warned of once."""
        for channel_id, payload in split_frames(data):
            receivers = [channel for channel in self._channels if channel.channel_id == channel_id]
            if not receivers:
                self._warn_once(
                    channel_id,
                    f"Messages arrive on the unknown side channel {channel_id} and are dropped. "
                    "To read them, pass a channel with that id in side_channels=.",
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

    def _warn_once(self, key: object, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warn(message)
