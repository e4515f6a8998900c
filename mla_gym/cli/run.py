"""`mla-gym run`: play episodes with trained models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import figures, output
from mla_gym.cli.min_return import minimums_from, shortfalls
from mla_gym.policies.references import load_policies
from mla_gym.scenes.references import scene_from

if TYPE_CHECKING:
    from mla_gym.evaluation import Evaluation


@args.with_scene_flags
def run(
    scene: Annotated[str, typer.Argument(help=args.SCENE_HELP)],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BEHAVIOR=]MODEL",
            help="An .onnx file, a run folder, RUN@best, RUN@STEPS or 'random'. If you name no "
            "behavior, the model plays every behavior that it fits. Repeatable. An agent without a "
            "model gets the default action.",
        ),
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=1, help="Play this many episodes of each behavior.")
    ] = 12,
    max_steps: Annotated[
        int, typer.Option(min=1, help="Stop after this many steps of the scene.")
    ] = 20_000,
    min_return: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BEHAVIOR=]X",
            help="Exit with 1 if a behavior's mean return is below X, or if its episodes do not "
            "end. If you name no behavior, X holds for each that is scored. Repeatable.",
        ),
    ] = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Take the most likely actions.")
    ] = False,
    device: Annotated[
        str, typer.Option(help="Where the models run: default, gpu, burst or cpu.")
    ] = "default",
    video: Annotated[Path | None, typer.Option(help="Save the first steps as this GIF.")] = None,
    record: Annotated[Path | None, typer.Option(help="Save the episodes as this .demo.")] = None,
    json: args.Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Play episodes with trained models, and print each behavior's returns."""
    from mla_gym.evaluation.play import EvaluationInterrupt, evaluate

    minimums = minimums_from(min_return or [])
    policies, fallback = load_policies(
        args.policies_from(policy), options.get("seed"), deterministic=deterministic, device=device
    )
    result = None
    try:
        with output.progress_bar() as bar:
            task = bar.add_task("Playing", total=None, detail="episodes")
            result = evaluate(
                scene_from(scene),
                episodes=episodes,
                max_steps=max_steps,
                video=video,
                record=record,
                progress=lambda ended, wanted: bar.update(task, completed=ended, total=wanted),
                policies=policies,
                fallback=fallback,
                **options,
            )
    except EvaluationInterrupt as interrupt:
        result = interrupt.so_far
        raise
    finally:
        if result and json:
            output.say_json(_as_json(result))
        elif result:
            _show(result)
    if failures := shortfalls(result.behaviors, minimums, episodes):
        for failure in failures:
            output.note(f"The check has failed. {failure}", "red")
        raise typer.Exit(1)


def _as_json(result: "Evaluation") -> dict[str, Any]:
    scored = result.behaviors.items()
    behaviors = {name: figures.scores_as_json(scores) for name, scores in scored if scores.returns}
    return {
        "behaviors": behaviors,
        "unfinished": [name for name in result.behaviors if name not in behaviors],
        "stats": result.stats,
        "video": [str(result.video)] if result.video else [],
        "recordings": [str(path) for path in result.recordings],
    }


def _show(result: "Evaluation") -> None:
    rows = []
    for name, scores in result.behaviors.items():
        row = {"Behavior": name, **figures.score_columns(scores)}
        if scores.returns:
            row["Lowest"] = f"{min(scores.returns):.2f}"
            row["Highest"] = f"{max(scores.returns):.2f}"
            row["Length"] = f"{scores.mean_length:.0f}"
        rows.append(row)
    output.say_rows(rows)
    if result.stats:
        stats = [(key, f"{value:.4g}") for key, value in result.stats.items()]
        output.say_table(["Stat", "Value"], stats)
    for path in filter(None, [result.video, *result.recordings]):
        output.say(f"Saved {path}")
