"""What `mlagents-learn` has left: a results folder, or one `.pt` file. Nothing there is changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, RootModel

from mla_gym.errors import UsageError, warn
from mla_gym.files.validation import read_json
from mla_gym.policies.snapshots import Ratings
from mla_gym.training.config.loading import load_config
from mla_gym.training.config.schema import Config

_NEWEST = "checkpoint.pt"


class OfficialScore(BaseModel):
    """A checkpoint's steps, and the mean reward of the episodes before it if any had ended."""

    steps: NonNegativeInt
    reward: float | None = None


class _Status(BaseModel):
    """An entry of `training_status.json`, which is for a parameter or for a behavior."""

    lesson_num: NonNegativeInt | None = None
    elo: FiniteFloat | None = None
    checkpoints: list[OfficialScore] = []


@dataclass(frozen=True)
class OfficialRun:
    """A run of the official trainer.

    Attributes:
        folder: Its results folder. For a file that lies in none, that is just a folder above it.
        file: The one checkpoint that the user has named, if any.
    """

    folder: Path
    file: Path | None = None

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Return the run at a path: a results folder, a behavior's folder, or a `.pt` file."""
        if (path / "run.json").is_file():
            return None
        if (path / _NEWEST).is_file():
            path /= _NEWEST
        if path.suffix.lower() == ".pt" and not path.is_dir():
            return cls(path.parent.parent, path)
        is_results_folder = (path / "run_logs").is_dir() or any(path.glob(f"*/{_NEWEST}"))
        return cls(path) if is_results_folder else None

    def checkpoint_of(self, behavior: str, file_name: str | None = None) -> Path | None:
        """Return the file that a behavior starts from, or None with a warning.

        Args:
            behavior: Its name. If the run has trained just one behavior, any name will do.
            file_name: That of a checkpoint other than the newest.
        """
        trained = {file.parent.name: file.parent for file in self.folder.glob(f"*/{_NEWEST}")}
        # A file of one behavior in a results folder leaves the other behaviors their own.
        is_of_another = self.file and self.file.parent.name in trained.keys() - {behavior}
        if self.file and not (is_of_another and behavior in trained):
            return self.file
        if not trained:
            raise UsageError(
                f"'{self.folder}' holds no {_NEWEST}. Its trainer was stopped too early, or ran on "
                "TensorFlow. If it has an .onnx model, give that instead."
            )
        if behavior not in trained and len(trained) > 1:
            warn(f"'{self.folder}' has not trained {behavior!r}, which starts afresh.")
            return None
        return trained.get(behavior, next(iter(trained.values()))) / (file_name or _NEWEST)

    def models(self) -> dict[str, Path]:
        """Return the model for Unity of each behavior that has one."""
        files = [self.file] if self.file else self.folder.glob(f"*/{_NEWEST}")
        models = {file.parent.name: model_beside(file) for file in files}
        return {name: model for name, model in models.items() if model.is_file()}

    def config(self) -> Config | None:
        """Return its settings, which the official trainer writes only when it exits."""
        file = self.folder / "configuration.yaml"
        is_its_own = file.is_file() and (self.folder / "run_logs").is_dir()
        return load_config(file) if is_its_own else None

    def lessons(self) -> dict[str, int]:
        """Return the lesson that each parameter has reached."""
        status = self._status().items()
        return {name: entry.lesson_num for name, entry in status if entry.lesson_num is not None}

    def ratings(self) -> dict[str, Ratings]:
        """Return the rating of each behavior that has played itself. No snapshot is stored."""
        status = self._status().items()
        return {name: Ratings(elo=entry.elo) for name, entry in status if entry.elo is not None}

    def checkpoints(self) -> dict[str, list[OfficialScore]]:
        """Return those of each behavior. A trainer that was killed has not listed any."""
        listed = {name: entry.checkpoints for name, entry in self._status().items()}
        trained = sorted(file.parent.name for file in self.folder.glob(f"*/{_NEWEST}"))
        return {name: [] for name in trained} | {name: own for name, own in listed.items() if own}

    def mean_return_of(self, file: Path) -> float | None:
        """Return the mean reward at a behavior's newest checkpoint, unless it played itself."""
        status = self._status().get(file.parent.name, _Status())
        is_known = file.name == _NEWEST and status.checkpoints and status.elo is None
        return status.checkpoints[-1].reward if is_known else None

    def _status(self) -> dict[str, _Status]:
        file = self.folder / "run_logs/training_status.json"
        return read_json(RootModel[dict[str, _Status]], file).root if file.is_file() else {}


def model_beside(checkpoint: Path) -> Path:
    """Return where the `.onnx` file with the weights of a checkpoint would be."""
    if checkpoint.name != _NEWEST:
        return checkpoint.with_suffix(".onnx")
    numbered = checkpoint.parent.glob("*-*.onnx")
    steps = {int(n): file for file in numbered if (n := file.stem.rpartition("-")[2]).isdecimal()}
    return steps[max(steps)] if steps else Path(f"{checkpoint.parent}.onnx")
