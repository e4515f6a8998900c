"""The game's end of the environment parameters channel."""

from collections.abc import Callable

import numpy as np

from mla_gym.protocol.builtin_channels import PARAMETERS_ID, ParameterKind, Sampler
from mla_gym.protocol.channel import IncomingMessage, SideChannel


class ParameterReceiver(SideChannel):
    """Keeps, for each key, a function that gives its constant or draws from its sampler."""

    def __init__(self) -> None:
        super().__init__(PARAMETERS_ID)
        self.sources: dict[str, Callable[[], float]] = {}

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        if msg.read_int32() == ParameterKind.CONSTANT:
            value = msg.read_float32()
            self.sources[key] = lambda: value
            return
        rng = np.random.default_rng(msg.read_int32() % 2**32)
        sampler = Sampler(msg.read_int32())
        if sampler is Sampler.MULTI_RANGE:
            intervals = np.reshape(msg.read_float32_list(), (-1, 2))
            widths = np.abs(intervals[:, 1] - intervals[:, 0])
            odds = widths / widths.sum() if widths.any() else None
            self.sources[key] = lambda: rng.uniform(*np.sort(rng.choice(intervals, p=odds)))
            return
        first, second = msg.read_float32(), msg.read_float32()
        if sampler is Sampler.GAUSSIAN:
            self.sources[key] = lambda: first + second * rng.normal()
        else:
            self.sources[key] = lambda: first + (second - first) * rng.random()
