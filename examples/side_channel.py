"""A side channel of your own. In Unity, the game's end is a C# SideChannel with the same UUID."""

import uuid

import gymnasium as gym

from mla_gym.scenes.balance_ball import BalanceBall
from mla_gym.side_channels import IncomingMessage, OutgoingMessage, SideChannel

CHAT_ID = uuid.UUID("3d2c7a52-6f0b-4c1e-9a57-0c8e5b1f4d26")


class Chat(SideChannel):
    def __init__(self, on_text):
        super().__init__(CHAT_ID)
        self.on_text = on_text

    def send(self, text):
        message = OutgoingMessage()
        message.write_string(text)
        self.queue_message_to_send(message)

    def on_message_received(self, msg: IncomingMessage):
        self.on_text(msg.read_string())


class TalkativeBalls(BalanceBall):
    """Stands in for your game."""

    def build(self):
        super().build()
        channel = Chat(lambda text: channel.send(f"Got {text!r} on tick {self.tick}."))
        self.add_side_channel(channel)


chat = Chat(print)
with gym.make("mla_gym/Unity-v0", scene=TalkativeBalls, side_channels=[chat]) as env:
    env.reset()
    for word in ("hello", "again"):
        chat.send(word)  # it leaves with the next step, and the answer comes back with it
        env.step(env.action_space.sample())
