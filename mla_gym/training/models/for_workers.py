"""From an actor to the model that workers act with.

On the few agents of one step, onnxruntime is several times as fast as torch, and a worker that
needs no torch starts in a fraction of the time and the memory. The model takes `sensor_N` and
`memories`. It gives `scores`, and `log_std` and `next_memories` if the actor has those.
"""

import functools
from collections.abc import Mapping

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from mla_gym.export.tracing import TRACED_AGENTS, WEIGHT_PREFIX, trace
from mla_gym.steps import Array
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.spec import Blueprint

_OPSET = 13
_PREFIX = f"{WEIGHT_PREFIX}actor."


def for_workers(blueprint: Blueprint, weights: Mapping[str, Array]) -> bytes:
    """Return an ONNX model of an actor with these weights."""
    model = onnx.ModelProto.FromString(_trace(blueprint))
    graph = model.graph
    for given in list(graph.input):
        if given.name.startswith(_PREFIX):
            values = weights[given.name.removeprefix(_PREFIX)]
            graph.initializer.append(numpy_helper.from_array(values, given.name))
            graph.input.remove(given)
    serialized: bytes = model.SerializeToString()
    return serialized


@functools.lru_cache(maxsize=16)
def _trace(blueprint: Blueprint) -> bytes:
    """Return a model in which the weights are inputs. So each update needs no new trace."""
    inputs = {
        f"sensor_{place}": torch.ones(TRACED_AGENTS, *sensor.shape)
        for place, sensor in enumerate(blueprint.sensors)
    }
    if blueprint.memory_size:
        inputs["memories"] = torch.ones(TRACED_AGENTS, blueprint.memory_size)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        acting = _Acting(Actor(blueprint))
        model = trace(acting, inputs, acting.outputs, _OPSET, with_weights=False)
    serialized: bytes = model.SerializeToString()
    return serialized


class _Acting(nn.Module):
    """An actor with tensors for its inputs and its outputs."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.outputs = ["scores"]
        if actor.log_std is not None:
            self.outputs.append("log_std")
        if actor.blueprint.memory_size:
            self.outputs.append("next_memories")

    def forward(self, *given: Tensor) -> list[Tensor]:
        count = len(self.actor.blueprint.sensors)
        memories = given[count] if self.actor.blueprint.memory_size else None
        outputs = self.actor(Inputs(given[:count], memories=memories))
        found = outputs.scores, outputs.log_std, outputs.memories
        return [each.clone() for each in found if each is not None]
