"""What a model takes and gives, by ML-Agents' conventions, and whether a behavior fits that."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mla_gym.errors import ModelError
from mla_gym.protocol.stacking import stacked_shape
from mla_gym.specs import ActionSpec, BehaviorSpec

SENSOR_INPUT = re.compile(r"obs_\d+|visual_observation_\d+|vector_observation")
OTHER_INPUTS = (
    "action_masks",
    "recurrent_in",
    "epsilon",
    "prev_action",
    "sequence_length",
    "batch_size",
)
STACKS_KEY = "mla_gym.stacks.v1"
"""Metadata of our exports: for each input, the unstacked sensor's position and the stack size."""


class Input(NamedTuple):
    """One input of the graph: its real name, its shape without the batch axis, and its type."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Outputs(NamedTuple):
    """The outputs to read actions from. None for a kind of action that the model lacks."""

    continuous: str | None
    discrete: str | None


@dataclass(frozen=True)
class Contract:
    """A model's interface. Sizes are measured by running it, since its constants can be wrong.

    Attributes:
        name: The file, for messages.
        version: Its `version_number`: 1 or 2 before ML-Agents 2.0, then 3.
        inputs: By their conventional names.
        channels_last: Whether images go in as NHWC, as for TensorFlow, rather than NCHW.
        for_barracuda: Whether buffer sensors go in as Barracuda fills them.
        sampled: Where the sampled actions come out.
        greedy: Where the most likely ones do, given no noise.
        memory_output: Where the next memory does, if the model has one.
        continuous_size: The number of continuous actions.
        gives_indices: Whether discrete actions come as indices rather than log-probabilities.
        discrete_width: The number of those indices or log-probabilities.
        branches: The branch sizes, or None if the file does not tell.
        stacks: What `STACKS_KEY` holds, or nothing.
    """

    name: str
    version: int
    inputs: Mapping[str, Input]
    channels_last: bool
    for_barracuda: bool
    sampled: Outputs
    greedy: Outputs
    memory_output: str | None
    continuous_size: int
    gives_indices: bool
    discrete_width: int
    branches: tuple[int, ...] | None
    stacks: tuple[tuple[int, int], ...]

    @property
    def memory_size(self) -> int:
        """The number of floats that the model remembers for each agent."""
        return math.prod(self.inputs["recurrent_in"].shape) if self.memory_output else 0

    @property
    def mask_size(self) -> int | None:
        """The sum of the branch sizes, if the file tells."""
        if self.branches is not None:
            return sum(self.branches)
        if not self.gives_indices:
            return self.discrete_width
        return self.inputs["action_masks"].shape[0] if "action_masks" in self.inputs else None

    @property
    def sensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Each sensor input's shape as the envs have it, in an order that the model accepts."""
        names = sorted(filter(SENSOR_INPUT.fullmatch, self.inputs), key=lambda n: (len(n), n))
        order = [name for name in names if name.startswith("vis")]
        order += [name for name in names if name.startswith("vec")]
        for name in [name for name in names if name.startswith("obs")]:
            order.insert(int(name.removeprefix("obs_")), name)
        shapes = {name: self.inputs[name].shape for name in order}
        if self.channels_last:
            return shapes
        return {name: (*s[1:], s[0]) if len(s) == 3 else s for name, s in shapes.items()}

    def action_spec(self) -> ActionSpec:
        """Return the actions, if the file states them in full."""
        if self.branches is None:
            raise ModelError(
                f"'{self.name}' is ambiguous without a spec: it has {self.describe_actions()}. "
                "Pass spec=, such as env.unwrapped.behavior_spec."
            )
        return ActionSpec(self.continuous_size, self.branches)

    def describe_actions(self) -> str:
        """Say what is known of the actions."""
        if self.branches is not None:
            return str(ActionSpec(self.continuous_size, self.branches))
        count = f"{self.discrete_width} " if self.gives_indices else ""
        total = f", {self.mask_size} choices in all" if self.mask_size else ""
        continuous = f"{self.continuous_size} continuous, " if self.continuous_size else ""
        return f"{continuous}{count}branches of unstated sizes{total}"

    def sources(self, spec: BehaviorSpec) -> dict[str, list[int]]:
        """Return the sensors that belong in each input, as Unity assigns them."""
        numbered = all(name.startswith("obs_") for name in self.sensor_shapes)
        sources: dict[str, list[int]] = {}
        cameras = 0
        for position, sensor in enumerate(spec.observation_specs):
            name, rank = f"obs_{position}", len(sensor.shape)
            if not (numbered or name in self.inputs or rank == 2):
                name = "vector_observation" if rank == 1 else f"visual_observation_{cameras}"
            cameras += rank == 3
            if name in self.inputs or all(sensor.shape):
                sources.setdefault(name, []).append(position)
        return sources

    def differences(self, spec: BehaviorSpec) -> list[str]:
        """List every way in which a behavior departs from what the model expects."""
        expected, sources, problems = self.sensor_shapes, self.sources(spec), []
        for name, positions in sources.items():
            shapes = [spec.observation_specs[position].shape for position in positions]
            found = (sum(s[0] for s in shapes),) if name == "vector_observation" else shapes[0]
            sensors = " + ".join(repr(spec.observation_keys[position]) for position in positions)
            if name not in expected:
                problems.append(f"sensor {sensors}: the model has no input {name}, found {found}")
            elif found != expected[name]:
                problems.append(
                    f"sensor {sensors} ({name}): expected {expected[name]}, found {found}"
                )
        problems += [
            f"input {name}: expected a sensor of shape {shape}, found none"
            for name, shape in expected.items()
            if name not in sources
        ]
        actions = spec.action_spec
        if actions.continuous_size != self.continuous_size or not self._takes(actions):
            problems.append(f"actions: expected {self.describe_actions()}; found {actions}")
        return problems

    def stacked(self, spec: BehaviorSpec) -> BehaviorSpec | None:
        """Return `spec` with the frame stacks that the model was trained on, if it then fits."""
        sensors = spec.observation_specs
        if not self.stacks or sorted(dict(self.stacks)) != list(range(len(sensors))):
            return None
        grown = [
            replace(sensors[i], shape=stacked_shape(sensors[i].shape, n)) for i, n in self.stacks
        ]
        stacked = BehaviorSpec(grown, spec.action_spec)
        return None if self.differences(stacked) else stacked

    def check(self, spec: BehaviorSpec, what: str) -> None:
        """Raise `ModelError` with all `differences`, if there are any."""
        if problems := self.differences(spec):
            raise ModelError(
                f"The model '{self.name}' does not fit {what}:\n"
                + "".join(f"  - {problem}\n" for problem in problems)
                + "Use a model trained on these sensors and actions. Stacked Vectors, or frames "
                "stacked in Python, change a sensor's last axis. If the game has changed, mla-gym "
                "train --initialize-from carries the model's run over."
            )

    def _takes(self, actions: ActionSpec) -> bool:
        if self.branches is not None:
            return actions.discrete_branches == self.branches
        same_count = not self.gives_indices or actions.discrete_size == self.discrete_width
        return same_count and self.mask_size in (None, actions.mask_size)


def settle_branches(
    stated: Sequence[int], output: np.ndarray[Any, Any], indices: bool, mask_size: int | None
) -> tuple[int, ...] | None:
    """Work out the branch sizes from a model's constant, one row of its output and its mask."""
    stated = tuple(stated) if all(size > 0 for size in stated) else ()
    if indices:
        if len(stated) == len(output) and mask_size in (None, sum(stated)):
            return stated
        return (mask_size,) if len(output) == 1 and mask_size else None
    # The constant may be the sizes, their sum, or a row of ones. But each branch's probabilities
    # add up to 1, so their total counts the branches.
    count = float(np.exp(np.minimum(output, 50), dtype=float).sum())
    if abs(count - 1) < 1e-3:
        return (len(output),)
    return stated if sum(stated) == len(output) and 1 < len(stated) < len(output) else None
