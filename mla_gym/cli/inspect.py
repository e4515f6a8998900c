"""`mla-gym inspect`: what a scene, a run, a model, a recording or a trainer file holds."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import Progress

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.cli.scene_report import scene_report, show_random_play
from mla_gym.errors import MLAGymWarning, UsageError
from mla_gym.files.paths import user_path
from mla_gym.inspection import facts, fit
from mla_gym.inspection.scene import survey
from mla_gym.policies.references import behavior_of_model, model_file, models_of_run
from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.scenes.references import scene_from
from mla_gym.specs import bare_name

_USES = ("used", "ignored")
_RUNS = ("run", "official run")


@args.with_scene_flags
def inspect(
    target: Annotated[
        str,
        typer.Argument(
            help=f"{args.SCENE_HELP} You can also give a run, a model, a recording or a trainer "
            "file."
        ),
    ],
    scene: Annotated[
        str | None, typer.Option(help="Check whether a model or a recording fits this scene.")
    ] = None,
    frames: Annotated[
        Path | None, typer.Option(help="Save the cameras' pictures into this folder.")
    ] = None,
    seconds: Annotated[
        float,
        typer.Option(
            min=0,
            help="Play a scene for at most this time, to look for mistakes in it. A game whose "
            "rewards vary gets at most a sixth of the time.",
        ),
    ] = 60,
    plugins: args.Plugins = None,
    json: args.Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show the behaviors, sensors and actions of a scene, a model or a recording.

    A scene is played at random. Any likely reason why it would not be learned is listed.

    For a run folder, show its settings, its checkpoints and their scores.

    For a trainer file, show which of its settings are used, and which are ignored.

    With --scene, the exit code is 1 if a model or a recording does not fit its own behavior.
    """
    args.load_plugins(plugins)
    kind = _kind(target)
    if kind in _RUNS and not (scene or frames):
        (_inspect_run if kind == "run" else _inspect_official_run)(target, json)
        return
    models = _models_of(user_path(target), kind)
    kind = "model" if kind in _RUNS else kind
    if scene and kind in ("scene", "trainer file"):
        raise UsageError(f"--scene goes with a model or a recording, and '{target}' is neither.")
    if frames and kind in ("model", "trainer file"):
        raise UsageError(f"--frames goes with a scene or a recording; a {kind} has no pictures.")
    seen = survey(scene_from(scene), **options) if scene else None
    if seen and len(models) > 1:
        report = facts.of_models(models, seen)
    elif kind == "model":
        model = next(iter(models.values())) if models else model_file(user_path(target))
        report = facts.of_model(model, seen)
    elif kind == "trainer file":
        from mla_gym.training.config.loading import load_config, usage_of

        report = dict(zip(_USES, usage_of(load_config(target)), strict=True))
    elif kind == "recording":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MLAGymWarning)  # the report lists them
            report = facts.of_recording(user_path(target), options.get("image_order"), frames, seen)
    else:
        with output.progress_bar() as bar:
            seen = survey(
                scene_from(target), seconds=seconds, progress=_shown_on(bar, seconds), **options
            )
        report = scene_report(target, seen, options.get("no_graphics", False), frames)
    report = {"kind": kind, "target": target, **report}
    if json:
        output.say_json(report)
    else:
        _show(report)
    own_behaviors = [*models, *map(bare_name, report.get("behaviors", ()))]
    if scene and not fit.passes(report["fit"], own_behaviors):
        raise typer.Exit(1)


def _shown_on(bar: Progress, most: float) -> Callable[[float], None]:
    """Return a function that shows the seconds of play, from when the game has started."""

    def show(seconds: float) -> None:
        if not bar.tasks:
            bar.add_task("Playing", total=round(most), detail="seconds at most")
        bar.update(bar.task_ids[0], completed=round(min(seconds, most)))

    return show


