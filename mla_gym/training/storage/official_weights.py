"""From a `.pt` checkpoint of `mlagents-learn` to a learner's state."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mla_gym.errors import UsageError
from mla_gym.specs import ActionSpec
from mla_gym.steps import Array
from mla_gym.training.networks.blueprint import Blueprint
from mla_gym.training.networks.weights import as_part, part_of
from mla_gym.training.storage.arrays import DamagedFileError

Tensors = Mapping[str, Array]

_LAYERS = "network_body._body_endoder.seq_layers"  # as it is spelt there
_SENSORS = "network_body.processors"
_CONTINUOUS = "action_model._continuous_distribution"
_BRANCHES = "action_model._discrete_distribution.branches"
_VALUE_HEAD = "value_heads.value_heads.extrinsic"
_DRAWS_PER_ACTION = 3  # under PPO and POCA, the game gets a third of each draw
_CNNS = {16: "simple", 32: "nature_cnn", 35: "match3"}  # by their first layers' channels
# What our networks do in another way, by a part of its tensors' names.
_WITHOUT_COUNTERPART = {
    ".rsa.": "attention over a buffer sensor",
    ".hypernet.": "a hypernetwork for its goal",
    ".sequential.": "the visual encoder resnet",
}


class NoCounterpartError(UsageError):
    """A checkpoint's network is of a kind that ours cannot equal."""


class OfficialCheckpoint:
    """The tensors in a `.pt` file. `weights_only` builds nothing but tensors and containers.

    Attributes:
        steps: Those that its behavior had made.
        trainer_type: The algorithm that trained it.
    """

    def __init__(self, file: Path) -> None:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            self._policy = _arrays_of(saved["Policy"])
            self._critic = _arrays_of(saved.get("Optimizer:critic", {}))
            self._twins = _arrays_of(saved.get("Optimizer:q_network", {}))
            self.steps = int(saved["global_step"]["_GlobalSteps__global_step"])
        except Exception as error:  # what a damaged zip or pickle raises has no bounds
            cause = "It is no checkpoint of mlagents-learn, or is cut short."
            raise DamagedFileError.of(file, getattr(error, "strerror", None) or cause) from None
        self.trainer_type = "sac" if self._twins else "poca" if "Optimizer:adam" in saved else "ppo"
        for mark, what in _WITHOUT_COUNTERPART.items():
            if any(mark in name for name in self._policy):
                raise NoCounterpartError(f"Its network has {what}, which mla_gym builds otherwise.")
        if f"{_LAYERS}.0.bias" not in self._policy:
            raise NoCounterpartError("Its network has the layout of an early release.")

    def network_settings(self) -> dict[str, Any]:
        """Return those that its actor's tensors show, as a trainer file has them."""
        policy = self._policy
        memory = policy.get("network_body.lstm.lstm.weight_hh_l0")
        settings = {
            "hidden_units": len(policy[f"{_LAYERS}.0.bias"]),
            "num_layers": len(part_of(policy, _LAYERS)) // 2,
            "normalize": any(".normalizer." in name for name in policy),
            "memory": None if memory is None else {"memory_size": 2 * memory.shape[1]},
            "goal_conditioning_type": "none",
        }
        for name, values in policy.items():
            if name.endswith(".dense.0.bias"):
                settings.setdefault("vis_encode_type", "fully_connected")
            elif name.endswith(".conv_layers.0.bias"):
                settings["vis_encode_type"] = _CNNS.get(len(values), "simple")
        return settings

    def state_for(self, blueprint: Blueprint) -> dict[str, Array]:
        """Return the actor, and the critic if ours is of its kind, or raise `ValueError`."""
        actor = _encoder(self._policy, blueprint) | self._action_head(blueprint)
        networks = {"actor": actor}
        if self.trainer_type == blueprint.algorithm == "ppo":
            head = as_part("heads.extrinsic", part_of(self._critic, _VALUE_HEAD))
            networks["critic"] = _encoder(self._critic, blueprint) | head
        elif self._twins and not (blueprint.memory_size or blueprint.positions_of_rank(3)):
            networks["critic"] = networks["target"] = self._twin_critics(actor, blueprint.actions)
        state = {"has_ppos_layers": np.array(True)}
        for name, tensors in networks.items():
            state |= as_part(name, tensors)
        return state

    def _action_head(self, blueprint: Blueprint) -> dict[str, Array]:
        means = part_of(self._policy, f"{_CONTINUOUS}.mu")
        count = len(part_of(self._policy, _BRANCHES)) // 2
        branches = [part_of(self._policy, f"{_BRANCHES}.{place}") for place in range(count)]
        actions = ActionSpec(
            len(means.get("bias", ())), tuple(len(each["bias"]) for each in branches)
        )
        if actions != blueprint.actions:
            raise ValueError(f"It has {actions}, and the scene has {blueprint.actions}.")
        log_std = as_part("log_std", part_of(self._policy, f"{_CONTINUOUS}.log_sigma"))
        if means and self.trainer_type != "sac":
            means = {name: values / _DRAWS_PER_ACTION for name, values in means.items()}
            (log_sigma,) = self._policy[f"{_CONTINUOUS}.log_sigma"]
            log_std = {"log_std": log_sigma - math.log(_DRAWS_PER_ACTION)}
        layers = [means, *branches] if means else branches
        head = {name: np.concatenate([each[name] for each in layers]) for name in layers[0]}
        return as_part("head", head) | log_std

    def _twin_critics(self, actor: Tensors, actions: ActionSpec) -> dict[str, Array]:
        """Their Q is the mean of an output for each branch's choice, and ours a sum of such."""
        critic = as_part("encoder.normalizer", part_of(actor, "encoder.normalizer"))
        for twin in range(2):
            theirs = part_of(self._twins, f"q{twin + 1}_network")
            critic |= as_part(f"twins.{twin}", part_of(theirs, _LAYERS))
            for name, values in part_of(theirs, _VALUE_HEAD).items():
                if actions.discrete_size:
                    values = np.insert(values / actions.discrete_size, 0, 0, axis=0)
                critic[f"twins.{twin}.heads.extrinsic.{name}"] = values
        return critic


