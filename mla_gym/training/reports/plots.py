"""The charts of a training run, and the style that all charts share."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mla_gym.diagnosis.findings import Baseline
from mla_gym.training.reports.marks import Mark

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE = "#2f6fd6"
GREY = "#6b7280"
_RED = "#c2413b"
_MOST_DOTS = 5000
_MOST_NAMED_LESSONS = 20
_MARKS: dict[str, dict[str, Any]] = {
    "lesson": {"label": "new lesson", "color": "#d9822b", "linestyles": "--", "ymax": 1},
    "resumption": {"label": "resumed", "color": GREY, "linestyles": ":", "ymax": 1},
    # There may be hundreds of these, so they are only ticks.
    "sides": {"label": "change of sides", "color": "#2a9d6f", "ymax": 0.04},
}


def plot(
    points: Sequence[tuple[float, float]],
    marks: Sequence[Mark],
    title: str,
    label: str,
    smooth: bool,
    baseline: Baseline | None = None,
) -> bytes:
    """Return a PNG of values over steps: a line, or if `smooth` dots and their running mean."""
    from matplotlib.figure import Figure

    steps, values = np.array(sorted(points, key=lambda point: point[0])).reshape(-1, 2).T
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    if smooth and len(values):
        some = slice(None, None, 1 + len(values) // _MOST_DOTS)
        axes.plot(steps[some], values[some], ".", color=BLUE, alpha=0.2, ms=4, label="episode")
        window = int(np.clip(len(values) // 40, 10, 500))
        ends = np.arange(1, len(values) + 1)
        totals = np.cumsum([0, *values])
        starts = np.maximum(ends - window, 0)
        values = (totals[ends] - totals[starts]) / (ends - starts)
        axes.plot(steps, values, color=BLUE, lw=2, label=f"mean of the last {window}")
    else:
        axes.plot(steps, values, color=BLUE, lw=2)
    if baseline:
        axes.axhline(baseline.scores.mean_return, color=_RED, lw=1.2, ls="-.", label=baseline.name)
    _draw_marks(axes, marks)
    if any(axes.get_legend_handles_labels()):
        figure.legend(loc="outside lower center", ncols=6, frameon=False)
    label_steps(axes, title if len(values) else f"{title}: no episode has ended", label)
    return picture_of(figure)


def label_steps(axes: "Axes", title: str, label: str) -> None:
    """Finish a chart of something over the steps."""
    from matplotlib.ticker import EngFormatter

    axes.set_title(title, parse_math=False)
    axes.set(xlabel="agent steps", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    tidy(axes)


def tidy(axes: "Axes") -> None:
    """Give a chart a faint grid, and no frame."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def picture_of(figure: "Figure", kind: str = "png") -> bytes:
    """Return a figure as the content of a file."""
    picture = io.BytesIO()
    figure.savefig(picture, dpi=110, format=kind)
    return picture.getvalue()


def _draw_marks(axes: "Axes", marks: Sequence[Mark]) -> None:
    whole_height = axes.get_xaxis_transform()
    for kind, style in _MARKS.items():
        if steps := [mark.steps for mark in marks if mark.kind == kind]:
            axes.vlines(steps, ymin=0, transform=whole_height, lw=1.2, **style)
    lessons = [mark for mark in marks if mark.kind == "lesson"]
    for mark in lessons if len(lessons) <= _MOST_NAMED_LESSONS else ():
        axes.annotate(
            mark.name[:40],
            (mark.steps, 0.06),
            xycoords=whole_height,
            xytext=(3, 0),
            textcoords="offset points",
            rotation=90,
            fontsize=9,
            color=_MARKS["lesson"]["color"],
            parse_math=False,
        )
