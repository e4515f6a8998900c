"""Checkpoints. Each is one moment of the whole run, and counts once its manifest is written.

The manifest is `checkpoints/<steps of all behaviors>.json`. It holds the lessons and the turn of
self-play, and names the files of each behavior. Those are written first, so a run that is killed at
any time leaves its last checkpoint whole. Its models are *delivered* to the top of the run folder
afterwards, and again when a run is resumed, in case it was killed in between.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mla_gym.errors import UsageError, warn
from mla_gym.files.run_index import FORMAT
from mla_gym.files.validation import DamagedFileError
from mla_gym.files.writing import remove_file
from mla_gym.policies.onnx.model_file import is_whole_model
from mla_gym.steps import Array
from mla_gym.training.checkpoints.behavior_files import BehaviorFiles
from mla_gym.training.checkpoints.manifests import (
    CurriculumState,
    Manifest,
    Manifests,
    worth_keeping,
)
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.legacy.official_run import OfficialRun


class Checkpoint(NamedTuple):
    """A manifest, and the state of each learner that it names."""

    manifest: Manifest
    states: dict[str, dict[str, Array]]


class Checkpoints:
    """All checkpoints of a run folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.manifests = Manifests(folder.path)

    def files_of(self, behavior: str) -> BehaviorFiles:
        """Return the files of a behavior of which the run has a record."""
        return BehaviorFiles(self._folder.path, self._folder.run.behaviors[behavior])

    def newest(self) -> Checkpoint:
        """Return the newest that is not damaged. A run that has had none yet gives an empty one."""
        numbers = self.manifests.numbers()
        for number in reversed(numbers):
            try:
                manifest = self._read_manifest(number)
                files = {name: self.files_of(name) for name in manifest.steps}
                states = {name: files[name].read_state(at) for name, at in manifest.steps.items()}
                return Checkpoint(manifest, states)
            except UsageError as error:
                warn(f"A checkpoint is passed over. {error}")
        checkpoint = self._newest_of_earlier_formats()
        if numbers and not checkpoint.states:
            raise self._none_loads()
        return checkpoint

    def starting_point(self) -> Checkpoint:
        """Return the newest, with the lessons and the ratings of a run that is being taken over."""
        checkpoint = self.newest()
        settings = self._folder.run.settings
        is_taking_over = settings.takes_over and not checkpoint.manifest.steps
        if is_taking_over and (official := OfficialRun.at(Path(settings.initialize_from or ""))):
            checkpoint.manifest.curriculum.lessons = official.lessons()
            checkpoint.manifest.self_play.ratings = official.ratings()
        return checkpoint

    def set_aside_after(self, manifest: Manifest) -> None:
        """Rename what is ahead of the checkpoint from which a run goes on."""
        self.manifests.set_aside_after(manifest.number)
        for name in self._folder.run.behaviors:
            self.files_of(name).set_aside_after(manifest.steps.get(name, -1))

    def tidy_up(self, manifest: Manifest, keep: Mapping[str, int]) -> None:
        """Remove what a new checkpoint has outdated. `keep` has each `keep_checkpoints`."""
        for name, steps in manifest.steps.items():
            self.files_of(name).remove_replays_before(steps)
        self.remove_surplus(keep)

    def deliver(self, manifest: Manifest) -> dict[str, Path]:
        """Bring the newest models and `run.json` up to a checkpoint, and return the models."""
        run = self._folder.run
        models = {}
        is_out_of_date = run.lessons != manifest.curriculum.lessons
        run.lessons = dict(manifest.curriculum.lessons)
        for name, steps in manifest.steps.items():
            record = run.behaviors[name]
            files = self.files_of(name)
            if steps and (record.delivered_steps != steps or not is_whole_model(files.model)):
                is_out_of_date = True
                if not files.deliver(steps):
                    models[name] = files.model_at(steps)
                    continue
                record.delivered_steps = steps
            models[name] = files.model
        if is_out_of_date and run.format == FORMAT:  # an earlier format changes only if it trains
            self._folder.save()
        return {name: model for name, model in models.items() if model.is_file()}

    def remove_surplus(self, keep: Mapping[str, int]) -> None:
        """Remove the checkpoints that are not worth keeping. What cannot be read is left alone."""
        behaviors = self._folder.run.behaviors
        readable = self.manifests.readable()
        manifests = [manifest for manifest in readable if manifest.steps.keys() <= behaviors.keys()]
        kept = worth_keeping(manifests, {name: keep.get(name, 0) for name in behaviors})
        needed = {
            pair
            for manifest in manifests
            if manifest.number in kept
            for pair in manifest.steps.items()
        }
        for manifest in manifests:
            if manifest.number not in kept:
                remove_file(self.manifests.path_of(manifest.number))
                for name, steps in manifest.steps.items() - needed:
                    self.files_of(name).remove(steps)

    def _newest_of_earlier_formats(self) -> Checkpoint:
        """Put a checkpoint together from each behavior's newest state of format 1 or 2."""
        lessons = CurriculumState(lessons=self._folder.run.lessons)
        checkpoint = Checkpoint(Manifest(curriculum=lessons), {})
        for name in self._folder.run.behaviors:
            files = self.files_of(name)
            for steps in reversed(files.old_steps()):
                try:
                    checkpoint.states[name] = files.read_state(steps)
                except DamagedFileError as error:
                    warn(f"A checkpoint is passed over. {error}")
                    continue
                checkpoint.manifest.steps[name] = steps
                break
            # Starting afresh would overwrite what has been trained.
            if name not in checkpoint.states and (files.old_steps() or files.model.exists()):
                raise self._none_loads()
        return checkpoint

    def _read_manifest(self, number: int) -> Manifest:
        manifest = self.manifests.read(number)
        if strangers := manifest.steps.keys() - self._folder.run.behaviors.keys():
            path = self.manifests.path_of(number)
            raise DamagedFileError.of(path, f"run.json lacks {sorted(strangers)}.")
        return manifest

    def _none_loads(self) -> UsageError:
        return UsageError(f"'{self._folder.path}' holds no checkpoint that loads. Start a new run.")
