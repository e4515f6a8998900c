"""Scores as words and as JSON, so that every command shows them alike."""

import math
from typing import Any

from mla_gym.evaluation.scores import Interval, Scores

INTERVAL = "95% interval"


def as_range(interval: Interval | None) -> str:
    """Return an interval for a column of a table."""
    return "" if interval is None else "{:.2f} to {:.2f}".format(*interval)


def as_number(value: float | None, decimals: int = 2) -> str:
    """Return a figure for a column of a table. One that does not exist leaves it empty."""
    return "" if value is None or math.isnan(value) else f"{value:.{decimals}f}"


def as_time(seconds: float) -> str:
    """Return a duration in a unit that suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def as_percent(share: float | None) -> str:
    """Return a share for a column of a table."""
    return "" if share is None else f"{share:.0%}"


def score_columns(scores: Scores) -> dict[str, object]:
    """Return the main figures of some episodes, as part of a table's row."""
    return {
        "Episodes": len(scores.returns),
        "Return": as_number(scores.mean_return),
        INTERVAL: as_range(scores.interval),
        "Won": as_percent(scores.win_rate),
    }


def mean_in_words(scores: Scores) -> str:
    """Return the mean return, with its interval if it has one."""
    interval = as_range(scores.interval)
    return f"{scores.mean_return:.2f}" + (f" ({INTERVAL} {interval})" if interval else "")


def final_scores_in_words(scores: Scores, behavior: str, opponent: str | None) -> list[str]:
    """Return the lines that tell how a model did at the end of its run."""
    if not scores.returns:
        return []
    line = f"Mean return: {mean_in_words(scores)} over {len(scores.returns)} episodes"
    lines = [f"{line} of {behavior}" if behavior else line]
    against = f" against {opponent}" if opponent else ""
    if scores.win_rate is not None:
        lines.append(f"  It won {scores.win_rate:.0%} of {len(scores.outcomes)} games{against}.")
    elif against:
        lines.append(f"  It played{against}.")
    return lines


def advice_on_sampling(is_better_sampled: bool) -> str:
    """Say how Unity's checkbox should be set."""
    return f"  In Unity, turn Deterministic Inference {'off' if is_better_sampled else 'on'}."


def scores_as_json(scores: Scores) -> dict[str, Any]:
    """Return all figures of some episodes. Those that do not exist are None."""
    has_any = bool(scores.returns)
    return {
        "episodes": len(scores.returns),
        "mean_return": scores.mean_return if has_any else None,
        "interval_95": scores.interval,
        "std_return": scores.std_return if has_any else None,
        "min_return": min(scores.returns, default=None),
        "max_return": max(scores.returns, default=None),
        "mean_length": scores.mean_length if has_any else None,
        "win_rate": scores.win_rate,
        "returns": scores.returns,
    }
