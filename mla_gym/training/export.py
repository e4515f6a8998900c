"""Models for Unity from a run folder's checkpoints, without the scene."""

from pathlib import Path

from mla_gym.errors import MissingExtraError

try:
    from mla_gym.training.networks.actor import Actor
    from mla_gym.training.storage.checkpoints import Checkpoints
except ImportError as error:
    raise MissingExtraError.of("train", error) from error

from mla_gym.errors import Mention, UsageError, suggestion
from mla_gym.export.model import write_model
from mla_gym.steps import Array
from mla_gym.training.networks.for_unity import for_unity
from mla_gym.training.networks.weights import load_weights, part_of
from mla_gym.training.storage import upgrade
from mla_gym.training.storage.run_folder import RunFolder


def export_run(
    path: Path,
    behavior: str | None,
    step: int | None,
    package: str | None,
    samples: bool | None,
    out: Path | None,
) -> list[Path]:
    """Export the newest checkpoint of each behavior, or a chosen one, and return the files.

    Unless a folder `out` is given, each takes the place of that checkpoint's model in the run.
    `samples` is as `for_unity` takes it.
    """
    folder = RunFolder.open(path)
    if folder.is_of_format_1:
        upgrade.recover_record(folder)
    checkpoints = Checkpoints(folder)
    models = []
    for name, state in _chosen_states(folder, checkpoints, behavior, step).items():
        record = folder.run.behaviors[name]
        settings = folder.run.settings.for_behavior(name, record.traits)
        actor = Actor(record.blueprint(settings, state))
        try:
            load_weights(actor, part_of(state, "actor"))
        except RuntimeError as error:
            raise UsageError(
                f"The checkpoint of {name!r} does not fit what run.json says of it. Undo any edits "
                f"to that file. {str(error)[:300]}"
            ) from None
        files = checkpoints.files_of(name)
        in_the_run = files.model if step is None else files.model_at(step)
        model = for_unity(actor, package or record.package, samples)
        models.append(write_model(model, out / record.model if out else in_the_run))
    return models


def _chosen_states(
    folder: RunFolder, checkpoints: Checkpoints, behavior: str | None, step: int | None
) -> dict[str, dict[str, Array]]:
    """Return the states to export, by behavior. One that has made no step has none."""
    found = {name: checkpoints.files_of(name).steps() for name in folder.run.behaviors}
    names = [name for name, steps in found.items() if any(steps)]
    nothing_there = UsageError(f"'{folder.path}' holds no checkpoint to export.")
    if not names:
        raise nothing_there
    if behavior:
        if behavior not in names:
            listing = f" must be one of {names}.{suggestion(behavior, names)}"
            raise UsageError(Mention.of("behavior"), listing)
        names = [behavior]
    if step is None:
        newest = checkpoints.newest().states
        if not (states := {name: newest[name] for name in names if name in newest}):
            raise nothing_there
        return states
    if len(names) > 1:
        raise UsageError(
            "Each behavior has its own steps. Choose one with ", Mention.of("behavior"), "."
        )
    if step not in found[names[0]]:
        raise UsageError(Mention.of("step"), f" must be one of {found[names[0]]}; got {step}.")
    return {names[0]: checkpoints.files_of(names[0]).read_state(step)}
