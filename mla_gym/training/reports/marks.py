"""What a behavior's charts mark, as `marks.json` stores it: some moments, and a baseline."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from mla_gym.diagnosis.findings import Baseline
from mla_gym.files.validation import read_side_file
from mla_gym.files.writing import store

Kind = Literal["lesson", "sides", "resumption"]


class Mark(BaseModel):
    """A new lesson with its name, a change of sides in self-play, or a resumption."""

    steps: NonNegativeInt
    kind: Kind
    name: str = ""


class _File(BaseModel):
    marks: list[Mark] = []
    baseline: Baseline | None = None


class Marks:
    """The marks of one behavior.

    Args:
        folder: The behavior's.
        steps: Where the run goes on from. What was marked after that is dropped.

    Attributes:
        so_far: The marks, in order.
        baseline: The episodes of random play, once there are any.
    """

    def __init__(self, folder: Path, steps: int) -> None:
        self._file = folder / "marks.json"
        self._stored = read_side_file(_File, self._file) or _File()
        self.so_far = [mark for mark in self._stored.marks if mark.steps <= steps]
        self.baseline = self._stored.baseline

    def add(self, mark: Mark) -> None:
        """Add a mark, unless a run that was resumed from here has made it already."""
        if mark not in self.so_far:
            self.so_far.append(mark)

    def flush(self) -> None:
        """Write the file, if it is out of date."""
        present = _File(marks=self.so_far, baseline=self.baseline)
        if present != self._stored:
            store(self._file, present.model_dump_json().encode())
            self._stored = present
