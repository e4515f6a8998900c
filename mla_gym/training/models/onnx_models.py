"""From an actor to ONNX: a model for Unity, and the model that workers act with.

On the few agents of one step, onnxruntime is several times as fast as torch. A worker that needs no
torch also starts in a fraction of the time and the memory.
"""

import functools
from collections.abc import Mapping

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from mla_gym.export import actor as exportable
from mla_gym.export.model import build_model
from mla_gym.export.stacks import stacked_in_unity
from mla_gym.export.tracing import TRACED_AGENTS, WEIGHT_PREFIX, trace
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Array
from mla_gym.training.config.network import ENCODERS
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.spec import ModelSpec

_WORKERS_OPSET = 13
_ACTORS_PREFIX = f"{WEIGHT_PREFIX}actor."


def for_unity(actor: Actor, package: str | None, samples: bool | None = None) -> onnx.ModelProto:
    """Export an actor, for an ML-Agents package if that is known.

    Args:
        actor: The network.
        package: The game's ML-Agents package.
        samples: Whether the model samples, unless Unity's Deterministic Inference is on. Left out,
            it does if the actor did in training. A distribution that is not stochastic never does.
    """
    if samples is None or not actor.model_spec.distribution.is_stochastic:
        samples = actor.model_spec.samples
    return build_model(_UnityActor(actor, samples), package, samples)


def sensors_in_unity(model_spec: ModelSpec) -> tuple[list[tuple[int, int]], BehaviorSpec]:
    """Return what `stacked_in_unity` does, which raises if Unity cannot make the stacks."""
    sizes = dict(zip(model_spec.shown, model_spec.stack_sizes, strict=True))
    return stacked_in_unity(model_spec.behavior, sizes)


def for_workers(model_spec: ModelSpec, weights: Mapping[str, Array]) -> bytes:
    """Return a model of an actor with these weights.

    It takes `sensor_N` and `memories`. It gives `head`, and then `log_std` and `next_memories` if
    the actor has those.
    """
    encoder = ENCODERS[model_spec.network.encoder]
    model = onnx.ModelProto.FromString(_without_weights(model_spec, encoder))
    graph = model.graph
    for given in list(graph.input):
        if given.name.startswith(_ACTORS_PREFIX):
            values = weights[given.name.removeprefix(_ACTORS_PREFIX)]
            graph.initializer.append(numpy_helper.from_array(values, given.name))
            graph.input.remove(given)
    serialized: bytes = model.SerializeToString()
    return serialized


@functools.lru_cache(maxsize=16)
def _without_weights(model_spec: ModelSpec, encoder: object) -> bytes:
    """Return a model in which the weights are inputs, so that an update needs no new trace.

    The `encoder` is only part of the cache's key. A plugin may give its name to another class.
    """
    inputs = {
        f"sensor_{place}": torch.ones(TRACED_AGENTS, *sensor.shape)
        for place, sensor in enumerate(model_spec.sensors)
    }
    if model_spec.memory_size:
        inputs["memories"] = torch.ones(TRACED_AGENTS, model_spec.memory_size)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        actor = _WorkersActor(Actor(model_spec))
        model = trace(actor, inputs, actor.outputs, _WORKERS_OPSET, with_weights=False)
    serialized: bytes = model.SerializeToString()
    return serialized


class _UnityActor(exportable.Actor):
    """An actor that takes all of Unity's sensors, and gives actions as the game gets them."""

    def __init__(self, actor: Actor, samples: bool) -> None:
        model_spec = actor.model_spec
        sources, spec = sensors_in_unity(model_spec)
        super().__init__(spec, model_spec.memory_size)
        self.stacks = sources
        self.actor = actor
        self._samples = samples
        positions = [position for position, _ in sources]
        self._shown = [positions.index(position) for position in model_spec.shown]

    def forward(self, sensors: list[Tensor], masks: Tensor, memory: Tensor) -> exportable.Choice:
        outputs = self.actor(Inputs([sensors[place] for place in self._shown], memories=memory))
        choice = self.actor.model_spec.distribution.exported(
            self.spec.action_spec, outputs.head, outputs.log_std, self._samples
        )
        return choice._replace(memory=outputs.memories)


class _WorkersActor(nn.Module):
    """An actor with plain tensors for its inputs and its outputs."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.outputs = ["head"]
        if actor.log_std is not None:
            self.outputs.append("log_std")
        if actor.model_spec.memory_size:
            self.outputs.append("next_memories")

    def forward(self, *given: Tensor) -> list[Tensor]:
        count = len(self.actor.model_spec.sensors)
        memories = given[count] if self.actor.model_spec.memory_size else None
        outputs = self.actor(Inputs(given[:count], memories=memories))
        wanted = outputs.head, outputs.log_std, outputs.memories
        return [output.clone() for output in wanted if output is not None]
