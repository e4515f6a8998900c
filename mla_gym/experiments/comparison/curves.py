"""The learning curves of several groups of runs, laid over each other."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mla_gym.errors import Mention, MissingExtraError, UsageError
from mla_gym.evaluation.scores import interval_of_mean
from mla_gym.experiments.summary import BehaviorSummary
from mla_gym.files.writing import check_writable, claim_file, store
from mla_gym.steps import Array
from mla_gym.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Groups = Mapping[str, Sequence[BehaviorSummary]]

_KINDS = ("png", "svg", "pdf")
_MOST_POINTS = 50
_EPISODES_A_POINT = 20
_CAPTION = "A band spans the seeds, or the 95% interval of a single run."


def check_plot(path: Path) -> None:
    """Refuse now a path at which the curves could not be saved."""
    if path.suffix.lower()[1:] not in _KINDS:
        raise UsageError(Mention.of("plot"), f" must end in .png, .svg or .pdf; got '{path}'.")
    check_writable(path)


def save_curves(behaviors: Mapping[str, Groups], path: Path) -> Path:
    """Draw a chart for each behavior, and return the file, which is numbered if it was taken."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise MissingExtraError.of("train", error) from error

    figure = Figure(figsize=(9, 4.5 * len(behaviors)), layout="constrained")
    panels = figure.subplots(len(behaviors), squeeze=False).flat
    for axes, (behavior, groups) in zip(panels, behaviors.items(), strict=True):
        _draw(axes, groups)
        plots.label_steps(axes, behavior, "return in training")
    figure.supxlabel(_CAPTION, fontsize=9, color=plots.GREY)
    picture = plots.picture_of(figure, path.suffix.lower()[1:])
    file = claim_file(path)
    store(file, picture)
    return file


def curve_of(runs: Sequence[Array], in_groups: bool = False) -> Array:
    """Return rows of steps, mean return and the two ends of its band, from each run's episodes.

    A point has the episodes that ended in a stretch of steps, and exists if every run has any.
    A single run `in_groups` gets no band, since its episodes are not independent.
    """
    last = max(episodes[:, 0].max(initial=0) for episodes in runs)
    count = int(np.clip(min(map(len, runs)) // _EPISODES_A_POINT, 5, _MOST_POINTS))
    points = []
    for start, end in itertools.pairwise(np.linspace(0, last, count + 1)):
        stretches = [
            episodes[(start < episodes[:, 0]) & (episodes[:, 0] <= end)] for episodes in runs
        ]
        if all(map(len, stretches)):
            steps, means = np.transpose([stretch.mean(0) for stretch in stretches])
            has_interval = len(runs) == 1 and not in_groups
            band = interval_of_mean(stretches[0][:, 1].tolist()) if has_interval else None
            points.append([steps.mean(), means.mean(), *(band or (means.min(), means.max()))])
    return np.reshape(points, (-1, 4))


def _draw(axes: "Axes", groups: Groups) -> None:
    lines = []
    for place, runs in enumerate(groups.values()):
        episodes = [np.reshape(run.episodes(), (-1, 2)) for run in runs]
        steps, means, low, high = curve_of(episodes, runs[0].in_groups).T
        style = ("-", "--", ":")[place // 10 % 3]  # since there are only ten colours
        (line,) = axes.plot(steps, means, style, lw=2)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, lw=0)
        lines.append(line)
    legend = axes.legend(lines, "?" * len(lines), loc=(1.01, 0), frameon=False, fontsize=9)
    # Given to `legend`, a name would be read for formulas, or hidden for a leading underscore.
    for text, (name, runs) in zip(legend.get_texts(), groups.items(), strict=True):
        text.set(text=name if len(runs) == 1 else f"{name} ({len(runs)} seeds)", parse_math=False)
