"""Reading a model file, and naming what else users pick by mistake."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from mla_gym.errors import ModelError
from mla_gym.files import impostor

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit
_BARRACUDA_VERSIONS = range(10, 32)


def read_model_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return a file's content, unless its start shows that it is no ONNX model."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            problem = _diagnose(file, stream.read(256))
        if not problem and file.stat().st_size > MAX_MODEL_BYTES:
            problem = "is past the limit of 2 GiB for an ONNX model."
        if not problem:
            return file.read_bytes()
    except OSError as error:
        raise ModelError(
            f"Cannot read the model '{file}': {error.strerror}. Give the path of an .onnx file."
        ) from None
    raise ModelError(f"'{file}' {problem}")


def parse_model(data: bytes, name: str) -> onnx.ModelProto:
    """Parse a model whose weights are all inside the file, as Unity needs them."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise ModelError(
            f"'{name}' is not an ONNX model, or is cut short. Export or copy it again."
        )
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise ModelError(f"'{name}' keeps its weights in another file. Export it as a single file.")
    result: onnx.ModelProto = model
    return result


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
