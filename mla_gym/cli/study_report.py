"""What `mla-gym tune` prints at its end."""

import collections
from collections.abc import Mapping
from typing import Any

from mla_gym.cli import figures, output
from mla_gym.cli.arguments import as_flags
from mla_gym.evaluation.scores import interval_of_mean
from mla_gym.experiments.tuning.results import Leader
from mla_gym.files.shell import command_line
from mla_gym.training import Study
from mla_gym.training.config.overrides import as_text


def show_study(
    study: Study, arguments: Mapping[str, Any], steps: int | None, plugin_flags: list[str]
) -> None:
    """Print the leaders and the files.

    Args:
        study: The finished one.
        arguments: Those of its runs that a trainer file cannot hold.
        steps: Those of each trial, if a flag has set them.
        plugin_flags: The words that load its plugins.
    """
    counts = collections.Counter(trial.state for trial in study.trials)
    listing = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    output.say(f"{len(study.trials)} trials: {listing}. The leaders, the best first:", "bold")
    output.say_rows(list(map(_row_of, study.leaders)))
    output.say(f"{'What mattered' if study.importances else 'The trials'}: {study.plot}")
    output.say(f"The best run: {study.best_run}")
    words = ["train", study.best_file, *plugin_flags, *as_flags({**arguments, "seed": None})]
    for name in filter(arguments.get, ("behavior", "stack", "instances", "initialize_from")):
        words += [f"--{name.replace('_', '-')}", arguments[name]]
    for behavior, model in arguments["policies"].items():
        words += ["--opponent", f"{behavior}={model}"]
    output.say(f"To train with its settings: {command_line(*words)}")
    if steps:
        output.say(f"  That makes {steps} steps, as a trial did. For more, add --steps.")


def _row_of(leader: Leader) -> dict[str, object]:
    trial = leader.trial
    settings = [f"  {as_text(key, value)}" for key, value in trial.settings.items()]
    returns = [score.mean_return for score in leader.merits if score.mean_return is not None]
    return {
        "Trial": "\n".join([str(trial.number), *settings]),
        "Its return": figures.as_number(trial.merit.mean_return if trial.merit else None),
        "Fresh seeds": figures.as_number(leader.score.mean_return),
        figures.INTERVAL: figures.as_range(interval_of_mean(returns)),
        "Lesson": "" if leader.score.lesson is None else leader.score.lesson,
        "Points": figures.as_percent(leader.points),
        "Failed": len(leader.runs) - len(returns) or "",
    }
