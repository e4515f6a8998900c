"""Moving trained weights into the networks for a changed game, so that they first play as before.

Each weight follows its input or its action to the new place. The weights from a new input are 0, so
it has no effect until learning gives it one.
"""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from mla_gym.steps import Array
from mla_gym.training.checkpoints.matching import Match, NoMatchError
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.critics import TeamCritic, ValueCritic
from mla_gym.training.models.encoders import DefaultEncoder, Encoder
from mla_gym.training.models.q_critic import QCritic
from mla_gym.training.models.sensor_encoders import ROW_FEATURES
from mla_gym.training.models.values import CategoricalValues, ChoiceValues, ScalarValues
from mla_gym.training.models.weights import as_part, part_of, weights_of

_NEW = -1
_NEW_LOG_STD = math.log(0.2)
_RARE_LOGIT = -2  # below the mean of its branch. Much lower, and it would never be tried
_SHARE_OF_OTHER_CHOICES = 0.05  # in a new branch
_PESSIMISM = 0.5  # how strongly a new choice's estimate leans to low returns
_OF_NO_SENSOR_OR_ACTION = ("entropy", "returns", "advantages")  # parts of a state


class _Axis(NamedTuple):
    """An axis of a tensor, as it was and as it is to be.

    Attributes:
        sources: For each present entry, the earlier one that it was, or `_NEW`.
        old_size: How many entries there were.
    """

    sources: Array
    old_size: int

    @property
    def is_new(self) -> Array:
        """Which of the present entries have no earlier one."""
        is_new: Array = self.sources == _NEW
        return is_new


def carried_over(
    state: Mapping[str, Array], networks: nn.ModuleDict, match: Match
) -> dict[str, Array]:
    """Return a learner's state for its networks in the changed game.

    It lacks any network that cannot be carried over, such as a reward signal's, which then starts
    afresh. If that is the actor, this raises `KeyError` or `ValueError`.
    """
    carried: dict[str, Array] = {}
    for name in _OF_NO_SENSOR_OR_ACTION:
        carried |= as_part(name, part_of(state, name))
    for name, network in networks.items():
        if isinstance(network, Actor | ValueCritic | TeamCritic | QCritic):
            with contextlib.suppress(*(() if name == "actor" else (KeyError, ValueError))):
                carried |= as_part(name, _Carrier(network, part_of(state, name), match).carry())
    return carried


