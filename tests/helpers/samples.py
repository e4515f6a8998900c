"""Small inputs as Unity would write them, and ways to damage them."""

import struct

import numpy as np
from hypothesis import strategies as st

from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import varint

PICTURE = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)


@st.composite
def mutations(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.sampled_from([1, 1, 1, 0, 4, 10**6]))] = draw(st.binary(max_size=1))
    return bytes(data)


def unity_file(path, brain, entries, name="Test", count=None, trailer=True):
    """Lay a file out as Unity does, its header written last."""
    count = len(entries) if count is None else count
    header = wire.DemoHeader(
        api_version=1, name=name, entries=count, episodes=count, mean_reward=count
    )
    header = header.SerializeToString()
    body = b"".join(varint(m.ByteSize()) + m.SerializeToString() for m in [brain, *entries])
    data = bytearray(bytes(33) + body + header * trailer)
    data[: 1 + len(header)] = varint(len(header)) + header
    path.write_bytes(data)
    return path


def pair(value, action, done=False):
    seen = wire.Observation(
        shape=[1], floats={"data": struct.pack("<f", value)}
    ).SerializeToString()
    return wire.DemoEntry(
        record={"observations": [seen], "done": done}, action={"discrete": action}
    )


BRAIN = wire.Brain(name="B", action_spec={"discrete_size": 1, "discrete_branches": [9]})
PAIRS = [pair(10, [0]), pair(11, [1]), pair(12, [2], done=True), pair(20, [0]), pair(21, [3])]
