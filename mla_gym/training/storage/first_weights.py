"""The weights of another run that a new behavior starts from: `init_path` and `initialize_from`."""

from pathlib import Path
from typing import NamedTuple

from mla_gym.errors import UsageError, warn
from mla_gym.files.paths import safe_name, user_path
from mla_gym.files.shell import command_line
from mla_gym.steps import Array
from mla_gym.training.settings.run_settings import RunSettings
from mla_gym.training.settings.section import merged
from mla_gym.training.storage import upgrade
from mla_gym.training.storage.arrays import read_arrays
from mla_gym.training.storage.checkpoints import Checkpoints
from mla_gym.training.storage.official_run import OfficialRun, model_beside
from mla_gym.training.storage.official_weights import NoCounterpartError, OfficialCheckpoint
from mla_gym.training.storage.run_file import BehaviorRecord
from mla_gym.training.storage.run_folder import RunFolder


class FirstWeights(NamedTuple):
    """A learner's state from another run, with its source and the steps to go on from."""

    source: Path
    state: dict[str, Array]
    steps: int = 0


def first_weights(
    settings: RunSettings, behavior: str, record: BehaviorRecord
) -> FirstWeights | None:
    """Return those that the settings name for a behavior, if any.

    As in `mlagents-learn`, an `init_path` without a folder names one of the source's checkpoints.
    A checkpoint of that trainer also sets what the behavior's record has `inherited`.
    """
    init_path = None if settings.takes_over else settings.for_behavior(behavior).init_path
    source = settings.initialize_from
    if init_path and not (source and Path(init_path).name == init_path):
        source = init_path
        init_path = None
    if not source:
        return None
    path = user_path(source)
    if official := OfficialRun.at(path):
        is_named_for_it = source != settings.initialize_from and official.file
        file = official.file if is_named_for_it else official.checkpoint_of(behavior, init_path)
        return _of_mlagents_learn(file, settings, behavior, record) if file else None
    if path.suffix.lower() == ".onnx":
        raise _clone_instead(path, "A model for Unity is only for playing.", path, settings)
    if path.is_dir():
        return _of_a_run(RunFolder.open(path), behavior, init_path, record)
    return _of_a_file(path, record)


def _of_a_run(
    folder: RunFolder, behavior: str, file_name: str | None, record: BehaviorRecord
) -> FirstWeights | None:
    path = folder.path
    names = list(folder.run.behaviors)
    if folder.is_of_format_1:
        raise UsageError(f"'{path}' has the networks of release 0.1, so it can only be resumed.")
    if behavior not in names and len(names) != 1:
        warn(f"'{path}' has not trained {behavior!r}, which starts afresh.")
        return None
    name = behavior if behavior in names else names[0]
    if network := folder.run.behaviors[name].inherited.get("network_settings"):
        record.inherited = {"network_settings": network}
    checkpoints = Checkpoints(folder)
    if file_name:
        return _of_a_file(checkpoints.files_of(name).folder / "checkpoints" / file_name, record)
    if not (state := checkpoints.newest().states.get(name)):
        raise UsageError(f"'{path}' holds no checkpoint of {name!r} to start from.")
    return FirstWeights(path, state)


def _of_a_file(file: Path, record: BehaviorRecord) -> FirstWeights:
    if file.suffix not in (".safetensors", ".zip") or not file.is_file():
        raise UsageError(
            f"Cannot start from '{file}'. Give a run folder or a results folder, or a checkpoint "
            "in one: a .safetensors, .zip or .pt file."
        )
    is_old = file.suffix == ".zip"
    return FirstWeights(
        file, upgrade.read_state(file, None, record) if is_old else read_arrays(file)
    )


def _of_mlagents_learn(
    file: Path, settings: RunSettings, behavior: str, record: BehaviorRecord
) -> FirstWeights:
    try:
        checkpoint = OfficialCheckpoint(file)
    except NoCounterpartError as error:
        raise _clone_instead(file, str(error), model_beside(file), settings) from None
    _inherit(checkpoint, settings, behavior, record)
    own = record.settings_under(settings, behavior)
    refusal = f"{behavior!r} cannot start from '{file}'."
    if (own.trainer_type == "sac") != (checkpoint.trainer_type == "sac"):
        raise UsageError(f"{refusal} Give it the trainer_type {checkpoint.trainer_type}.")
    try:
        state = checkpoint.state_for(record.blueprint(own, {}))
    except KeyError:
        raise UsageError(f"{refusal} It was trained on other sensors than the scene's.") from None
    except ValueError as error:
        raise UsageError(f"{refusal} {error}") from None
    return FirstWeights(file, state, checkpoint.steps if settings.takes_over else 0)


def _inherit(
    checkpoint: OfficialCheckpoint, settings: RunSettings, behavior: str, record: BehaviorRecord
) -> None:
    """Give a behavior the checkpoint's network, and warn if a trainer file asks for another."""
    record.inherited = {"network_settings": checkpoint.network_settings()}
    if settings.leaves_the_algorithm_open:
        record.inherited["trainer_type"] = checkpoint.trainer_type
        record.plays_as_a_team = False
    stated = settings.for_behavior(behavior).network_settings.model_dump()
    kept = merged(stated, record.inherited["network_settings"])
    differing = [
        key for key in stated if kept[key] != stated[key] and key != "goal_conditioning_type"
    ]
    if differing and (settings.config is not None or settings.overrides):
        listing = ", ".join(f"{key}: {kept[key]}" for key in differing)
        warn(f"Unlike the trainer file or a flag, {behavior!r} keeps its checkpoint's {listing}.")


def _clone_instead(source: Path, cause: str, model: Path, settings: RunSettings) -> UsageError:
    """Return an error with the two commands that record a model's play, and clone that."""
    scene = settings.scene or "SCENE"
    recording = f"{safe_name(model.stem)}.demo"
    playing = ["--policy", model, "--episodes", 100, "--record", recording]
    return UsageError(
        f"Cannot start from '{source}'. {cause} Record its play, and clone that:\n"
        f"  {command_line('run', scene, *playing)}\n"
        f"  {command_line('train', scene, '--demo', recording)}"
    )
