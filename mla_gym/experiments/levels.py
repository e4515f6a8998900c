"""Easy, medium and hard: models of several strengths from the checkpoints of one run."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mla_gym.errors import Mention, UsageError, warn
from mla_gym.evaluation.scores import FEWEST_SCORED
from mla_gym.files.paths import PathLike
from mla_gym.options import check_count
from mla_gym.training.checkpoints.checkpoints import Checkpoints
from mla_gym.training.checkpoints.export import open_for_export, trained_behaviors, write_into
from mla_gym.training.checkpoints.manifests import (
    CheckpointScore,
    Manifests,
    best_of,
    ranking,
    scores_of,
)
from mla_gym.training.reports.marks import Marks
from mla_gym.training.reports.tables import read_numbers

_EPISODES_AFTER_A_CHECKPOINT = 50
_HINT = "A run keeps more with a lower --checkpoint-every, and --set keep_checkpoints=-1."


class Level(NamedTuple):
    """One of the models that `export_levels` has written.

    Attributes:
        behavior: Its behavior, without a team.
        number: Its place, from 1 for the weakest.
        model: Its file.
        steps: Those of its checkpoint.
        mean_return: That of its episodes in training, unless it had rivals.
        elo: Its rating, if it played itself.
        lesson: How many lessons it had completed, if there was a curriculum.
    """

    behavior: str
    number: int
    model: Path
    steps: int
    mean_return: float | None
    elo: float | None
    lesson: int | None


def export_levels(
    run: PathLike,
    levels: int,
    *,
    behavior: str | None = None,
    package: str | None = None,
    samples: bool | None = None,
    out: PathLike | None = None,
) -> list[Level]:
    """Export checkpoints whose scores are spread evenly from the weakest to the best.

    Each is named `<behavior>-level-<number>.onnx`. A name that another model has gets a number.

    Args:
        run: The run folder.
        levels: How many models each behavior gets.
        behavior: The only one to export.
        package: The game's ML-Agents package, if it is not the one that was trained on.
        samples: Whether a model can sample its actions. By default it does as in training.
        out: A folder for the models. By default it is the run's `exports`.
    """
    check_count("levels", levels)
    folder = open_for_export(run, out)
    manifests = Manifests(folder.path).readable()
    chosen = {}
    for name in trained_behaviors(folder, behavior):
        own_folder = folder.path / folder.run.behaviors[name].folder
        chosen[name] = _choose(name, scores_of(name, manifests), own_folder, levels)

    exported = []
    for name, scores in chosen.items():
        files = Checkpoints(folder).files_of(name)
        for number, (steps, score) in enumerate(scores.items(), 1):
            exportable = files.export(files.read_state(steps), package, samples)
            file_name = f"{files.model.stem}-level-{number}.onnx"
            model = write_into(out or folder.path / "exports", file_name, exportable)
            mean_return = score.in_training.mean_return
            lesson = score.lesson if folder.run.lessons else None
            exported.append(Level(name, number, model, steps, mean_return, score.elo, lesson))
    return exported


def _choose(
    behavior: str, stored: dict[int, CheckpointScore], folder: Path, count: int
) -> dict[int, CheckpointScore]:
    """Return the scores of a behavior's levels by their steps, the weakest first."""
    best = best_of(stored)
    scores = _without_lag(stored, folder)
    others = [steps for steps in reversed(ranking(scores)) if steps != best]
    if best is None or len(others) + 1 < count:
        raise UsageError(
            Mention.of("levels", count),
            f" needs {count} checkpoints that have a score, and {behavior!r} has "
            f"{len(others) + (best is not None)}. {_HINT}",
        )
    in_order = [*others, best]
    strengths = _strengths([scores[steps] for steps in in_order])
    places = _spread(strengths, count)
    gaps = np.diff([strengths[place] for place in places])
    if gaps.size and gaps.min() <= gaps.sum() / (10 * len(gaps)):
        warn(f"Some levels of {behavior!r} hardly differ in their scores. Export fewer. {_HINT}")
    return {in_order[place]: scores[in_order[place]] for place in places}


def _without_lag(stored: dict[int, CheckpointScore], folder: Path) -> dict[int, CheckpointScore]:
    """Score each checkpoint by the episodes that ended right after it, where those are fair.

    Its stored score is that of the episodes before it, when the agent was still weaker. After a
    resumption or a new lesson, the first episodes to end are the short ones.
    """
    episodes = read_numbers(folder / "episodes.csv", "steps", "return")
    breaks = [mark.steps for mark in Marks(folder, max(stored, default=0)).so_far]
    scores = dict(stored)
    for steps, following in itertools.pairwise(stored):
        after = [total for at, total in episodes if steps < at <= following]
        after = after[:_EPISODES_AFTER_A_CHECKPOINT]
        if len(after) >= FEWEST_SCORED and not any(steps <= at <= following for at in breaks):
            update = {"mean_return": statistics.fmean(after), "episodes": len(after)}
            scores[steps] = stored[steps].model_copy(update=update)
    return scores


def _strengths(in_order: Sequence[CheckpointScore]) -> list[float]:
    """Return a figure for each checkpoint, on one scale. Across lessons, that is its rank."""
    figures = [
        score.in_training.mean_return if score.elo is None else score.elo for score in in_order
    ]
    known = [figure for figure in figures if figure is not None]
    if len(known) < len(figures) or len({score.lesson for score in in_order}) > 1:
        return list(map(float, range(len(in_order))))
    return known


def _spread(strengths: Sequence[float], count: int) -> list[int]:
    """Return the places of distinct strengths near even steps from the lowest to the last."""
    last = len(strengths) - 1
    free = list(range(last))
    places = []
    for wanted in np.linspace(min(strengths), strengths[last], count)[:-1]:
        places.append(min(free, key=lambda place: abs(strengths[place] - wanted)))
        free.remove(places[-1])
    return [*sorted(places, key=strengths.__getitem__), last]
