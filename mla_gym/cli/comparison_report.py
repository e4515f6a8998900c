"""What `mla-gym compare` prints."""

import dataclasses
from typing import Any

from mla_gym.cli import figures, output
from mla_gym.evaluation.scores import RECENT_EPISODES
from mla_gym.experiments.comparison.runs import RunGroup
from mla_gym.training import Comparison, Standing
from mla_gym.training.config.overrides import as_text


def show_runs(comparison: Comparison) -> None:
    """Print a table for each behavior, with the settings that differ under each name."""
    for behavior, groups in comparison.behaviors.items():
        output.say(f"Behavior {behavior}", "bold")
        output.say_rows(list(map(_row_of, groups)))
    if comparison.has_final_scores:
        output.say("The returns are the final scores of the runs' models.")
    else:
        output.say(f"The returns are those of the last {RECENT_EPISODES} episodes in training.")
    output.say("An interval is over the seeds, or over the episodes of a single run.")
    if comparison.plot:
        output.say(f"Saved {comparison.plot}")


def show_standings(standings: list[Standing]) -> None:
    """Print a table for each behavior, and who has beaten whom."""
    for behavior in dict.fromkeys(name for standing in standings for name in standing.behaviors):
        output.say(f"Behavior {behavior}", "bold")
        output.say_rows(
            [
                {"Model": standing.name, **figures.score_columns(standing.behaviors[behavior])}
                for standing in standings
                if behavior in standing.behaviors
            ]
        )
    if any(standing.against for standing in standings):
        output.say("Games won against each of the others", "bold")
        places = {standing.name: str(place) for place, standing in enumerate(standings, 1)}
        output.say_rows(
            [
                {"Model": f"{places[standing.name]} {standing.name}"}
                | {"Points": figures.as_percent(standing.points)}
                | {place: _won_against(standing, rival) for rival, place in places.items()}
                for standing in standings
            ]
        )


def as_json(comparison: Comparison | None, standings: list[Standing] | None) -> dict[str, Any]:
    """Return the same as plain values."""
    report: dict[str, Any] = {}
    if comparison:
        report["behaviors"] = {
            behavior: list(map(_group_as_json, groups))
            for behavior, groups in comparison.behaviors.items()
        }
        report["has_final_scores"] = comparison.has_final_scores
        report["plot"] = comparison.plot and str(comparison.plot)
    if standings:
        report["models"] = list(map(_standing_as_json, standings))
    return report


def _row_of(group: RunGroup) -> dict[str, object]:
    settings = [f"  {as_text(key, value)}" for key, value in group.settings.items()]
    return {
        "Run": "\n".join([group.name, *settings]),
        "Seeds": len(group.folders),
        "Steps": group.steps,
        "Time": figures.as_time(group.seconds),
        "Lesson": "" if group.lesson is None else group.lesson,
        "Return": figures.as_number(group.mean_return),
        figures.INTERVAL: figures.as_range(group.interval),
        "Won": figures.as_percent(group.win_rate),
    }


def _won_against(standing: Standing, rival: str) -> str:
    return figures.as_percent(standing.against[rival].win_rate) if rival != standing.name else "-"


def _group_as_json(group: RunGroup) -> dict[str, Any]:
    fields = dataclasses.asdict(group) | {"folders": list(map(str, group.folders))}
    fields["interval_95"] = fields.pop("interval")
    return fields


def _standing_as_json(standing: Standing) -> dict[str, Any]:
    return {
        "name": standing.name,
        "points": standing.points,
        "behaviors": {key: figures.scores_as_json(own) for key, own in standing.behaviors.items()},
        "against": {key: figures.scores_as_json(own) for key, own in standing.against.items()},
    }
