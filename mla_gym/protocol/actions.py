"""One behavior's action spec and actions, to and from the wire."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mla_gym.errors import ProtocolError, UsageError
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions

MAX_ACTION_SIZE = 2**16
"""The most continuous actions, and the largest sum of branch sizes, that a behavior may declare."""

_CONTINUOUS = 1


def read_action_spec(brain: wire.Brain) -> ActionSpec:
    """Read the action spec from the field of 1.7 and later, or else from the older ones."""
    modern, sizes = brain.action_spec, tuple(brain.legacy_action_sizes)
    if modern.continuous_size or modern.discrete_size:
        continuous, branches = modern.continuous_size, tuple(modern.discrete_branches)
    elif brain.legacy_action_type == _CONTINUOUS:
        continuous, branches = sum(sizes[:1]), ()
    else:
        continuous, branches = 0, sizes if any(sizes) else ()
    try:
        if max(continuous, sum(branches)) > MAX_ACTION_SIZE:
            raise UsageError(f"The limit is {MAX_ACTION_SIZE} actions of each kind.")
        return ActionSpec(continuous, branches)
    except UsageError as error:
        raise ProtocolError(
            f"Behavior {brain.name!r} declares impossible actions. {error} "
            "Check the sizes in its Behavior Parameters."
        ) from None


def write_brain(behavior: str, spec: ActionSpec, *, legacy_fields: bool = False) -> wire.Brain:
    """Describe a behavior's actions, also for trainers before 1.7 if `legacy_fields` is set."""
    brain = wire.Brain(name=behavior)
    brain.action_spec.continuous_size = spec.continuous_size
    brain.action_spec.discrete_size = spec.discrete_size
    brain.action_spec.discrete_branches.extend(spec.discrete_branches)
    if legacy_fields:
        brain.legacy_action_sizes.extend(spec.discrete_branches or [spec.continuous_size])
        brain.legacy_action_type = 0 if spec.discrete_branches else _CONTINUOUS
    return brain


def action_parts(spec: ActionSpec, action: wire.Action) -> tuple[bytes, Sequence[float]]:
    """Return an action's continuous floats and discrete indices, from whichever fields it fills."""
    if action.continuous or action.discrete:
        continuous, indices = action.continuous, b""
    else:
        split = 4 * spec.continuous_size if spec.discrete_size else len(action.legacy)
        continuous, indices = action.legacy[:split], action.legacy[split:]
    if len(continuous) % 4 or len(indices) % 4:
        raise ProtocolError("An action ends in the middle of a float.")
    return continuous, action.discrete[:] or np.frombuffer(indices, "<f4").tolist()


def read_actions(spec: ActionSpec, messages: Sequence[wire.Action]) -> Actions:
    """Read one action a message. A part that is left out is zeros, as in Unity."""
    actions = Actions.zeros(spec, len(messages))
    for row, message in enumerate(messages):
        continuous, discrete = action_parts(spec, message)
        sizes = (len(continuous) // 4, len(discrete))
        if sizes[0] not in (0, spec.continuous_size) or sizes[1] not in (0, spec.discrete_size):
            raise ProtocolError(
                f"Action {row} has {sizes[0]} continuous and {sizes[1]} discrete values, "
                f"but the behavior has {spec}."
            )
        if not all(abs(index) < 2**31 for index in discrete):
            raise ProtocolError(f"Action {row} has the impossible discrete values {discrete}.")
        actions.continuous[row, : sizes[0]] = np.frombuffer(continuous, "<f4")
        actions.discrete[row, : sizes[1]] = discrete
    return actions


class ActionWriter:
    """Writes one behavior's entry in the orders, with no message object for each agent.

    Every agent's message has the same length, so the list is one NumPy record array. Indices keep
    a fixed width because protobuf allows a varint to be padded.

    Args:
        behavior: The behavior's name.
        spec: The behavior's actions.
        legacy: Write the one field that packages before 1.7 read, in place of the newer two.
    """

    def __init__(self, behavior: str, spec: ActionSpec, legacy: bool) -> None:
        self._name = wire.BehaviorActions(name=behavior).SerializeToString()
        self._count = -1
        self._legacy = legacy
        self._floats = spec.continuous_size + (spec.discrete_size if legacy else 0)
        self._indices = 0 if legacy else spec.discrete_size
        digits = max(1, -(-(max(spec.discrete_branches, default=1) - 1).bit_length() // 7))
        self._shifts = 7 * np.arange(digits)
        self._more = np.where(np.arange(digits) < digits - 1, 0x80, 0)
        float_bytes = 4 * self._floats
        index_bytes = digits * self._indices
        first = field_head(1 if legacy else 6, float_bytes) if float_bytes else b""
        second = field_head(7, index_bytes) if index_bytes else b""
        head = field_head(1, len(first) + float_bytes + len(second) + index_bytes) + first
        self._blank = head + bytes(float_bytes) + second + bytes(index_bytes)
        fields: list[Any] = [
            ("head", f"V{len(head)}"),
            ("floats", "<f4", (self._floats,)),
            ("second", f"V{len(second)}"),
            ("indices", "u1", (self._indices, digits)),
        ]
        self._layout = np.dtype(fields)

    def write(self, actions: Actions) -> bytearray:
        """Return the serialized entry, which the next call overwrites.

        The actions must have been checked against the spec.
        """
        if actions.continuous.shape[0] != self._count:
            self._lay_out(actions.continuous.shape[0])
        if self._floats:
            self._float_slots[:] = np.hstack(actions) if self._legacy else actions.continuous
        if self._indices:
            self._index_slots[:] = (actions.discrete[..., None] >> self._shifts) & 0x7F | self._more
        return self._entry

    def _lay_out(self, count: int) -> None:
        """Make the entry for so many agents, and views of the places where their values go."""
        body = self._blank * count
        head = self._name + field_head(2, len(body))
        head = field_head(1, len(head) + len(body)) + head
        self._entry = bytearray(head + body)
        rows = np.frombuffer(self._entry, self._layout, offset=len(head))
        self._float_slots = rows["floats"]
        self._index_slots = rows["indices"]
        self._count = count


def varint(value: int) -> bytes:
    """Encode a non-negative integer as protobuf does."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def field_head(number: int, size: int) -> bytes:
    """Return the tag and length that precede `size` bytes of a length-delimited field."""
    return varint(number << 3 | 2) + varint(size)
