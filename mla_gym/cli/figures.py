"""Scores as words and as JSON, so that every command shows them alike."""

from typing import Any

from mla_gym.evaluation.scores import Interval, Scores

INTERVAL = "95% interval"


def as_range(interval: Interval | None) -> str:
    """Return an interval for a column of a table."""
    return "" if interval is None else "{:.2f} to {:.2f}".format(*interval)


def as_percent(share: float | None) -> str:
    """Return a share for a column of a table."""
    return "" if share is None else f"{share:.0%}"


def mean_in_words(scores: Scores) -> str:
    """Return the mean return, with its interval if it has one."""
    interval = as_range(scores.interval)
    return f"{scores.mean_return:.2f}" + (f" ({INTERVAL} {interval})" if interval else "")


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
