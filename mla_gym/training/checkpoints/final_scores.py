"""A run folder's `scores.json`: the episodes that the exported models played at the end."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from mla_gym.evaluation.scores import Scores
from mla_gym.files.validation import read_side_file
from mla_gym.files.writing import store

_NAME = "scores.json"


class FinalScores(BaseModel):
    """The whole file. The last four fields are those of `Run`.

    Attributes:
        steps: Each behavior's when it was scored. A run that has gone on since has other models.
    """

    format: Literal[1] = 1
    steps: dict[str, NonNegativeInt] = {}
    scores: dict[str, Scores] = {}
    deterministic_scores: dict[str, Scores] = {}
    sampled_scores: dict[str, Scores] = {}
    opponents: dict[str, str] = {}


def write_final_scores(folder: Path, scores: FinalScores) -> None:
    """Store the file in a run folder."""
    store(folder / _NAME, scores.model_dump_json().encode())


def read_final_scores(folder: Path, steps: Mapping[str, int]) -> FinalScores | None:
    """Return a run's scores, if it has any from just those steps of its behaviors."""
    if not (stored := read_side_file(FinalScores, folder / _NAME)):
        return None
    is_current = all(steps.get(name, 0) == at for name, at in stored.steps.items())
    return stored if is_current else None
