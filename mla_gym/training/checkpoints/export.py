"""Models for Unity from a run folder's checkpoints, without the scene."""

from pathlib import Path
from typing import Literal

import onnx

from mla_gym.errors import Mention, UsageError, suggestion
from mla_gym.export.model import write_model
from mla_gym.files.paths import PathLike, user_path
from mla_gym.files.writing import claim
from mla_gym.steps import Array
from mla_gym.training.checkpoints.checkpoints import Checkpoints
from mla_gym.training.checkpoints.manifests import best_step, step_near
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.legacy.run_files import lacks_its_record, recover_format_1_record


def export_run(
    run: PathLike,
    *,
    step: int | Literal["best"] | None = None,
    behavior: str | None = None,
    package: str | None = None,
    samples: bool | None = None,
    out: PathLike | None = None,
) -> list[Path]:
    """Export a run's checkpoints as models for Unity, and return the files. It needs no scene.

    Args:
        run: The run folder.
        step: The steps of a checkpoint, to within 2%, or "best". Left out, it is the newest.
        behavior: The only one to export.
        package: The game's ML-Agents package, if it is not the one that was trained on.
        samples: Whether a model can sample its actions. By default it does as in training.
        out: A folder for the models. With a `step`, each is named `<behavior>-<steps>.onnx`. A name
            that another model has gets a number. Left out, the newest model takes the place of the
            run's own, and one of a `step` goes into the run's `exports` if it differs from that
            checkpoint's.
    """
    folder = open_for_export(run, out)
    models = []
    for name, (steps, state) in _chosen(folder, behavior, step).items():
        files = Checkpoints(folder).files_of(name)
        model = files.export(state, package, samples)
        numbered = f"{files.model.stem}-{steps}.onnx"
        if out:
            models.append(write_into(out, numbered if step else files.model.name, model))
        elif step is None:
            models.append(write_model(model, files.model))
        elif _holds(files.model_at(steps), model):
            models.append(files.model_at(steps))
        else:
            models.append(write_into(folder.path / "exports", numbered, model))
    return models


def open_for_export(run: PathLike, out: PathLike | None) -> RunFolder:
    """Open a run folder of any format, once the place for its models has been checked."""
    if out and user_path(out).suffix.lower() == ".onnx" and not user_path(out).is_dir():
        raise UsageError(Mention.of("out"), " names a folder for the models, and not a file.")
    folder = RunFolder.open(user_path(run))
    if lacks_its_record(folder.path, folder.run):
        recover_format_1_record(folder.path, folder.run)
    return folder


def trained_behaviors(folder: RunFolder, behavior: str | None) -> list[str]:
    """Return the behaviors that have made a step, or just the one that is asked for."""
    checkpoints = Checkpoints(folder)
    names = [name for name in folder.run.behaviors if any(checkpoints.files_of(name).steps())]
    if not names:
        raise _nothing_there(folder)
    if behavior and behavior not in names:
        listing = f" must be one of {names}.{suggestion(behavior, names)}"
        raise UsageError(Mention.of("behavior"), listing)
    return [behavior] if behavior else names


def write_into(folder: PathLike, name: str, model: onnx.ModelProto) -> Path:
    """Store a model under a name, which is numbered if another model has it."""

    def check(path: Path) -> None:
        if path.exists() and not _holds(path, model):
            raise FileExistsError

    return write_model(model, claim(user_path(folder) / name, check)[0])


def _chosen(
    folder: RunFolder, behavior: str | None, step: int | str | None
) -> dict[str, tuple[int, dict[str, Array]]]:
    """Return the steps and the state to export, for each behavior that has made a step."""
    checkpoints = Checkpoints(folder)
    names = trained_behaviors(folder, behavior)
    if step is None:
        manifest, states = checkpoints.newest()
        if not states.keys() & names:
            raise _nothing_there(folder)
        return {name: (manifest.steps[name], states[name]) for name in names if name in states}
    stored = checkpoints.files_of(names[0]).steps()
    if step == "best":
        wanted = {name: best_step(folder.path, name) for name in names}
    elif len(names) > 1:
        raise UsageError(
            "Each behavior has its own steps. Choose one with ", Mention.of("behavior"), "."
        )
    elif isinstance(step, int) and (near := step_near(step, stored)) is not None:
        wanted = {names[0]: near}
    else:
        raise UsageError(Mention.of("step"), f" must be one of {stored}, or best; got {step!r}.")
    return {name: (at, checkpoints.files_of(name).read_state(at)) for name, at in wanted.items()}


def _nothing_there(folder: RunFolder) -> UsageError:
    return UsageError(f"'{folder.path}' holds no checkpoint to export.")


def _holds(path: Path, model: onnx.ModelProto) -> bool:
    return path.is_file() and path.read_bytes() == model.SerializeToString()
