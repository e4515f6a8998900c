"""A run is killed, or finds its disk full, at each of its writes in turn."""

import contextlib
import errno
import itertools
import shutil
from pathlib import Path

import games
import pytest
from games import quick

import mla_gym
from mla_gym import training
from mla_gym.policies.references import models_of_run
from mla_gym.training.checkpoints.manifests import Manifests
from mla_gym.training.state import RunState

RUN = Path("run")
SETTINGS = {
    "one behavior": (games.Aim, quick(steps=128, checkpoint_interval=64, keep_checkpoints=1)),
    "self-play": (games.Duel, quick(steps=16, self_play={"save_steps": 8, "team_change": 16})),
}


def train(scene, config, out=RUN, **options):
    options = {"if_taken": "continue", "eval_episodes": 0, "seed": 0, **options}
    return training.train(scene, config, out=out, **options)


@contextlib.contextmanager
def around_each_write(function, methods=("write_bytes", "replace", "unlink", "touch")):
    """Call a function ahead of each write, rename and removal of a file in the run folder."""

    def watched(original):
        def method(path, *arguments, **options):
            if not is_inside and path.absolute().is_relative_to(RUN.absolute()):
                is_inside.append(True)
                try:
                    function(path)
                finally:
                    is_inside.clear()
            return original(path, *arguments, **options)

        return method

    is_inside = []
    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(Path, name, watched(getattr(Path, name)))
        yield


def files_of_checkpoints(folder):
    """Return the content of each file that a manifest has made part of a checkpoint."""
    files = {}
    for manifest in Manifests(folder).readable():
        paths = [folder / f"checkpoints/{manifest.number}.json"]
        for name, steps in manifest.steps.items():
            own = folder / "behaviors" / name if len(manifest.steps) > 1 else folder
            paths += own.glob(f"checkpoints/{steps}.*")
        files |= {path: path.read_bytes() for path in paths}
    return files


def assert_the_models_follow_from_the_newest_manifest(folder, models):
    for manifest in Manifests(folder).readable()[-1:]:
        for name, steps in manifest.steps.items():
            own = folder / "behaviors" / name if len(manifest.steps) > 1 else folder
            if steps:
                assert models[name].read_bytes() == (own / f"checkpoints/{steps}.onnx").read_bytes()


def assert_that_it_goes_on_to_its_end(folder, scene, config):
    before = files_of_checkpoints(folder)
    if before:
        assert_the_models_follow_from_the_newest_manifest(folder, models_of_run(folder))
    with around_each_write(lambda _: None):
        run = train(scene, config, folder)
    assert min(run.steps.values()) >= config["default_settings"]["max_steps"]
    assert all(path.read_bytes() == data for path, data in before.items() if path.exists())
    assert_the_models_follow_from_the_newest_manifest(
        folder, {name: folder / f"{name}.onnx" for name in run.steps}
    )
    assert [path.name for path in folder.rglob(".*")] in ([], [".lock"])


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_run_that_is_killed_at_any_write_goes_on_and_delivers_its_newest_model(kind):
    """A copy of the folder is what a kill at that moment would have left."""
    copies = {}

    def copy(_):
        files = frozenset((path, path.stat().st_size) for path in RUN.rglob("*") if is_ours(path))
        if files not in copies:
            skipped = shutil.ignore_patterns(".lock")  # which Windows lets nobody read
            copies[files] = shutil.copytree(RUN, Path(f"killed-{len(copies)}"), ignore=skipped)
            if (RUN / ".lock").exists():
                (copies[files] / ".lock").touch()

    def is_ours(path):
        return "tensorboard" not in path.parts

    with around_each_write(copy):
        train(*SETTINGS[kind])
    assert len(copies) > 20
    for folder in copies.values():
        assert_that_it_goes_on_to_its_end(folder.absolute(), *SETTINGS[kind])


@pytest.mark.parametrize("stays_full", [False, True])
def test_a_full_disk_at_any_write_is_an_error_and_harms_no_checkpoint(stays_full):
    scene, config = SETTINGS["one behavior"]
    for first_failure in itertools.count():
        writes = itertools.count()
        stored = {}

        def fail(path, writes=writes, first_failure=first_failure, stored=stored):
            for file, data in files_of_checkpoints(RUN).items():
                assert stored.setdefault(file, data) == data
            number = next(writes)
            if number == first_failure or (stays_full and number > first_failure):
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with around_each_write(fail, ("write_bytes", "replace")):
                train(scene, config)
        except OSError:
            assert_that_it_goes_on_to_its_end(RUN.absolute(), scene, config)
            shutil.rmtree(RUN)
        else:
            break
    assert first_failure > 20 and next(writes) == first_failure


def test_a_divergence_leaves_the_last_checkpoint_as_it_was_though_a_lesson_has_passed():
    criteria = {"behavior": "Aim", "measure": "progress", "threshold": 0.5}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    config = quick(steps=1000) | {"environment_parameters": {"level": {"curriculum": lessons}}}
    train(
        games.Aim,
        config,
        overrides={"summary_freq": 64},
        progress=lambda now: now.is_summary and now.stop(),
    )
    before = files_of_checkpoints(RUN)
    overrides = {"hyperparameters.learning_rate": 1e30, "hyperparameters.buffer_size": 999}
    with pytest.raises(mla_gym.TrainingError):
        train(games.Aim, config, overrides=overrides)
    assert files_of_checkpoints(RUN) == before


def test_a_tournament_and_a_last_update_change_no_checkpoint():
    scene, config = SETTINGS["self-play"]
    train(scene, config, checkpoint_every=8)
    before = files_of_checkpoints(RUN)
    train(scene, config, eval_episodes=4)
    assert (RUN / "tournament.json").exists() and files_of_checkpoints(RUN) == before


def test_an_interrupt_just_after_a_checkpoint_gets_a_checkpoint_of_its_own(monkeypatch):
    save = RunState.save
    before = {}

    def save_and_interrupt(state, kept_for):
        monkeypatch.setattr(RunState, "save", save)
        save(state, kept_for)
        before.update(files_of_checkpoints(RUN))
        raise KeyboardInterrupt

    monkeypatch.setattr(RunState, "save", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(games.Aim, quick(checkpoint_interval=128))
    assert Manifests(RUN).numbers() == [128, 129]
    assert before.items() <= files_of_checkpoints(RUN).items()
    assert (RUN / "Aim.onnx").read_bytes() != (RUN / "checkpoints/128.onnx").read_bytes()


def test_a_model_that_was_exported_again_stays_if_the_run_has_nothing_to_do():
    train(*SETTINGS["one behavior"])
    (model,) = training.export_run(RUN, package="2.0.1")
    exported = model.read_bytes()
    assert train(*SETTINGS["one behavior"]).models["Aim"].read_bytes() == exported
