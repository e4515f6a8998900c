"""Noticing that a user has edited an encoder since a checkpoint was written.

A checkpoint holds the weights of a plugin's encoder, and not its code. With another activation, the
same weights would load, and would give a model that plays badly. So a checkpoint also holds a
*probe*: the features that the encoder gave for a few fixed observations.
"""

from collections.abc import Mapping

import numpy as np
import torch

from mla_gym.errors import UsageError
from mla_gym.export.model import evaluating
from mla_gym.steps import Array
from mla_gym.training.config.network import ENCODERS
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.encoders import made_up_inputs
from mla_gym.training.models.spec import ModelSpec
from mla_gym.training.models.weights import load_weights, part_of

_PROBE = "probe.features"
_TOLERANCE = 2e-3  # for the rounding of another machine


def probe_of(model_spec: ModelSpec, state: Mapping[str, Array]) -> dict[str, Array]:
    """Return what to add to a learner's state. A built-in encoder needs nothing."""
    if model_spec.network.encoder not in ENCODERS.of_plugins:
        return {}
    return {_PROBE: _features_of(model_spec, state)}


def check_probe(model_spec: ModelSpec, state: Mapping[str, Array]) -> None:
    """Refuse an encoder that does not do with a state's weights what it did in training."""
    if _PROBE not in state:
        return
    try:
        features = _features_of(model_spec, state)
    except RuntimeError:
        difference = "Its weights have other names or shapes"
    else:
        if np.allclose(features, state[_PROBE], _TOLERANCE, _TOLERANCE, equal_nan=True):
            return
        difference = "The same weights give other features"
    raise UsageError(
        f"The encoder {model_spec.network.encoder!r} has changed since this run was trained. "
        f"{difference}. Give the plugin as it was then, or start a new run."
    )


def _features_of(model_spec: ModelSpec, state: Mapping[str, Array]) -> Array:
    """Run a new actor with a state's weights on the CPU, whatever the device of the learner."""
    with torch.random.fork_rng(devices=[]):
        actor = Actor(model_spec)
    load_weights(actor, part_of(state, "actor"))
    with evaluating(actor):
        features: Array = actor(made_up_inputs(model_spec)).features.numpy()
    return features
