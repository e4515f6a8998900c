"""The charts of a training run."""

import functools
import importlib
import io
import threading
from collections.abc import Sequence

import numpy as np

_BLUE = "#2f6fd6"
_MOST_DOTS = 5000


@functools.cache
def prepare() -> None:
    """Load matplotlib on a thread, so that neither the start of a run nor its end waits for it."""
    threading.Thread(target=importlib.import_module, args=["matplotlib.figure"]).start()


def plot(points: Sequence[tuple[float, float]], title: str, label: str, smooth: bool) -> bytes:
    """Return a PNG of values over steps: a line, or if `smooth` dots and their running mean."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    steps, values = np.array(sorted(points, key=lambda point: point[0])).reshape(-1, 2).T
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    if smooth and len(values):
        some = slice(None, None, 1 + len(values) // _MOST_DOTS)
        axes.plot(steps[some], values[some], ".", color=_BLUE, alpha=0.2, ms=4, label="episode")
        window = int(np.clip(len(values) // 40, 10, 500))
        ends, totals = np.arange(1, len(values) + 1), np.cumsum([0, *values])
        starts = np.maximum(ends - window, 0)
        values = (totals[ends] - totals[starts]) / (ends - starts)
        axes.plot(steps, values, color=_BLUE, lw=2, label=f"mean of the last {window}")
        axes.legend(frameon=False)
    else:
        axes.plot(steps, values, color=_BLUE, lw=2)
    axes.set_title(title if len(values) else f"{title}: no episode has ended", parse_math=False)
    axes.set(xlabel="agent steps", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    picture = io.BytesIO()
    figure.savefig(picture, dpi=110, format="png")
    return picture.getvalue()
