"""Repairs to a model's graph, and the rewrite that puts its sampling under our control."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mla_gym.steps import Array

_SAMPLERS = (
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
_NEWEST_IR = 10  # what our oldest onnxruntime reads; later versions only add data types


@dataclass(frozen=True)
class Noise:
    """An input that stands in for a sampling node.

    Attributes:
        name: The input's name.
        kind: "normal", "uniform", or "gumbel", whose sum with logits has a sample as its arg-max.
        shape: Its shape at batch size 1.
        centre: The value that gives the most likely action.
        spread: The standard deviation, or the width of the range.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    centre: float = 0
    spread: float = 1

    def draw(self, rng: np.random.Generator | None, count: int) -> Array:
        """Return noise for `count` agents, or without a generator no noise at all."""
        shape = (count * self.shape[0], *self.shape[1:])
        if rng is None:
            return np.full(shape, self.centre, np.float32)
        if self.kind == "gumbel":
            return -np.log(rng.standard_exponential(shape), dtype=np.float32)
        if self.kind == "normal":
            return self.centre + self.spread * rng.standard_normal(shape, np.float32)
        return self.centre + self.spread * (rng.random(shape, np.float32) - 0.5)


def plain(name: str) -> str:
    """Return a tensor's name without the ":0" that TensorFlow appends."""
    return name.removesuffix(":0")


def inputs_of(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """Return the real inputs by plain name. Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return {plain(value.name): value for value in graph.input if value.name not in weights}


def outputs_of(graph: onnx.GraphProto) -> dict[str, str]:
    """Map the plain names of the outputs to their real ones, leaving out any that nothing makes."""
    made = {name for node in graph.node for name in node.output}
    made |= {tensor.name for tensor in graph.initializer}
    return {plain(value.name): value.name for value in graph.output if value.name in made}


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    """Return the texts that an exporter stored beside the graph."""
    return {entry.key: entry.value for entry in model.metadata_props}


def shape_of(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    """Return a declared shape, with None for each size that is left open."""
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in dims)


def constant(graph: onnx.GraphProto, name: str) -> Array | None:
    """Return a constant's values, flat, whether it is a weight, a node or an alias of either."""
    weights = {plain(tensor.name): tensor for tensor in graph.initializer}
    nodes = {plain(node.output[0]): node for node in graph.node if node.output}
    while name not in weights and (node := nodes.pop(name, None)):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            weights[name] = node.attribute[0].t
        elif node.op_type in ("Identity", "Cast") and node.input:
            name = plain(node.input[0])
    return numpy_helper.to_array(weights[name]).ravel() if name in weights else None


def trimmed(model: onnx.ModelProto, outputs: Collection[str]) -> onnx.ModelProto:
    """Return a copy that computes only `outputs`, free of declared sizes, which are often false."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = min(copy.ir_version, _NEWEST_IR)
    graph, needed, kept = copy.graph, set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed |= _consumed(node)
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(reversed(kept))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for value in inputs_of(graph).values():
        for batch in value.type.tensor_type.shape.dim[:1]:
            batch.dim_param = "batch"
    return copy


def _consumed(node: onnx.NodeProto) -> set[str]:
    inner = [child for attribute in node.attribute for child in attribute.g.node]
    return set(node.input).union(*map(_consumed, inner))


def noise_shaped_tensors(graph: onnx.GraphProto) -> list[str]:
    """Return, for each sampling node, the tensor whose shape its noise must have."""
    return [_noise_shaped(node) for node in graph.node if node.op_type in _SAMPLERS]


def _noise_shaped(node: onnx.NodeProto) -> str:
    return str(node.input[0] if node.op_type == "Multinomial" else node.output[0])


def take_noise_as_input(
    graph: onnx.GraphProto, shapes: Mapping[str, tuple[int, ...]]
) -> list[Noise]:
    """Replace each sampling node by arithmetic on a new input, and return those inputs.

    One session then serves every seed, and the deterministic policies too.
    """
    noises: list[Noise] = []
    nodes = []
    for node in graph.node:
        if node.op_type not in _SAMPLERS:
            nodes.append(node)
            continue
        name, shape = f"mla_gym_noise_{len(noises)}", shapes[_noise_shaped(node)] or (1,)
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Multinomial":
            noises.append(Noise(name, "gumbel", shape))
            index_type = given.get("dtype", onnx.TensorProto.INT32)
            nodes += [
                helper.make_node("Add", [node.input[0], name], [f"{name}_sum"]),
                helper.make_node("ArgMax", [f"{name}_sum"], [f"{name}_best"], axis=1, keepdims=1),
                helper.make_node("Cast", [f"{name}_best"], node.output, to=index_type),
            ]
            continue
        if "Normal" in node.op_type:
            noises.append(Noise(name, "normal", shape, given.get("mean", 0), given.get("scale", 1)))
        else:
            low, high = given.get("low", 0), given.get("high", 1)
            noises.append(Noise(name, "uniform", shape, (low + high) / 2, high - low))
        nodes.append(helper.make_node("Identity", [name], node.output))
    del graph.node[:]
    graph.node.extend(nodes)
    for noise in noises:
        declared = [None, *noise.shape[1:]]
        graph.input.append(
            helper.make_tensor_value_info(noise.name, onnx.TensorProto.FLOAT, declared)
        )
    return noises
