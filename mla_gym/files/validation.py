"""pydantic's findings in a user's file, as lines of a message."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from mla_gym.errors import UsageError, warn

Model = TypeVar("Model", bound=BaseModel)


class DamagedFileError(UsageError):
    """A file of a checkpoint is missing, or cannot be read."""

    @classmethod
    def of(cls, file: Path, cause: object) -> "DamagedFileError":
        """Name the file, and what is wrong with it."""
        return cls(f"'{file}' is damaged: {str(cause)[:300]}")


def problems_of(error: ValidationError) -> str:
    """Return a line for each wrong value, which begins with its path."""
    lines = []
    for problem in error.errors():
        path = ".".join(map(str, problem["loc"])) or "the top level"
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            text = "Input should be a section, with its settings indented below it"
        if isinstance(problem["input"], str | int | float):
            text = f"{text.removesuffix('.')}; got {problem['input']!r:.80}."
        lines.append(f"\n  - {path}: {text}")
    return "".join(lines)


def read_json(kind: type[Model], file: Path) -> Model:
    """Read a file that we wrote, and that a user may have edited."""
    try:
        return kind.model_validate(json.loads(file.read_bytes()))
    except ValidationError as error:
        cause = problems_of(error)
    except ValueError as error:
        cause = f" {error}"
    raise UsageError(f"'{file}' is damaged. Undo any edits to it.{cause}")


def read_side_file(kind: type[Model], file: Path) -> Model | None:
    """Read a file that one can do without. If it is damaged, warn and return None."""
    if not file.exists():
        return None
    try:
        return read_json(kind, file)
    except (OSError, UsageError):
        warn(f"'{file}' is damaged, so it is passed over.")
        return None
