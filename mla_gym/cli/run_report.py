"""What `mla-gym inspect` shows of a run folder."""

from pathlib import Path
from typing import Any

from mla_gym.cli import figures, output
from mla_gym.experiments.summary import BehaviorSummary
from mla_gym.files.shell import command_line
from mla_gym.training import RunSummary
from mla_gym.training.config.loading import reason_to_ignore
from mla_gym.training.legacy.official_run import OfficialRun


def run_report(run: RunSummary) -> dict[str, Any]:
    """Return a run's settings, checkpoints and scores as plain values."""
    return {
        "seed": run.seed,
        "settings": run.settings,
        "lessons": run.lessons,
        "trained": {name: _of_behavior(behavior) for name, behavior in run.behaviors.items()},
    }


def show_run(run: RunSummary) -> None:
    """Print the same as tables."""
    lessons = {f"lesson of {name}": position for name, position in run.lessons.items()}
    seed = "random" if run.seed is None else run.seed
    output.say_table(["", ""], {**run.settings, "seed": seed, **lessons}.items())
    for name, behavior in run.behaviors.items():
        output.say(f"\nBehavior {name}", "bold")
        output.say_table(["", ""], _in_effect(behavior.settings).items())
        output.say_rows(
            [
                {
                    "Checkpoint": steps,
                    "Lesson": score.lesson if run.lessons else "",
                    "Recent return": figures.as_number(score.mean_return),
                    "Episodes": score.episodes or "",
                    "Elo": figures.as_number(score.elo, decimals=0),
                    "Points": figures.as_percent(score.points),
                    "": "best" if steps == behavior.best_steps else "",
                }
                for steps, _, score in behavior.checkpoints
            ]
        )
        output.say(f"Trained for {behavior.steps} steps in {figures.as_time(behavior.seconds)}.")
        if behavior.final_scores and not behavior.final_scores.returns:
            output.say("No episode ended while the newest model was scored.")
            output.say("An episode ends at Max Step, or when the game calls EndEpisode.")
        elif behavior.final_scores:
            output.say("The newest checkpoint's model was scored at the end.")
            for line in figures.final_scores_in_words(behavior.final_scores, "", behavior.opponent):
                output.say(line)
        if behavior.is_better_sampled is not None:
            output.say(figures.advice_on_sampling(behavior.is_better_sampled))


def official_run_report(folder: Path) -> dict[str, Any]:
    """Return what a results folder of `mlagents-learn` holds, as plain values."""
    run = OfficialRun(folder)
    models = run.models()
    ratings = run.ratings()
    trained = {
        name: {
            "model": str(models[name]) if name in models else None,
            "elo": ratings[name].elo if name in ratings else None,
            "checkpoints": [checkpoint.model_dump(mode="json") for checkpoint in checkpoints],
        }
        for name, checkpoints in run.checkpoints().items()
    }
    return {"lessons": run.lessons(), "trained": trained}


def show_official_run(target: str, report: dict[str, Any]) -> None:
    """Print the same as tables, and how to go on from there."""
    if lessons := report["lessons"]:
        output.say_table(["", ""], [(f"lesson of {name}", at) for name, at in lessons.items()])
    for name, behavior in report["trained"].items():
        output.say(f"\nBehavior {name}", "bold")
        rows = [
            {
                "Checkpoint": checkpoint["steps"],
                "Recent return": figures.as_number(checkpoint["reward"]),
            }
            for checkpoint in behavior["checkpoints"]
        ]
        if rows:
            output.say_rows(rows)
        if behavior["elo"] is not None:
            output.say(f"Elo rating: {behavior['elo']:.0f}")
        output.say(f"Model for Unity: {behavior['model'] or 'none'}")
    if report["trained"]:
        output.say(f"\nTo go on with it: {command_line('train', 'SCENE', '--resume', target)}")
    else:
        output.say("It holds no checkpoint.")


def _of_behavior(behavior: BehaviorSummary) -> dict[str, Any]:
    final = behavior.final_scores
    return {
        "settings": behavior.settings,
        "steps": behavior.steps,
        "seconds": behavior.seconds,
        "checkpoints": [
            {"steps": steps, "model": str(model), **score.model_dump(exclude={"returns"})}
            for steps, model, score in behavior.checkpoints
        ],
        "best_steps": behavior.best_steps,
        "is_better_sampled": behavior.is_better_sampled,
        "final_scores": figures.scores_as_json(final) if final else None,
    }


def _in_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings that are off, or that the trainer ignores."""
    return {
        key: value
        for key, value in settings.items()
        if value is not False and not reason_to_ignore(f"behavior.{key}", value)
    }
