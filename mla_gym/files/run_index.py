"""The part of a run folder's `run.json` that playing needs: its format, and where its models are.

The trainer reads and writes the whole file, in `training/storage/run_file.py`.
"""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from mla_gym.errors import UsageError
from mla_gym.files.validation import Model, read_json

FORMAT = 4


class ModelEntry(BaseModel):
    """A behavior that a run has trained.

    Attributes:
        model: The name of its model for Unity, in the run folder itself.
    """

    model: Annotated[str, Field(pattern=r"^[^/\\:]+\.onnx$")]


class RunIndex(BaseModel):
    """The behaviors of a run, by their names without a team. Format 1 lists none."""

    behaviors: dict[str, ModelEntry] = {}


class _Header(BaseModel):
    format: int


def read_run_as(kind: type[Model], folder: Path) -> Model:
    """Read as much of a folder's `run.json` as `kind` describes. A newer format is refused."""
    file = folder / "run.json"
    if not file.is_file():
        raise UsageError(f"'{folder}' is not a run folder: it has no run.json.")
    if (found := read_json(_Header, file).format) not in range(1, FORMAT + 1):
        raise UsageError(f"'{file}' has format {found}. Upgrade mla_gym to read it.")
    return read_json(kind, file)
