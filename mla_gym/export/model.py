"""From an actor to a finished, checked file."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from mla_gym.errors import ExportError, Mention, OptionError, warn
from mla_gym.export.actor import Actor
from mla_gym.export.checks import check_form, check_operators, check_play
from mla_gym.export.interface import UnityInterface
from mla_gym.export.reshapes import settle_reshapes
from mla_gym.export.tensors import action_widths, constants
from mla_gym.export.tracing import TRACED_AGENTS, trace
from mla_gym.export.transposes import cancel_transposes
from mla_gym.files.paths import user_path
from mla_gym.files.writing import replacing
from mla_gym.policies.onnx import graph
from mla_gym.policies.onnx.contract import STACKS_KEY
from mla_gym.policies.onnx.layouts import PACKAGE_KEY, buffer_inputs, has_barracuda
from mla_gym.protocol.trainer_codec import parse_version
from mla_gym.version import __version__

_OPSET = 9  # the only one known to suit every engine, from Barracuda to Inference Engine


def build_model(actor: Actor, package: str | None, stochastic: bool) -> onnx.ModelProto:
    """Return a model that has passed Unity's rules, and has acted as the actor does.

    Args:
        actor: The policy.
        package: The ML-Agents package to aim at, or None if it is not known.
        stochastic: Whether the model samples, unless Deterministic Inference is on.
    """
    spec = actor.spec
    if not (spec.observation_specs and action_widths(spec.action_spec)):
        raise ExportError("A model needs sensors and actions, and this behavior lacks either.")
    if package is not None and not (isinstance(package, str) and parse_version(package)):
        raise OptionError(
            Mention.of("package"),
            f' must be a version of the ML-Agents package, such as "4.0.0"; got {package!r}.',
        )
    interface = UnityInterface(actor, has_barracuda(package), stochastic)
    with evaluating(interface) as device:
        actor.check_source(device)
        model = _trace(interface, device)
        cancel_transposes(model.graph)
        _complete(model, interface, package)
        check_operators(model, package)
        check_form(model)
        settle_reshapes(model, interface.inputs)
        check_play(model, interface, device)
    return model


def write_model(model: onnx.ModelProto, path: str | os.PathLike[str]) -> Path:
    """Store a model in place of any old file, and warn if it suits only some packages."""
    file = user_path(path)
    try:
        with replacing(file) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except OSError as error:
        raise ExportError(f"Cannot write the model '{file}': {error.strerror}.") from None
    warn_of_package(model, file)
    return file


def warn_of_package(model: onnx.ModelProto, file: Path) -> None:
    """Warn if a model's package is too old for it, or matters and is not known."""
    package = graph.metadata_of(model).get(PACKAGE_KEY)
    if package and parse_version(package) < (2,):
        warn(f"'{file.name}' needs ML-Agents 2.0 or later, and the game has {package}.")
    if not package and buffer_inputs(model.graph):
        warn(
            f"'{file.name}' reads its buffer sensor as ML-Agents 3.0 and later fill it. On 2.x it "
            "would load and act wrongly, so say which package the game has, as in ",
            Mention.of("package", "2.0.1"),
            ".",
        )


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[torch.device]:
    """Yield the module's device, and leave its modes and torch's generator as they were."""
    modes = {part: part.training for part in module.modules()}
    weights = next(module.parameters(), torch.zeros(0))
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            module.eval()
            yield weights.device
    finally:
        for part, was_training in modes.items():
            part.training = was_training


def _trace(interface: UnityInterface, device: torch.device) -> onnx.ModelProto:
    shapes = interface.inputs.items()
    examples = {name: torch.ones(TRACED_AGENTS, *shape, device=device) for name, shape in shapes}
    interface(*examples.values())  # the actor's own errors read better without the tracer's on top
    try:
        return trace(interface, examples, interface.outputs, _OPSET)
    except RuntimeError as error:
        operator = re.search(r"operator '?([\w:]+)", str(error))
        cause = f"It uses {operator[1]}." if operator else str(error).splitlines()[0]
        raise ExportError(
            f"The policy cannot be written in ONNX opset {_OPSET}, which every Unity engine reads. "
            f"{cause} Build it from simpler layers."
        ) from error


def _complete(model: onnx.ModelProto, interface: UnityInterface, package: str | None) -> None:
    """Add what tracing leaves out: unused inputs, the outputs' twins, constants and metadata."""
    target = model.graph
    actor = interface.actor
    del target.input[:]
    for name, shape in interface.inputs.items():
        target.input.append(_value(name, onnx.TensorProto.FLOAT, ["batch", *shape]))
    del target.output[:]
    for name, width in action_widths(actor.spec.action_spec).items():
        twin = f"deterministic_{name}"
        if name not in interface.outputs:
            target.node.append(helper.make_node("Identity", [twin], [name]))
        kind = onnx.TensorProto.INT64 if name == "discrete_actions" else onnx.TensorProto.FLOAT
        target.output.extend(_value(each, kind, ["batch", width]) for each in (name, twin))
    if actor.memory_size:
        memory = ["batch", 1, actor.memory_size]
        target.output.append(_value("recurrent_out", onnx.TensorProto.FLOAT, memory))
    for name, values in constants(actor.spec.action_spec, actor.memory_size).items():
        array = np.array(values, np.float32)
        target.initializer.append(numpy_helper.from_array(array, f"{name}_value"))
        target.node.append(helper.make_node("Identity", [f"{name}_value"], [name]))
        target.output.append(_value(name, onnx.TensorProto.FLOAT, list(array.shape)))

    model.producer_name = "mla_gym"
    model.producer_version = __version__
    metadata = {PACKAGE_KEY: package} if package else {}
    if any(size > 1 for _, size in actor.stacks):
        metadata[STACKS_KEY] = json.dumps(actor.stacks)
    helper.set_model_props(model, metadata)


def _value(name: str, kind: int, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
