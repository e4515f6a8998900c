"""Which of the searched settings have mattered, as figures and as a picture."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from mla_gym.evaluation.ranking import Score
from mla_gym.experiments.tuning.results import Trial, best_first
from mla_gym.experiments.tuning.space import Space
from mla_gym.steps import Array
from mla_gym.training.config.overrides import short_key
from mla_gym.training.reports import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_TRIALS = 4
_COLUMNS = 3
_STYLES: dict[str, dict[str, Any]] = {
    "complete": {"marker": "o", "color": plots.BLUE},
    "pruned": {"marker": "o", "facecolors": "none", "edgecolors": plots.GREY},
}


def importances_of(trials: list[Trial], space: Space) -> dict[str, float]:
    """Return each key's share in what sets the best third of the trials apart, the largest first.

    That is PED-ANOVA (Watanabe et al., 2023). It goes by ranks, so that the trials which were
    pruned or have diverged count too. With fewer than four trials, there is no answer.
    """
    ranked = best_first([trial for trial in trials if trial.state != "failed"])
    if len(ranked) < _LEAST_TRIALS:
        return {}
    study = optuna.create_study(direction="minimize")
    study.add_trials(
        optuna.create_trial(params=trial.settings, distributions=space, value=rank)
        for rank, trial in enumerate(ranked)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
    shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {key: float(share) for key, share in shares.items()}


def plot(trials: list[Trial], best: Trial, space: Space, importances: dict[str, float]) -> bytes:
    """Return a PNG with the importances, and with the trials' returns over each setting."""
    from matplotlib.figure import Figure

    keys = list(importances or space)
    columns = min(_COLUMNS, len(keys))
    rows = math.ceil(len(keys) / columns)
    heights = [0.9 + 0.3 * len(keys) if importances else 0.01, 2.7 * rows]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    if importances:
        _draw_bars(above.subplots(), importances, f"What mattered in {len(trials)} trials")
    panels = list(below.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes, key in zip(panels, keys, strict=False):
        _draw_setting(axes, key, trials, best, space)
    for unused in panels[len(keys) :]:
        unused.remove()
    for first in panels[::columns]:
        first.set_ylabel("return")
    legend = panels[0].get_legend_handles_labels()
    below.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    return plots.picture_of(figure)


def _draw_bars(axes: "Axes", importances: dict[str, float], title: str) -> None:
    from matplotlib.ticker import PercentFormatter

    places = range(len(importances))
    axes.barh(places, list(importances.values()), color=plots.BLUE)
    axes.set_yticks(places, map(short_key, importances), parse_math=False)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title(title)
    plots.tidy(axes)


def _draw_setting(axes: "Axes", key: str, trials: list[Trial], best: Trial, space: Space) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    drawn_from = space[key]

    def places(some: list[Trial]) -> list[float]:
        return [drawn_from.to_internal_repr(trial.settings[key]) for trial in some]

    def returns(some: list[Trial]) -> Array:
        return np.array([(trial.merit or Score()).mean_return for trial in some], float)

    for state, style in _STYLES.items():
        if own := [trial for trial in trials if trial.state == state]:
            axes.scatter(places(own), returns(own), label=state, **style)
    if lost := [trial for trial in trials if trial.state not in _STYLES]:
        floor: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(
            places(lost), [0] * len(lost), "x", c="#d1495b", label="diverged or failed", **floor
        )
    axes.plot(places([best]), returns([best]), "*", ms=14, color="#d9822b", label="chosen")
    if isinstance(drawn_from, CategoricalDistribution):
        choices = drawn_from.choices
        axes.set_xticks(range(len(choices)), map(str, choices), parse_math=False)
    elif isinstance(drawn_from, FloatDistribution | IntDistribution) and drawn_from.log:
        axes.set_xscale("log")
        low, high = drawn_from.low, drawn_from.high
        axes.set_xlim(low / 1.15, high * 1.15)
        axes.xaxis.set_major_locator(LogLocator(subs=[1] if high > 30 * low else [1, 2, 5]))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params("x", nbins=5, integer=isinstance(drawn_from, IntDistribution))
    axes.set_xlabel(short_key(key), parse_math=False)
    plots.tidy(axes)
