"""Reading a model file, and naming what else users pick by mistake."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import (
    ExternalDataInfo,
    load_external_data_for_tensor,
    uses_external_data,
)

from mla_gym.errors import ModelError
from mla_gym.files.paths import impostor

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit
_PAST_THE_LIMIT = "is past the limit of 2 GiB for an ONNX model."
_BARRACUDA_VERSIONS = range(10, 32)


def read_model(path: str | os.PathLike[str]) -> tuple[onnx.ModelProto, str]:
    """Return a model with all its weights inside, and its SHA-256."""
    file = Path(path)
    data = _read_bytes(file)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise ModelError(
            f"'{file}' is not an ONNX model, or is cut short. Export or copy it again."
        )
    if outside := [tensor for tensor in _tensors(model.graph) if uses_external_data(tensor)]:
        _take_in(outside, file, MAX_MODEL_BYTES - len(data))
        data = model.SerializeToString()
    return model, hashlib.sha256(data).hexdigest()


def is_whole_model(path: Path) -> bool:
    """Tell whether a file is there, and can be read as a model."""
    try:
        read_model(path)
    except ModelError:
        return False
    return True


def _read_bytes(file: Path) -> bytes:
    """Return a file's content, unless its start shows that it is no ONNX model."""
    try:
        with file.open("rb") as stream:
            problem = _diagnose(file, stream.read(256))
        if not problem and file.stat().st_size > MAX_MODEL_BYTES:
            problem = _PAST_THE_LIMIT
        if not problem:
            return file.read_bytes()
    except OSError as error:
        raise ModelError(
            f"Cannot read the model '{file}': {error.strerror}. Give the path of an .onnx file."
        ) from None
    raise ModelError(f"'{file}' {problem}")


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (sparse.values for sparse in graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            yield from _tensors(attribute.g)


def _take_in(tensors: list[onnx.TensorProto], file: Path, room: int) -> None:
    """Read weights that lie in other files, which must be in the model's own folder."""
    try:
        places = list(map(ExternalDataInfo, tensors))
        sizes = {name: _size_beside(file, name) for name in {place.location for place in places}}
        if sum(place.length or sizes[place.location] for place in places) > room:
            raise ModelError(f"'{file}' with its weights {_PAST_THE_LIMIT}")
        for tensor in tensors:
            load_external_data_for_tensor(tensor, str(file.parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    except ModelError:
        raise
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"Cannot read the weights of '{file}'. Copy them again, as a plain file beside it. "
            f"{error}"
        ) from None


def _size_beside(file: Path, name: str) -> int:
    if PureWindowsPath(name).name != name:  # which knows the separators of every system
        raise ModelError(
            f"'{file}' keeps its weights in {name!r}, and only files in the model's own folder are "
            "read. Save it again as a single file."
        )
    weights = file.parent / name
    if not weights.is_file():
        raise ModelError(
            f"'{file}' keeps its weights in {name!r}, which is not in its folder. Copy that file "
            "there. mlagents-learn leaves it with the checkpoints, in the behavior's folder."
        )
    return weights.stat().st_size


def _diagnose(file: Path, start: bytes) -> str | None:
    if not start:
        return "is empty. Export or copy the model again."
    if start.startswith(b"PK\x03\x04"):
        return (
            "is a zip archive, such as a Stable-Baselines3 or PyTorch checkpoint. Use the .onnx "
            "file beside it, or make one with mla_gym.sb3.export_onnx."
        )
    if int.from_bytes(start[:8], "little") in _BARRACUDA_VERSIONS:
        return (
            "is a Barracuda .nn model, which only Unity can run. Use the .onnx file of the same "
            "training run, or resume the run with ML-Agents 0.22 or later, which writes one."
        )
    if problem := impostor(start):
        return problem
    if file.suffix.lower() == ".sentis":
        return (
            "is in Sentis's own format, which only Unity can run. Use the .onnx it was made from."
        )
    return None