class _Carrier:
    """Reshapes the earlier tensors of one network."""

    def __init__(
        self,
        network: Actor | ValueCritic | TeamCritic | QCritic,
        tensors: dict[str, Array],
        match: Match,
    ) -> None:
        self._network = network
        self._tensors = tensors
        self._fresh = weights_of(network)
        self._match = match
        self._actions = match.new.actions
        old = match.old.actions
        self._continuous = _grown(old.continuous_size, self._actions.continuous_size)
        sizes = itertools.zip_longest(
            old.discrete_branches, self._actions.discrete_branches, fillvalue=0
        )
        self._choices = _side_by_side([_grown(before, after) for before, after in sizes])

    def carry(self) -> dict[str, Array]:
        """Return the tensors in the network's present shapes."""
        network = self._network
        features = self._carry_encoder(network.encoder)
        heads = [name for name in self._tensors if name.startswith("heads.")]
        if isinstance(network, Actor):
            readers = ["hidden.0"] if network.hidden else ["head", "head.shared", "log_std"]
            self._carry_inputs([f"{layer}.weight" for layer in readers], features)
            self._carry_actions(network)
        elif isinstance(network, ValueCritic):
            weights = [name for name in heads if name.endswith(".weight")]
            self._carry_inputs(["hidden.0.weight"] if network.hidden else weights, features)
        elif isinstance(network, TeamCritic):
            memory = self._match.new.memory_size
            observed = [features, _grown(memory, memory)]
            self._take("observing.0.weight", 1, _side_by_side(observed))
            self._take(
                "acting.0.weight", 1, _side_by_side([*observed, self._continuous, self._choices])
            )
        else:
            self._take("hidden.0.weight", 1, _side_by_side([features, self._continuous]))
            for name in heads:
                self._carry_values(name, network.coding, shared_terms=1)
        return self._tensors

    # Observations.

    def _carry_encoder(self, encoder: Encoder) -> _Axis:
        """Reshape the encoder's tensors, and return the axis of its features."""
        match = self._match
        unchanged = _grown(encoder.size, encoder.size)
        if match.keeps_the_sensors:
            return unchanged
        if not isinstance(encoder, DefaultEncoder):
            raise NoMatchError(
                f"Only the default encoder can take other sensors, and this is "
                f"{match.new.network.encoder!r}. Undo that change, or train from the start."
            )
        vector = self._vector_axis(match.old.vectors, match.new.vectors)
        goal = self._vector_axis(match.old.goals, match.new.goals)
        self._carry_normalizer(vector)
        images = self._renumber("encoder.cnns", 3, match.new.network.hidden_units)
        buffers = self._renumber("encoder.attentions", 2, 2 * ROW_FEATURES)
        for number, position in enumerate(match.new.positions_of_rank(3)):
            if position in match.sources:
                self._carry_side_input(f"encoder.cnns.{number}.gate", goal)
        for number, position in enumerate(match.new.positions_of_rank(2)):
            if position in match.sources:
                old, new = match.frames(position)
                self._take(
                    f"encoder.attentions.{number}.embed.weight", 1, _grown(old.values, new.values)
                )
                self._carry_side_input(f"encoder.attentions.{number}.context", vector)

        # The first layer that reads the sensors' features is in the body, or else after it.
        features = _side_by_side([vector, images, buffers])
        self._carry_side_input("encoder.gate", goal)
        if encoder.body:
            self._take("encoder.body.0.weight", 1, features)
            return unchanged
        if encoder.gate and goal.old_size:
            self._take("encoder.gate.weight", 0, features)
            self._take("encoder.gate.bias", 0, features)
        if encoder.lstm:
            self._take("encoder.lstm.weight_ih_l0", 1, features)
            return unchanged
        return features

    def _vector_axis(self, old_positions: Sequence[int], new_positions: Sequence[int]) -> _Axis:
        """Return the axis of some vectors side by side. In a stack, the newest frames align."""
        match = self._match
        widths = [match.old.sensors[position].shape[0] for position in old_positions]
        starts = dict(zip(old_positions, np.cumsum([0, *widths]), strict=False))
        parts: list[Array] = [np.zeros(0, int)]
        for position in new_positions:
            sources = np.full(match.new.sensors[position].shape, _NEW)
            if (source := match.sources.get(position)) in starts:
                old, new = match.frames(position)
                earlier = starts[source] + np.arange(math.prod(old)).reshape(old)
                newest = np.s_[
                    -min(old.in_python, new.in_python) :, -min(old.in_unity, new.in_unity) :
                ]
                sources.reshape(new)[newest][..., : old.values] = earlier[newest]
            parts.append(sources)
        return _Axis(np.concatenate(parts), sum(widths))

    def _carry_normalizer(self, vector: _Axis) -> None:
        """A new value has no count yet, so its statistics come wholly from its first batch."""
        if not vector.sources.size:
            self._pop("encoder.normalizer")
        for name, fresh in part_of(self._fresh, "encoder.normalizer").items():
            name = f"encoder.normalizer.{name}"
            self._take(name, 0, vector)
            self._tensors[name][vector.is_new] = fresh[vector.is_new]

    def _renumber(self, modules: str, rank: int, width: int) -> _Axis:
        """Give each image or buffer its earlier module, and return the axis of their features."""
        match = self._match
        earlier = self._pop(modules)
        old_positions = match.old.positions_of_rank(rank)
        parts = [np.zeros(0, int)]
        for number, position in enumerate(match.new.positions_of_rank(rank)):
            if position in match.sources:
                old_number = old_positions.index(match.sources[position])
                module = part_of(earlier, str(old_number))
                parts.append(old_number * width + np.arange(width))
            else:
                module = part_of(self._fresh, f"{modules}.{number}")
                parts.append(np.full(width, _NEW))
            self._tensors |= as_part(f"{modules}.{number}", module)
        return _Axis(np.concatenate(parts), len(old_positions) * width)

    def _carry_side_input(self, layer: str, inputs: _Axis) -> None:
        """Reshape a layer that exists only if it has inputs, and has no effect while it is 0."""
        fresh = part_of(self._fresh, layer)
        if not inputs.sources.size:
            self._pop(layer)
        elif not inputs.old_size:
            self._tensors |= as_part(layer, {name: 0 * values for name, values in fresh.items()})
        elif fresh:
            self._take(f"{layer}.weight", 1, inputs)

    def _carry_inputs(self, weights: Sequence[str], features: _Axis) -> None:
        for name in self._tensors.keys() & weights:
            self._take(name, 1, features)

    # Actions.

    def _carry_actions(self, actor: Actor) -> None:
        """Make new continuous actions small, and new choices rare."""
        if isinstance(actor.head, ChoiceValues):
            self._tensors["head.weight"] = self._tensors["head.weight"].T
            for name in ("head.weight", "head.bias"):
                self._carry_values(name, actor.head.coding, shared_terms=0)
            self._tensors["head.weight"] = self._tensors["head.weight"].T
            return
        for name in self._fresh.keys() & {"log_std", "log_std.weight", "log_std.bias"}:
            self._take(name, 0, self._continuous)
            if name != "log_std.weight":
                self._tensors[name][self._continuous.is_new] = _NEW_LOG_STD
        outputs = _side_by_side([self._continuous, self._choices])
        weight = self._take("head.weight", 0, outputs)[self._actions.continuous_size :]
        bias = self._take("head.bias", 0, outputs)[self._actions.continuous_size :]
        for branch in self._actions.branch_slices:
            is_new = self._choices.is_new[branch]
            if is_new.all():  # in Unity's examples, choice 0 does nothing
                others = max(1, len(is_new) - 1)
                bias[branch][1:] = math.log(_SHARE_OF_OTHER_CHOICES / others)
            elif is_new.any():  # a logit below the mean of the others is never the highest
                weight[branch][is_new] = weight[branch][~is_new].mean(0)
                bias[branch][is_new] = (
                    bias[branch][~is_new].mean() + _RARE_LOGIT - math.log(is_new.sum())
                )

    def _carry_values(self, name: str, coding: ScalarValues, shared_terms: int) -> None:
        """Reshape a last axis with the outputs for each choice.

        A new choice seems like the first of its branch, but worse. A new branch changes nothing.
        """
        sources = self._choices.sources.copy()
        for branch in self._actions.branch_slices:
            sources[branch][self._choices.is_new[branch]] = sources[branch.start]
        copies = np.flatnonzero(self._choices.is_new & (sources != _NEW))
        terms = _side_by_side(
            [_grown(shared_terms, shared_terms), self._choices._replace(sources=sources)]
        )

        *leading, _ = self._tensors[name].shape
        self._tensors[name] = self._tensors[name].reshape(*leading, -1, coding.size)
        by_term = self._take(name, len(leading), terms)  # (..., terms, size of the coding)
        if name.endswith(".bias"):
            slope = coding.atoms.numpy(force=True) if isinstance(coding, CategoricalValues) else 1
            by_term[..., shared_terms + copies, :] -= _PESSIMISM * slope
        self._tensors[name] = by_term.reshape(*leading, -1)

    # Tensors.

    def _take(self, name: str, dimension: int, axis: _Axis) -> Array:
        """Give a tensor a new axis with zeros for the new entries, and return the tensor."""
        if axis.old_size or name in self._tensors:
            earlier = self._tensors[name]
            if earlier.shape[dimension] != axis.old_size:
                raise ValueError(f"{name} has the shape {earlier.shape}.")
            # `_NEW` is the index of the zeros that are added at the end.
            extended = np.insert(earlier, axis.old_size, 0, dimension)
            self._tensors[name] = extended.take(axis.sources, dimension)
        else:
            self._tensors[name] = np.zeros_like(self._fresh[name])
        return self._tensors[name]

    def _pop(self, module: str) -> dict[str, Array]:
        """Remove the tensors of a module, and return them."""
        own = part_of(self._tensors, module)
        for name in as_part(module, own):
            del self._tensors[name]
        return own


def _grown(old_size: int, size: int) -> _Axis:
    """Return an axis whose new entries come at its end."""
    return _Axis(np.append(np.arange(old_size), np.full(size - old_size, _NEW)), old_size)


def _side_by_side(axes: Sequence[_Axis]) -> _Axis:
    parts = [np.zeros(0, int)]
    start = 0
    for axis in axes:
        parts.append(np.where(axis.is_new, _NEW, start + axis.sources))
        start += axis.old_size
    return _Axis(np.concatenate(parts), start)