def _inspect_run(target: str, json: bool) -> None:
    """Show a run folder. The JSON of one that has a single model also describes that."""
    from mla_gym.cli.run_report import run_report, show_run
    from mla_gym.training import summarize_run

    run = summarize_run(target)
    if not json:
        output.say(f"Run {target}", "bold")
        show_run(run)
        return
    models = list(run.folder.glob("*.onnx"))
    of_model = facts.of_model(models[0], None) if len(models) == 1 else {}
    output.say_json({"kind": "run", "target": target, **of_model, **run_report(run)})


def _inspect_official_run(target: str, json: bool) -> None:
    """Show a results folder of `mlagents-learn`."""
    from mla_gym.cli.run_report import official_run_report, show_official_run

    report = official_run_report(user_path(target))
    if json:
        output.say_json({"kind": "official run", "target": target, **report})
    else:
        output.say(f"Run {target} of mlagents-learn", "bold")
        show_official_run(target, report)


def _models_of(path: Path, kind: str) -> dict[str, Path]:
    """Return the models that a target stands for, by the behaviors that they were trained for."""
    if kind == "official run":
        from mla_gym.training.legacy.official_run import OfficialRun

        return OfficialRun(path).models()
    if kind == "run":
        return models_of_run(path)
    return {behavior_of_model(path): path} if kind == "model" else {}


def _kind(target: str) -> str:
    path = user_path(target)
    if target in BUILT_IN:
        return "scene"
    if args.is_trainer_file(target):
        return "trainer file"
    if (path / "run.json").is_file():
        return "run"
    if (path / "run_logs").is_dir() or any(path.glob("*/checkpoint.pt")):
        return "official run"
    if any(path.glob("*/run.json")):
        raise UsageError(f"'{target}' holds runs. Give one of them, or use mla-gym compare.")
    name = path.name.lower().removesuffix(".meta")
    if name.endswith((".onnx", ".nn", ".sentis")):
        return "model"
    if name.endswith(".safetensors") or (
        name.endswith(".zip") and (path.parent / "run.json").is_file()
    ):
        return "model"
    return "recording" if name.endswith(".demo") or any(path.glob("*.demo")) else "scene"


def _show(report: dict[str, Any]) -> None:
    output.say(f"{report['kind'].capitalize()} {report['target']}", "bold")
    _show_facts(report)
    for name, behavior in report.get("behaviors", {}).items():
        output.say(f"\nBehavior {name}", "bold")
        _show_facts(behavior)
        if "random_play" in behavior:
            show_random_play(behavior["random_play"])
            output.say()
            output.say(f"To train it: {behavior['train']}")
    for use in filter(report.get, _USES):
        output.say_table([use.capitalize(), ""], report[use].items())
    for name, verdict in report.get("fit", {}).items():
        output.say(f"{'Fits' if verdict['fits'] else 'Does not fit'} {name}", "bold")
        for line in verdict["differences"]:
            output.say(f"  - {line}")
    for path in report.get("frames", ()):
        output.say(f"Saved {path}")
    for warning in report.get("warnings", ()):
        output.say(f"Warning: {warning}", "yellow")
    if "findings" in report:
        _show_findings(report["findings"])


def _show_findings(findings: list[dict[str, str]]) -> None:
    for finding in findings:
        output.say()
        output.say(output.paragraph(f"Finding: {finding['message']}"), "yellow")
    if not findings:
        output.say("\nNo findings: this play has shown none of the usual mistakes.")


def _show_facts(report: dict[str, Any]) -> None:
    hidden = ("kind", "target", "train")
    rows = [
        (key.replace("_", " ").capitalize(), _in_words(value))
        for key, value in report.items()
        if key not in hidden and not isinstance(value, list | dict)
    ]
    output.say_table(["", ""], rows)
    for key in ("sensors", "inputs"):
        if items := report.get(key):
            headings = [heading.capitalize() for heading in items[0]]
            headings[0] = key.capitalize().removesuffix("s")
            output.say_table(headings, [list(map(_in_words, item.values())) for item in items])


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " x ".join(map(str, value))
    if isinstance(value, tuple):
        return "{:.3g} to {:.3g}".format(*value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "unknown" if value is None else str(value)
