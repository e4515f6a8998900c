"""`compare`: stored runs side by side, with those joined that differ only in their seed."""

import logging
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mla_gym.errors import UsageError, warn
from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import Interval, Scores, interval_of_mean
from mla_gym.experiments.comparison.curves import check_plot, save_curves
from mla_gym.experiments.comparison.finding import as_list, find_runs, short_names
from mla_gym.experiments.summary import RunSummary, summarize_run
from mla_gym.files.paths import PathLike, user_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RunGroup:
    """How one behavior did in runs that differ only in their seed.

    Attributes:
        name: That of the first run.
        folders: Those of all.
        settings: Those in which the compared runs differ, by their dotted keys.
        steps: The mean of the runs' steps.
        seconds: The mean of their times.
        lesson: With a curriculum, how many lessons each of them has completed at least.
        mean_return: The mean of their mean returns, or None if no episode has ended.
        interval: Its 95% confidence interval: over the runs, or over the episodes of a single one.
        win_rate: The share of their final games that were won, in a scene with several teams.
    """

    name: str
    folders: list[Path]
    settings: dict[str, Any]
    steps: int
    seconds: float
    lesson: int | None
    mean_return: float | None
    interval: Interval | None
    win_rate: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What `compare` has found.

    Attributes:
        behaviors: For each, its groups of runs, the best first. Each has `folders`, the
            `settings` that differ, `steps`, `seconds`, `mean_return`, `interval` and `win_rate`.
        has_final_scores: Whether the returns are the runs' final scores. If any run lacks those,
            all returns are those of the last 100 episodes in training. Among rival teams those say
            nothing, so such a run has its final score or none.
        plot: The picture, if one was asked for.
    """

    behaviors: dict[str, list[RunGroup]]
    has_final_scores: bool
    plot: Path | None


def compare(runs: PathLike | Iterable[PathLike], *, plot: PathLike | None = None) -> Comparison:
    """Compare runs of one scene by what they have stored. Nothing is launched.

    Args:
        runs: Run folders, or folders that hold some.
        plot: Where to save their curves, as a .png, .svg or .pdf file. No file is overwritten.
    """
    if plot:
        check_plot(user_path(plot))
    summaries = _with_checkpoints(_readable(find_runs(as_list(runs))))
    names = short_names([run.folder for run in summaries])
    _check_one_scene(summaries, names)
    trained = [summary for run in summaries for summary in run.behaviors.values() if summary.steps]
    has_final_scores = all(summary.final_scores or summary.plays_itself for summary in trained)
    if plot and any(summary.plays_itself for summary in trained):
        warn("The curves of rival teams show no progress, since the opponent learns too.")
    behaviors = {}
    curves = {}
    for behavior in dict.fromkeys(name for run in summaries for name in run.behaviors):
        own = [run for run in summaries if behavior in run.behaviors]
        groups = []
        for settings, members in _by_settings(own, behavior):
            name = names[members[0].folder]
            groups.append((_group(name, settings, members, behavior, has_final_scores), members))
        groups.sort(key=lambda pair: _score_of(pair[0]), reverse=True)
        behaviors[behavior] = [group for group, _ in groups]
        curves[behavior] = {
            group.name: [run.behaviors[behavior] for run in members] for group, members in groups
        }
    saved = save_curves(curves, user_path(plot)) if plot else None
    return Comparison(behaviors=behaviors, has_final_scores=has_final_scores, plot=saved)


def _readable(folders: list[Path]) -> list[RunSummary]:
    """Return the runs whose `run.json` can be read. If there are none, say what is wrong."""
    runs = []
    errors = []
    for folder in folders:
        try:
            runs.append(summarize_run(folder))
        except UsageError as error:
            errors.append(error)
    if errors and not runs:
        raise errors[0]
    for cause in errors:
        warn(f"A run is left out. {cause}")
    return runs


def _with_checkpoints(runs: list[RunSummary]) -> list[RunSummary]:
    kept = [run for run in runs if any(behavior.steps for behavior in run.behaviors.values())]
    if not kept:
        raise UsageError("None of these runs has a checkpoint yet, so there is nothing to compare.")
    for run in runs:
        if run not in kept:
            warn(f"'{run.folder}' has no checkpoint yet, so it is left out.")
    return kept


def _check_one_scene(runs: list[RunSummary], names: dict[Path, str]) -> None:
    """Refuse runs without a behavior in common. Their builds may be two versions of a game."""
    first, *others = runs
    for run in others:
        shared = first.behaviors.keys() & run.behaviors.keys()
        specs = [{one.behaviors[name].action_spec for one in (first, run)} for name in shared]
        if not any(len(pair - {None}) < 2 for pair in specs):
            raise UsageError(
                f"'{names[first.folder]}' has trained {list(first.behaviors)}, and "
                f"'{names[run.folder]}' {list(run.behaviors)}"
                f"{' with other actions' if shared else ''}. They are runs of different scenes, "
                "so compare each with its own kind."
            )


def _by_settings(
    runs: list[RunSummary], behavior: str
) -> list[tuple[dict[str, Any], list[RunSummary]]]:
    """Group runs by settings and length. Return each group with the settings that not all share."""
    settings = [_settings_of(run, behavior) for run in runs]
    keys = dict.fromkeys(key for of_a_run in settings for key in of_a_run)
    differing = [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
    groups: list[tuple[dict[str, Any], list[RunSummary]]] = []
    for run, of_a_run in zip(runs, settings, strict=True):
        own = {key: of_a_run[key] for key in differing if key in of_a_run}
        for shared, members in groups:
            is_alike = shared == own and _are_as_long(run, members[0], behavior)
            if is_alike and not any(_have_parted(run, member, behavior) for member in members):
                _add_unless_repeated(run, members)
                break
        else:
            groups.append((own, [run]))
    return groups


def _are_as_long(first: RunSummary, second: RunSummary, behavior: str) -> bool:
    """Tell whether neither run was cut short. Under a time limit, seeds differ a little."""
    steps = first.behaviors[behavior].steps, second.behaviors[behavior].steps
    return math.isclose(*steps, rel_tol=0.1)


def _have_parted(first: RunSummary, second: RunSummary, behavior: str) -> bool:
    """Tell whether one seed gave two results, as it does once a game in the Editor has changed."""
    if first.seed is None or first.seed != second.seed:
        return False
    return first.behaviors[behavior].episodes() != second.behaviors[behavior].episodes()


def _add_unless_repeated(run: RunSummary, members: list[RunSummary]) -> None:
    """Two runs of one seed are one sample, and would narrow their group's interval unduly."""
    twins = [member for member in members if run.seed is not None and member.seed == run.seed]
    if twins:
        logger.info("%s repeats %s, so it is left out.", run.folder, twins[0].folder)
    else:
        members.append(run)