def _encoder(theirs: Tensors, blueprint: Blueprint) -> dict[str, Array]:
    """Return the tensors of an `Encoder`, from those of a network body."""
    encoder = as_part("body", part_of(theirs, _LAYERS))
    encoder["body.0.weight"] = _with_vectors_first(encoder["body.0.weight"], blueprint)
    encoder |= as_part("lstm", part_of(theirs, "network_body.lstm.lstm"))
    for number, position in enumerate(blueprint.positions_of_rank(3)):
        encoder |= as_part(f"cnns.{number}.layers", _cnn(part_of(theirs, f"{_SENSORS}.{position}")))
    if blueprint.network.normalize:
        sensors = [part_of(theirs, f"{_SENSORS}.{at}.normalizer") for at in blueprint.vectors]
        encoder |= as_part("normalizer", _normalizer(sensors))
    return as_part("encoder", encoder)


def _with_vectors_first(weight: Array, blueprint: Blueprint) -> Array:
    """Reorder a layer's inputs, which they have in the order of the sensors."""
    units = blueprint.network.hidden_units
    widths = [each.shape[0] if len(each.shape) == 1 else units for each in blueprint.sensors]
    if sum(widths) != weight.shape[1] or blueprint.positions_of_rank(2):
        shapes = [each.shape for each in blueprint.sensors]
        raise ValueError(f"It was trained on other sensors than the scene's {shapes}.")
    columns = np.split(weight, np.cumsum(widths), axis=1)
    return np.hstack([columns[at] for at in (*blueprint.vectors, *blueprint.positions_of_rank(3))])


def _cnn(theirs: Tensors) -> dict[str, Array]:
    """Our layers are in one row: each convolution with its activation, a flattening, the dense."""
    convolutions = part_of(theirs, "conv_layers")
    return convolutions | as_part(str(len(convolutions) + 1), part_of(theirs, "dense.0"))


def _normalizer(sensors: list[dict[str, Array]]) -> dict[str, Array]:
    """Join the statistics of all vectors. What they call the variance is a sum of squares."""
    count = sensors[0]["normalization_steps"]
    variance = np.concatenate([each["running_variance"] for each in sensors]) / np.float32(count)
    return {
        "count": count,
        "running_mean": np.concatenate([each["running_mean"] for each in sensors]),
        "running_variance": variance,
        "running_spread": np.sqrt(variance),
    }


def _arrays_of(tensors: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    return {name: each.numpy(force=True) for name, each in tensors.items()}
