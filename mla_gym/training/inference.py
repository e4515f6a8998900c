"""`--inference`: a run's models play under its settings. Nothing is learned or written."""

import contextlib
import math
import sys
import time
from collections.abc import Callable

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.errors import GameQuitError, UsageError
from mla_gym.evaluation.evaluator import Evaluator, fair_scores
from mla_gym.evaluation.sampling import fair_episodes
from mla_gym.evaluation.scores import RECENT_EPISODES, Scores
from mla_gym.options import parse_options
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.policies.references import models_of_run
from mla_gym.specs import bare_name
from mla_gym.training.checkpoints.manifests import CurriculumState
from mla_gym.training.curriculum import Curriculum
from mla_gym.training.legacy.official_run import OfficialRun
from mla_gym.training.request import Request
from mla_gym.training.results import (
    SECONDS_BETWEEN_PROGRESS,
    Progress,
    Run,
    StopRequest,
    warn_of_no_episodes,
)
from mla_gym.training.time_limit import TimeLimit


class Inference:
    """Plays until each behavior has made `max_steps` decisions, or time is up.

    Args:
        request: What to play.
        progress: As `train` takes it.

    Attributes:
        result: The models, and their scores so far, also after an interrupt.
    """

    def __init__(self, request: Request, progress: Callable[[Progress], object]) -> None:
        self._request = request
        self._settings = request.settings
        self._progress = progress
        self._stop_request = StopRequest()
        self._played: set[str] = set()  # the behaviors, with their teams
        self._last_steps: dict[str, float] = {}
        self.result = _models_to_play(request)

    @property
    def has_advanced(self) -> bool:
        """Whether any step has been played."""
        return bool(self.result.steps)

    def run(self) -> Run:
        """Play, and return the scores."""
        request = self._request
        options = request.scene_options(self.result.parameters, self._settings.seed)
        options["policies"] = self._policies() | options["policies"]
        self.result.parameters = dict(options["parameters"])
        instances = self._settings.instance_count
        selection = Selection(autoreset=True, with_played=True, instances=instances)
        core = EnvCore(parse_options(request.scene, options), selection)
        self._time_limit = TimeLimit(self._settings)
        # Stopping Play is how one ends this in the Editor.
        endings = [GameQuitError] if request.scene is None else []
        with contextlib.closing(core), contextlib.suppress(*endings):
            core.assignments.warn_of_unmatched_keys(core.specs)
            evaluator = Evaluator(core, core.reset(), sys.maxsize, is_scored=lambda behavior: True)
            try:
                self._play(evaluator)
            finally:
                self.result.scores = _scores_of(evaluator)
        for behavior in sorted(self._played - self.result.scores.keys()):
            warn_of_no_episodes(behavior)
        return self.result

    def _play(self, evaluator: Evaluator) -> None:
        next_progress = 0.0
        while not (self._is_done() or self._stop_request.is_made):
            for behavior, step in evaluator.latest.items():
                self._played.add(behavior)
                self._count(bare_name(behavior), int(step.active.sum()))
            evaluator.step()
            if (now := time.monotonic()) >= self._time_limit.deadline:
                break
            if now >= next_progress:
                next_progress = now + SECONDS_BETWEEN_PROGRESS
                self._report(evaluator)

    def _policies(self) -> dict[str, OnnxPolicy]:
        settings = self._settings
        policies = {}
        for name, model in self.result.models.items():
            if name not in settings.opponents:
                deterministic = self._request.settings_of(name).network_settings.deterministic
                policies[name] = OnnxPolicy(model, seed=settings.seed, deterministic=deterministic)
        return policies

    def _count(self, name: str, decisions: int) -> None:
        if name not in self._last_steps:
            self._last_steps[name] = self._settings.last_step(self._request.settings_of(name))
        self.result.steps[name] = self.result.steps.get(name, 0) + decisions

    def _is_done(self) -> bool:
        steps = self.result.steps
        return bool(steps) and all(steps[name] >= self._last_steps[name] for name in steps)

    def _report(self, evaluator: Evaluator) -> None:
        samples = evaluator.samples().items()
        for name, steps in self.result.steps.items():
            teams = [own.episodes for behavior, own in samples if bare_name(behavior) == name]
            recent = Scores.of(fair_episodes(teams, latest=RECENT_EPISODES))
            last_step = self._last_steps[name]
            progress = Progress(
                behavior=name,
                steps=steps,
                max_steps=None if last_step == math.inf else int(last_step),
                mean_return=recent.mean_return if recent.returns else None,
                is_summary=False,
                seconds_left=self._time_limit.seconds_left,
                stop_request=self._stop_request,
            )
            self._progress(progress)


def _scores_of(evaluator: Evaluator) -> dict[str, Scores]:
    """Return the scores of each behavior that has any."""
    scores = {behavior: fair_scores([own]) for behavior, own in evaluator.samples().items()}
    return {behavior: own for behavior, own in scores.items() if own.returns}


def _models_to_play(request: Request) -> Run:
    """Return a run with only its folder, its models and the parameters of its lessons."""
    folders = request.folders
    if folders.resumed:
        path = folders.resumed.path
        lessons = folders.resumed.run.lessons
    else:
        assert folders.source
        path = folders.source
        lessons = folders.taken_over.lessons() if folders.taken_over else {}
    official = OfficialRun.at(path)
    models = official.models() if official else models_of_run(path)
    if not models:
        raise UsageError(f"'{path}' is no run with a model. `mla-gym run` plays any model.")
    curriculum = Curriculum(request.settings.curricula, CurriculumState(lessons=lessons))
    return Run(folder=path, models=models, parameters=curriculum.parameters, is_inference=True)
