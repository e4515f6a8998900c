"""A study from start to end: from checking its arguments to the files of its winner."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mla_gym.errors import MissingExtraError

try:
    import matplotlib  # noqa: F401 (its lack would otherwise show only at the end)
    import optuna
except ImportError as error:
    raise MissingExtraError.of("tune", error) from error

from mla_gym.errors import Mention, MLAGymError, UsageError
from mla_gym.experiments.summary import OPTIONS_THAT_BEAR_ON_LEARNING
from mla_gym.experiments.tuning import best, importance
from mla_gym.experiments.tuning.results import Leader, Study, Trial, best_first
from mla_gym.experiments.tuning.runner import Runner
from mla_gym.experiments.tuning.search import Search
from mla_gym.experiments.tuning.space import default_search, space_of
from mla_gym.experiments.tuning.storage import FILE_NAME, StudyStorage
from mla_gym.files.paths import PathLike, safe_name, user_path
from mla_gym.files.writing import store
from mla_gym.ipc import core_count
from mla_gym.options import SceneLike
from mla_gym.training.checkpoints.run_folder import LOCK_FILE, locked
from mla_gym.training.config.loading import as_config, load_config
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.schema import Config
from mla_gym.training.interrupts import Interrupts
from mla_gym.training.request import Request

_SCORED_EPISODES = 100
_NOT_FOR_TRIALS = (
    "minutes",
    "run_id",
    "results_dir",
    "resume",
    "if_taken",
    "inference",
    "base_port",
    "port",
)


class Budget(NamedTuple):
    """How many runs a study makes, as `tune` takes those numbers."""

    trials: int
    leaders: int
    fresh_seeds: int
    jobs: int | None


class Tuning:
    """Checks a study's arguments, and changes nothing until `run`.

    Args:
        scene: The scene, as `tune` takes it.
        config: The settings to start from.
        search: The range of each searched key, or None for the algorithm's own.
        out: The study's folder, or None for the usual one.
        arguments: More of `train`, for all runs.
    """

    def __init__(
        self,
        scene: SceneLike,
        config: PathLike | Config | Mapping[str, Any] | None,
        search: Mapping[str, str] | None,
        out: PathLike | None,
        arguments: Mapping[str, Any],
    ) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        for name in given.keys() & _NOT_FOR_TRIALS:
            raise UsageError("A study sets ", Mention.of(name), " itself, so leave that out.")
        given.setdefault("eval_episodes", _SCORED_EPISODES)
        if not given["eval_episodes"]:
            raise UsageError("A trial needs a score, so raise ", Mention.of("eval_episodes"), ".")
        config = _for_trials(config)
        self._request = Request(scene, config, given)
        if self._request.scene is None or not self._request.scene_text:
            raise UsageError(
                "Each trial launches the scene in a process of its own. So give a build, a "
                "built-in scene or FILE.py:CLASS, and not the Editor or a class."
            )
        settings = self._request.settings
        self._search = dict(default_search(settings) if search is None else search)
        self._space = space_of(self._search, settings)
        self._arguments = given | {"scene": self._request.scene_text, "config": config}
        self._folder = user_path(out or Path("studies", safe_name(self._request.scene_name)))

    def run(self, budget: Budget, progress: Callable[[float, int], object]) -> Study:
        """Carry out what the study still lacks, and write the files of its winner."""
        settings = self._request.settings
        cores_of_a_run = 2 if settings.ray else 2 * settings.instance_count
        runner = Runner(self._arguments, budget.jobs or max(1, core_count() // cores_of_a_run))
        with Interrupts(), _quiet_optuna(), self._storage() as storage:
            trial_count = max(budget.trials, len(storage.trials()))
            run_count = trial_count + min(budget.leaders, trial_count) * budget.fresh_seeds
            search = Search(self._request, storage, runner, lambda done: progress(done, run_count))
            search.try_settings(trial_count)
            trials = storage.trials()
            complete = [trial for trial in best_first(trials) if trial.state == "complete"]
            if not complete:
                raise MLAGymError(
                    f"No trial is complete, so search other ranges. The last: {trials[-1].cause}"
                )
            checks = self._folder / "checks"
            leaders = search.check(complete[: budget.leaders], budget.fresh_seeds, checks)
            return self._conclude(trials, leaders)

    @contextlib.contextmanager
    def _storage(self) -> Iterator[StudyStorage]:
        """Lock the folder and open its trials. A study that has trained nothing leaves nothing."""
        folder = self._folder
        is_ours = (folder / FILE_NAME).exists() or {*folder.glob("*")} <= {folder / LOCK_FILE}
        if folder.is_file() or not is_ours:
            raise UsageError(
                f"'{folder}' is no study, nor empty. Give another ", Mention.of("out"), "."
            )
        is_new = not (folder / FILE_NAME).exists()
        made = [path for path in (folder / "trials", folder, *folder.parents) if not path.exists()]
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        settings = self._request.settings
        identity = _identity_of(settings) | {"search": self._search}
        defaults = _identity_of(RunSettings())
        with contextlib.ExitStack() as last_first, locked(folder):
            if is_new:
                last_first.callback(_remove_if_unused, folder, made)
            storage = StudyStorage(folder, self._space, settings.seed or 0, identity, defaults)
            with contextlib.closing(storage):
                yield storage

    def _conclude(self, trials: list[Trial], leaders: list[Leader]) -> Study:
        winner = leaders[0]
        scores = {run: score for run, score in winner.runs.items() if score}
        run = max(scores, key=scores.__getitem__, default=winner.trial.folder)
        study = Study(
            folder=self._folder,
            trials=trials,
            leaders=leaders,
            best_settings=winner.trial.settings,
            best_file=self._folder / "best.yaml",
            best_run=self._folder / "best",
            importances=importance.importances_of(trials, self._space),
            plot=self._folder / "importance.png",
        )
        best.write_trainer_file(run, study.best_file)
        best.copy_run(run, study.best_run)
        store(study.plot, importance.plot(trials, winner.trial, self._space, study.importances))
        return study


def _for_trials(config: PathLike | Config | Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return a trainer file without the port and the folder, of which each trial needs its own."""
    if config is None:
        return None
    if isinstance(config, str | os.PathLike):
        config = load_config(config)
    own = {
        "env_settings": {"base_port"},
        "checkpoint_settings": {"run_id", "resume", "load_model", "force", "inference"},
    }
    stated = as_config(config, "The config").model_dump(
        mode="json", exclude_unset=True, exclude=own
    )
    return {key: value for key, value in stated.items() if value != {}}


def _identity_of(settings: RunSettings) -> dict[str, Any]:
    """Return all that trials must share to be compared. A timeout or a window may change."""
    flags = settings.model_dump(mode="json", exclude={"device", "max_restarts", "options"})
    options = (*OPTIONS_THAT_BEAR_ON_LEARNING, "parameters", "seed")
    return flags | {name: settings.options.get(name) for name in options}


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    if not any(folder.glob("trials/*")):
        with contextlib.suppress(OSError):
            for name in (FILE_NAME, LOCK_FILE):
                (folder / name).unlink(missing_ok=True)
            for path in made:
                path.rmdir()


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