def _settings_of(run: RunSummary, behavior: str) -> dict[str, Any]:
    """Return all settings of a run, as an override would name them for one behavior."""
    of_others = {
        f"behaviors.{name}.{key}": value
        for name, other in run.behaviors.items()
        for key, value in other.settings.items()
        if name != behavior and value != run.behaviors[behavior].settings.get(key)
    }
    own = run.behaviors[behavior]
    game = {"game": run.game, "sensor_shapes": own.sensor_shapes}
    known = {key: value for key, value in game.items() if value}
    return known | run.settings | own.settings | of_others


def _group(
    name: str, settings: dict[str, Any], runs: list[RunSummary], behavior: str, is_final: bool
) -> RunGroup:
    own = [run.behaviors[behavior] for run in runs]
    scores = [
        (summary.final_scores or Scores())
        if is_final or summary.plays_itself
        else summary.recent_scores()
        for summary in own
    ]
    means = [sample.mean_return for sample in scores if sample.returns]
    return RunGroup(
        name=name,
        folders=[run.folder for run in runs],
        settings=settings,
        steps=round(statistics.fmean(summary.steps for summary in own)),
        seconds=statistics.fmean(summary.seconds for summary in own),
        lesson=min((sum(run.lessons.values()) for run in runs if run.lessons), default=None),
        mean_return=statistics.fmean(means) if means else None,
        interval=interval_of_mean(means) if len(runs) > 1 else scores[0].interval,
        win_rate=Scores.join(scores).win_rate,
    )


def _score_of(group: RunGroup) -> Score:
    return Score(lesson=group.lesson or 0, mean_return=group.mean_return)
