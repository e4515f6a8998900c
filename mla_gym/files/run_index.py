"""The part of a run folder's `run.json` that playing needs: its format, and where its models are.

The trainer reads and writes the whole file, as `training/config/run_file.py` describes it.
"""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt

from mla_gym.errors import UsageError
from mla_gym.files.paths import numbered_files
from mla_gym.files.validation import Model, read_json, read_side_file

FORMAT = 4


class ModelEntry(BaseModel):
    """A behavior that a run has trained.

    Attributes:
        model: The name of its model for Unity, in the run folder itself.
        folder: Where its other files are, within the run folder.
        delivered_steps: Those of the checkpoint that this model is from. Format 3 does not tell.
    """

    model: Annotated[str, Field(pattern=r"^[^/\\:]+\.onnx$")]
    folder: Annotated[str, Field(pattern=r"^(behaviors/[^/\\:]*[^/\\:. ])?$")]
    delivered_steps: NonNegativeInt | None = None


class RunIndex(BaseModel):
    """The behaviors of a run, by their names without a team. Format 1 lists none."""

    behaviors: dict[str, ModelEntry] = {}


class _ManifestIndex(BaseModel):
    steps: dict[str, NonNegativeInt]


def newest_models(folder: Path) -> dict[str, Path]:
    """Return where each behavior's newest model is.

    That is at the top of the run folder, unless a kill or a program that held that file open has
    kept the newest checkpoint from being delivered.
    """
    entries = read_run_as(RunIndex, folder).behaviors
    models = {name: folder / entry.model for name, entry in entries.items()}
    for number in numbered_files(folder / "checkpoints", ".json")[-1:]:
        manifest = read_side_file(_ManifestIndex, folder / f"checkpoints/{number}.json")
        for name, entry in entries.items():
            steps = manifest.steps.get(name) if manifest else None
            own = folder / entry.folder / f"checkpoints/{steps}.onnx"
            if entry.delivered_steps not in (None, steps) and own.is_file():
                models[name] = own
    return models


class _Header(BaseModel):
    format: int


def format_of(folder: Path) -> int:
    """Return the format of a run folder. One that is newer than this release's is refused."""
    file = folder / "run.json"
    if not file.is_file():
        raise UsageError(f"'{folder}' is not a run folder: it has no run.json.")
    if (found := read_json(_Header, file).format) not in range(1, FORMAT + 1):
        raise UsageError(f"'{file}' has format {found}. Upgrade mla_gym to read it.")
    return found


def read_run_as(kind: type[Model], folder: Path) -> Model:
    """Read as much of a folder's `run.json` as `kind` describes."""
    format_of(folder)
    return read_json(kind, folder / "run.json")
