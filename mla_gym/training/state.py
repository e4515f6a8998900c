"""All that a run has learned and reached, and how that is restored and saved."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from mla_gym.diagnosis.findings import Finding
from mla_gym.errors import ExportError
from mla_gym.evaluation.scores import FEWEST_SCORED, Scores
from mla_gym.files.writing import is_unfinished, remove_file
from mla_gym.policies.simple import generator
from mla_gym.specs import bare_name, has_teams, in_order
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.algorithms.off_policy import OffPolicyAlgorithm
from mla_gym.training.checkpoints.checkpoints import Checkpoint, Checkpoints
from mla_gym.training.checkpoints.manifests import CheckpointScore, best_of, scores_of
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.config.scene_options import digest_of_conditions
from mla_gym.training.curriculum import Curriculum
from mla_gym.training.learners import new_learner, resumed_learner
from mla_gym.training.models.onnx_models import for_unity
from mla_gym.training.reports.marks import Mark
from mla_gym.training.reports.report import Report
from mla_gym.training.self_play import SelfPlay
from mla_gym.training.watch import Watch


class RunState:
    """A run's learners, lessons and self-play.

    Args:
        folder: The run's.
        start: The checkpoint that it goes on from.

    Attributes:
        learners: Those so far, by their behaviors' names without a team.
        reports: The report of each.
        watches: What looks for the findings about each.
        models: The newest model for Unity of each that has one.
        curriculum: The lessons.
        start_of_lessons: When the present ones began, on the workers' clock.
        self_play: Whose turn it is.
        learners_by_team: The same learners, by their behaviors' names with the team.
    """

    def __init__(self, folder: RunFolder, start: Checkpoint) -> None:
        self._folder = folder
        self._settings = folder.run.settings
        self._checkpoints = Checkpoints(folder)
        self._manifest, self._stored_states = start
        self.learners: dict[str, Algorithm] = {}
        self.reports: dict[str, Report] = {}
        self.watches: dict[str, Watch] = {}
        self.models: dict[str, Path] = {}
        self.curriculum = Curriculum(self._settings.curricula, self._manifest.curriculum)
        self.start_of_lessons = 0
        rng = generator(self._settings.seed, "self-play", str(self._manifest.number))
        self.self_play = SelfPlay(self._manifest.self_play, rng)
        self.learners_by_team: dict[str, Algorithm] = {}
        self._steps_at_start: dict[str, int] = {}
        self._kept_steps: dict[str, int] = {}
        self._versions: dict[str, int] = {}  # of the weights in the last checkpoint
        self._saved_number = self._manifest.number

    @property
    def unfinished(self) -> dict[str, Algorithm]:
        """The learners that have steps left to make, by their behaviors."""
        return {name: learner for name, learner in self.learners.items() if not learner.is_finished}

    @property
    def advanced(self) -> list[str]:
        """The behaviors that have made steps since the run began or was resumed."""
        learners = self.learners.items()
        return [name for name, learner in learners if learner.steps > self._steps_at_start[name]]

    @property
    def rivals(self) -> list[str]:
        """The behaviors, with their teams, that learn against each other.

        Their returns in training say nothing, since each one's opponent improves too.
        """
        candidates = self.self_play.players, self.learners_by_team
        return in_order(next(filter(has_teams, candidates), ()))

    @property
    def findings(self) -> list[Finding]:
        """Those about all behaviors."""
        return [finding for watch in self.watches.values() for finding in watch.findings]

    def has_rivals(self, name: str) -> bool:
        """Tell whether any team of a behavior is among `rivals`."""
        return name in map(bare_name, self.rivals)

    def begin(self) -> None:
        """Bring the folder of a killed run in line with its checkpoint, once the records stand."""
        if not self._stored_states:  # format 1 has had no record to find its checkpoints by
            manifest, self._stored_states = self._checkpoints.newest()
            self._manifest.steps = manifest.steps
            self._saved_number = manifest.number
        self._checkpoints.set_aside_after(self._manifest)
        for file in filter(is_unfinished, self._folder.path.rglob(".*")):
            remove_file(file)
        self.models = self._checkpoints.deliver(self._manifest)

    def add_learner(self, name: str) -> Algorithm:
        """Make the learner and the report of a behavior of which the run has a record."""
        record = self._folder.run.behaviors[name]
        files = self._checkpoints.files_of(name)
        earlier_return = None
        if stored := self._stored_states.pop(name, None):
            steps = self._manifest.steps[name]
            learner = resumed_learner(self._settings, name, record, files, stored, steps)
        else:
            learner, earlier_return = new_learner(self._settings, name, record)
        tensorboard = self._folder.path / "tensorboard" / files.model.stem
        self.reports[name] = Report(files.folder, tensorboard, learner.settings, learner.steps)
        self.watches[name] = Watch(learner, self.reports[name], earlier_return)
        self.learners[name] = learner
        self._steps_at_start[name] = learner.steps
        return learner

    def advance(self, now: int) -> bool:
        """Begin the lessons and the turns that are due, and tell whether the scene is reset.

        Args:
            now: When the next round starts, on the workers' clock.
        """
        learners = self.learners.items()
        shares = {
            name: learner.steps / max(1, learner.settings.max_steps) for name, learner in learners
        }
        met = self.curriculum.advance(shares)
        if met:
            self.start_of_lessons = now
        sides_change = self.self_play.advance()
        for name in self.unfinished:
            steps = self.learners[name].steps
            if met:
                lessons = [self.curriculum.lesson_names[parameter] for parameter in met]
                self.reports[name].begin_lessons(steps, lessons, now)
            if sides_change and name in self.self_play.pools:
                self.reports[name].marks.add(Mark(steps=steps, kind="sides"))
        return sides_change or any(criteria.require_reset for criteria in met.values())

    def mark_resumption(self) -> None:
        """Note on the charts where each behavior goes on from."""
        for name in self.unfinished:
            if steps := self.learners[name].steps:
                self.reports[name].marks.add(Mark(steps=steps, kind="resumption"))

    def kept_steps(self, name: str) -> int:
        """Return a behavior's steps in the last checkpoint that was made to be kept."""
        return self._kept_steps.get(name, self._steps_at_start[name])

    def elo_of(self, name: str) -> float | None:
        """Return a behavior's rating, if it plays itself."""
        pool = self.self_play.pools.get(name)
        return pool.ratings.elo if pool else None

    def summarize(self, name: str) -> dict[str, float]:
        """Write a behavior's summary, and return its metrics by their tags."""
        steps = self.learners[name].steps
        return self.reports[name].summarize(steps, self.curriculum.positions, self.elo_of(name))

    def save(self, kept_for: Collection[str]) -> None:
        """Write a checkpoint. A learner that has diverged, or fails to save, keeps its last state.

        Args:
            kept_for: The behaviors among whose `keep_checkpoints` it counts.
        """
        self._kept_steps |= {name: self.learners[name].steps for name in kept_for}
        changed = [learner for learner in self.learners.values() if self._has_changed(learner)]
        try:
            _call_each(functools.partial(self._write_files, learner) for learner in changed)
        finally:
            if self._manifest.number > self._saved_number:
                self._commit(kept_for)

    def close(self) -> None:
        """Write the last summaries and the charts, after `save`."""
        try:
            _call_each(functools.partial(self._sum_up, name) for name in self.advanced)
        finally:
            _call_each(report.close for report in self.reports.values())

    def note_random_play(self, scores: Mapping[str, Scores]) -> None:
        """Draw the return of random play on the learning curves. Its scores are by team."""
        for name, report in self.reports.items():
            own = _of_all_teams(scores, name)
            if len(own.returns) >= FEWEST_SCORED:
                self.watches[name].note_random_play(own)
                report.marks.flush()
                report.draw_curve(name)

    def judge(self, final: Sequence[Mapping[str, Scores]]) -> None:
        """Look for the last findings, with the final scores by team in each way of playing."""
        has_lessons = any(self.curriculum.positions.values())
        for name in self.advanced:
            own = [_of_all_teams(scores, name) for scores in final]
            self.watches[name].judge(own, self.has_rivals(name), has_lessons)

    def note_points(self, points: Mapping[str, Mapping[int, float]]) -> None:
        """Store what checkpoints have scored against each other, by behavior and steps."""
        self._checkpoints.manifests.write_points(points)
        self._checkpoints.remove_surplus(self._counts_to_keep())

    def best_steps(self) -> dict[str, int]:
        """Return where each behavior's best checkpoint is, if it has one that can be judged."""
        manifests = self._checkpoints.manifests.readable()
        best = {name: best_of(scores_of(name, manifests)) for name in self.learners}
        return {name: steps for name, steps in best.items() if steps}

    def _counts_to_keep(self) -> dict[str, int]:
        return {name: learner.settings.keep_checkpoints for name, learner in self.learners.items()}

    def _has_changed(self, learner: Algorithm) -> bool:
        """Tell whether a learner is fit to save, and differs from its state in the manifest."""
        saved = self._manifest.steps.get(learner.behavior), self._versions.get(learner.behavior, 0)
        return not learner.has_diverged and saved != (learner.steps, learner.version)

    def _write_files(self, learner: Algorithm) -> None:
        """Write a learner's part of a checkpoint, and only then enter it in the next manifest."""
        name = learner.behavior
        files = self._checkpoints.files_of(name)
        if learner.steps == self._manifest.steps.get(name):
            learner.steps += 1  # a last update has followed the checkpoint, which must not change
        self.reports[name].flush()
        files.write_state(learner.steps, learner.state())
        if isinstance(learner, OffPolicyAlgorithm) and learner.saves_replay:
            files.write_replay(learner.steps, learner.replay.state() if learner.replay else {})
        if learner.steps:
            with contextlib.suppress(ExportError):  # delivering the model tells of it
                package = self._folder.run.behaviors[name].package
                files.write_model(learner.steps, for_unity(learner.actor, package))
            self._manifest.scores[name] = self._score_of(name)
        if pool := self.self_play.pools.get(name):
            pool.note(learner.steps)
        self._manifest.steps[name] = learner.steps
        self._versions[name] = learner.version

    def _score_of(self, name: str) -> CheckpointScore:
        recent = self.reports[name].recent
        return CheckpointScore(
            lesson=sum(self.curriculum.positions.values()),
            episodes=len(recent.returns),
            mean_return=recent.mean,
            returns=list(recent.returns),
            in_groups=recent.in_groups,
            has_rivals=self.has_rivals(name),
            conditions=digest_of_conditions(self._settings, self._folder.run.game),
            elo=self.elo_of(name),
        )

    def _commit(self, kept_for: Collection[str]) -> None:
        """Write the manifest, and only then the files that follow from it."""
        manifest = self._manifest
        manifest.kept_for = sorted(kept_for)
        self.self_play.save()
        self._checkpoints.manifests.write(manifest)
        self._saved_number = manifest.number
        self.models = self._checkpoints.deliver(manifest)
        self._checkpoints.tidy_up(manifest, self._counts_to_keep())

    def _sum_up(self, name: str) -> None:
        report = self.reports[name]
        if self.learners[name].steps > report.last_summary:
            self.summarize(name)
        report.draw_curve(name)
        if pool := self.self_play.pools.get(name):
            report.draw_ratings(name, pool.ratings.history)


def _of_all_teams(scores: Mapping[str, Scores], name: str) -> Scores:
    return Scores.join(own for behavior, own in scores.items() if bare_name(behavior) == name)


def _call_each(functions: Iterable[Callable[[], object]]) -> None:
    """Call all functions in turn, even if one raises. The error goes on after the last."""
    with contextlib.ExitStack() as stack:
        for function in reversed(list(functions)):
            stack.callback(function)
