"""Removes transposes that undo each other.

Unity gives images channel-first, envs have them channel-last, and a CNN turns them back. Barracuda
takes such a pair for a model that was made channel-last, and warns of it.
"""

from typing import NamedTuple

import onnx
from onnx import helper

from mla_gym.policies.onnx import graph

_ELEMENTWISE = ("Add", "Cast", "Clip", "Div", "Identity", "Mul", "Sub")


class _Deferred(NamedTuple):
    """A tensor that has not been computed: it is `source` with its axes in this `order`."""

    source: str
    order: tuple[int, ...]


def cancel_transposes(target: onnx.GraphProto) -> None:
    """Put each transpose off for as long as its users allow, and join those that meet."""
    deferred: dict[str, _Deferred] = {}
    computed: set[str] = set()
    nodes: list[onnx.NodeProto] = []

    def compute(name: str) -> str:
        if name not in deferred:
            return name
        source, order = deferred[name]
        if order == tuple(sorted(order)):
            return source
        if name not in computed:
            computed.add(name)
            nodes.append(helper.make_node("Transpose", [source], [name], perm=order))
        return name

    outputs = {value.name for value in target.output}
    for original in target.node:
        node = onnx.NodeProto.FromString(original.SerializeToString())
        may_defer = not outputs.intersection(node.output)
        if may_defer and node.op_type == "Transpose":
            order = tuple(helper.get_node_attr_value(node, "perm"))
            source, before = deferred.get(node.input[0], (node.input[0], sorted(order)))
            deferred[node.output[0]] = _Deferred(source, tuple(before[axis] for axis in order))
            continue
        if may_defer and (shared := _shared_order(node, deferred, target)):
            node.input[:] = [
                deferred[name].source if name in deferred else name for name in node.input
            ]
            _move_axes(node, shared)
            deferred[node.output[0]] = _Deferred(f"{node.output[0]}_untransposed", shared)
            node.output[0] = deferred[node.output[0]].source
        else:
            node.input[:] = [compute(name) for name in node.input]
        nodes.append(node)
    del target.node[:]
    target.node.extend(nodes)


def _shared_order(
    node: onnx.NodeProto, deferred: dict[str, _Deferred], target: onnx.GraphProto
) -> tuple[int, ...] | None:
    """Return the order that all of a node's inputs wait for, if the node can run before it."""
    orders = {deferred[name].order for name in node.input if name in deferred}
    if node.op_type not in (*_ELEMENTWISE, "Concat", "Slice") or len(orders) != 1:
        return None
    for name in set(node.input) - deferred.keys():
        value = graph.constant(target, name)
        if node.op_type == "Concat" or value is None or value.size != 1:
            return None
    return orders.pop()


def _move_axes(node: onnx.NodeProto, order: tuple[int, ...]) -> None:
    for attribute in node.attribute:
        if attribute.name == "axis":
            attribute.i = order[attribute.i]
        elif attribute.name == "axes":
            attribute.ints[:] = [order[axis] for axis in attribute.ints]
