"""A run from start to end: from locking its folder to the scores of its exported models."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from mla_gym import analytics
from mla_gym.envs.core.selection import EXCHANGES_FOR_A_FULL_LIST
from mla_gym.errors import GameQuitError, Mention, MissingExtraError, UsageError, warn
from mla_gym.options import parse_options
from mla_gym.protocol.trainer_codec import unity_package
from mla_gym.scenes.fingerprint import fingerprint
from mla_gym.specs import bare_name
from mla_gym.training.checkpoints.final_scores import read_final_scores, write_final_scores
from mla_gym.training.curriculum import Curriculum
from mla_gym.training.interrupts import Interrupts, Terminated
from mla_gym.training.request import Request
from mla_gym.training.results import Progress, Run
from mla_gym.training.time_limit import Clock, TimeLimit
from mla_gym.training.trust import Command
from mla_gym.training.workers.messages import Launch, later_seed
from mla_gym.training.workers.placement import worker_pool
from mla_gym.training.workers.pool import WorkerPool

try:
    from mla_gym.training.checkpoints.checkpoints import Checkpoint, Checkpoints
except ImportError as error:
    raise MissingExtraError.of("train", error) from error

if TYPE_CHECKING:  # these load torch, which takes seconds. The game starts meanwhile
    from mla_gym.training.loop import Loop
    from mla_gym.training.progress import ProgressReporter
    from mla_gym.training.roles import Roles
    from mla_gym.training.state import RunState

logger = logging.getLogger(__name__)


class Trainer:
    """Carries out a request. However that ends, what has been learned is saved and exported.

    Args:
        request: What to do.
        progress: The function that `train` takes under that name.
        clock: Tells the time for time limits, autosaves and reports of progress.

    Attributes:
        result: What the run has left so far, also after an error or an interrupt.
        has_advanced: Whether any behavior has made steps, once the run is over.
    """

    def __init__(
        self,
        request: Request,
        progress: Callable[[Progress], object] = lambda progress: None,
        clock: Clock = time.monotonic,
    ) -> None:
        self._request = request
        self._settings = request.settings
        self._progress = progress
        self._clock = clock
        self._folder = request.folders.open(request.settings)
        self._interrupts = Interrupts()
        self.result = Run(folder=self._folder.path)
        self.has_advanced = False

    def run(self) -> Run:
        """Train, save, and score."""
        with self.started() as loop:
            while loop.step():
                pass
        return self.result

    @contextlib.contextmanager
    def started(self) -> Iterator[Loop]:
        """Launch the game, and yield the loop. After the block, the run is saved and scored."""
        with self._interrupts, _explaining_lack_of_memory(), contextlib.ExitStack() as stack:
            stack.callback(self._remove_if_unused)
            stack.enter_context(self._folder.locked())
            self._analytics = stack.enter_context(analytics.subscribe(self._folder.write_analytics))
            start = Checkpoints(self._folder).starting_point()
            launch = self._launch_from(start)
            Command.of(self._settings).remember()
            workers = stack.enter_context(
                worker_pool(launch, self._request.scene_text, self._settings.ray)
            )
            yield from self._train_and_score(workers, launch, start)

    def _launch_from(self, start: Checkpoint) -> Launch:
        settings = self._settings
        lessons = Curriculum(settings.curricula, start.manifest.curriculum).parameters
        seed = settings.seed
        if start.manifest.number or settings.takes_over:
            seed = later_seed(seed, f"after {start.manifest.number} steps")
        given = {"log_folder": self._folder.path / "logs"}
        given |= self._request.scene_options(lessons, seed)
        options = dict(parse_options(self._request.scene, given))
        del options["scene"]
        return Launch(
            scene=self._request.scene,
            options=options,
            instances=settings.instance_count,
            # The flag is refused in a scene of one team, so a team that begins late is waited for.
            least_exchanges=EXCHANGES_FOR_A_FULL_LIST if settings.self_play else 0,
        )

    def _train_and_score(
        self, workers: WorkerPool, launch: Launch, start: Checkpoint
    ) -> Iterator[Loop]:
        try:
            from mla_gym.training.loop import Loop
            from mla_gym.training.progress import ProgressReporter
            from mla_gym.training.roles import Roles
            from mla_gym.training.state import RunState
            from mla_gym.training.target_return import TargetReturn
        except ImportError as error:
            raise MissingExtraError.of("train", error) from error

        state = RunState(self._folder, start)
        behaviors, package_version = workers.start()
        self._folder.run.game = fingerprint(self._request.scene_text)
        roles = Roles(self._folder, state, launch.options, unity_package(package_version))
        can_score = self._settings.eval_episodes != 0
        try:
            roles.begin(behaviors)
            self._time_limit = TimeLimit(self._settings, self._clock)
            reporter = ProgressReporter(state, self._progress, self._time_limit)
            target = TargetReturn(self._settings.until_return, state)
            loop = Loop(workers, state, roles, reporter, self._interrupts, self._time_limit, target)
            steps_remain = self._steps_remain(state)
            if steps_remain:
                self._check_that_the_demo_counts(state)
                self._folder.save()
                state.mark_resumption()
            with loop.running():
                yield loop
            if steps_remain:
                self.result.time_shares = loop.time_shares()
                self._warn_of_what_had_no_effect(state, roles)
                target.tell_the_outcome()
        except GameQuitError:
            if launch.scene is not None or not state.advanced:
                raise
            logger.info("Play has stopped in the Editor, so the run ends here.")
            can_score = False
        finally:
            with self._interrupts.held():
                self._save_and_close(launch, state)
        self._analytics.close()
        if can_score and self._lacks_scores():
            try:
                self._score(workers, state, roles, reporter)
            except Terminated:
                raise
            except KeyboardInterrupt:
                logger.info("The rest of the scoring is skipped.")
        if not self._settings.is_a_trial:  # a study expects that some of its settings fail
            state.judge([self.result.deterministic_scores, self.result.sampled_scores])
        self.result.findings = state.findings

    def _lacks_scores(self) -> bool:
        """Tell whether there are models to score. A requeued job may have been killed at that."""
        run = self.result
        return bool(run.models) and not read_final_scores(run.folder, run.steps)

    def _score(
        self, workers: WorkerPool, state: RunState, roles: Roles, reporter: ProgressReporter
    ) -> None:
        from mla_gym.training.scoring import Scorer

        run = self.result
        logger.info("The models are saved, and are now scored. Ctrl-C skips that.")
        trained_for = max(report.seconds_trained() for report in state.reports.values())
        seconds = self._time_limit.seconds_to_score(trained_for)
        checkpoints = Checkpoints(self._folder)
        scorer = Scorer(
            workers, roles, state, checkpoints, self._settings, reporter, seconds, self._clock
        )
        final = scorer.score_models(run.models)
        final.steps = run.steps
        with self._interrupts.held():
            run.scores = final.scores
            run.deterministic_scores = final.deterministic_scores
            run.sampled_scores = final.sampled_scores
            run.opponents = final.opponents
            write_final_scores(run.folder, final)
        scored = [behavior for behavior, scores in final.scores.items() if scores.returns]
        run.random_scores = scorer.score_random_play(scored, trained_for)
        with self._interrupts.held():
            state.note_random_play(run.random_scores)
        if points := scorer.play_tournament():
            with self._interrupts.held():
                state.note_points(points)
                run.best_steps = state.best_steps()
        reporter.finish_scoring()

    def _warn_of_what_had_no_effect(self, state: RunState, roles: Roles) -> None:
        settings = self._settings
        for name, learner in state.learners.items():
            if learner.steps and not learner.has_learned:
                logger.warning("%s has had too few steps for an update of its network.", name)
        for name in settings.trainer_file.behaviors.keys() - map(bare_name, roles.known):
            warn(f"The settings for {name!r} were not used, since no agent had that behavior.")
        for name in set(state.curriculum.behaviors) - state.learners.keys():
            warn(f"Some lessons could not end, since they wait for {name!r}, which did not learn.")

    def _steps_remain(self, state: RunState) -> bool:
        """Tell whether there is anything to do. Only a job that is requeued may have nothing."""
        if not all(learner.is_finished for learner in state.learners.values()):
            return True
        steps = max(learner.steps for learner in state.learners.values())
        if self._request.folders.if_taken == "continue":
            logger.info("This run has done its %d steps.", steps)
            return False
        cures: list[object] = ["a higher ", Mention.of("steps")]
        if not self._settings.states_max_steps:
            cures += [", or ", Mention.of("minutes")]
        raise UsageError(f"This run has done its {steps} steps. To go on, give ", *cures, ".")

    def _check_that_the_demo_counts(self, state: RunState) -> None:
        settings = [learner.settings for learner in state.learners.values()]
        is_used = any(
            own_settings.behavioral_cloning or own_settings.reward_signals.gail
            for own_settings in settings
        )
        if self._request.brings_a_demo and not is_used:
            raise UsageError(
                "This run is past the steps in which it would clone. Give ",
                Mention.of("demo"),
                " to a new run, with ",
                Mention.of("initialize_from"),
                " for these weights.",
            )

    def _save_and_close(self, launch: Launch, state: RunState) -> None:
        """Save and export before anything else is written, and go on even if a part fails."""
        self.has_advanced = bool(state.advanced)
        with contextlib.ExitStack() as last_first:
            last_first.callback(state.close)
            last_first.callback(self._note_result, launch, state)
            if self.has_advanced:
                state.save(state.advanced)

    def _note_result(self, launch: Launch, state: RunState) -> None:
        self.result.parameters = dict(launch.options["parameters"]) | state.curriculum.parameters
        self.result.models = dict(state.models)
        self.result.steps = {name: learner.steps for name, learner in state.learners.items()}
        self.result.best_steps = state.best_steps()
        self.result.findings = state.findings
        self.result.elo = {name: pool.ratings.elo for name, pool in state.self_play.pools.items()}

    def _remove_if_unused(self) -> None:
        if not self.has_advanced:
            self._folder.remove_if_unused()


@contextlib.contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    """Turn a failed allocation into a message. On the CPU, torch has no error type for it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_typed = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
        if not (is_typed or "DefaultCPUAllocator" in str(error)):
            raise
        raise UsageError(
            "Training needs more memory than there is. Lower buffer_size, batch_size, hidden_units "
            f"or the stack. {str(error)[:300]}"
        ) from None
