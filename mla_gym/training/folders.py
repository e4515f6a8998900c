"""Which folders a request means: the one to write, and any to go on from or to start from."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from mla_gym.errors import Mention, OptionError, UsageError, warn
from mla_gym.files.paths import PathLike, safe_name, user_path
from mla_gym.files.writing import name_aside
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.schema import CheckpointSettings
from mla_gym.training.legacy.official_run import OfficialRun

logger = logging.getLogger(__name__)

IfTaken = Literal["number", "force", "continue"]

_DEFAULT_RUN_ID = "ppo"  # as in mlagents-learn, whatever the algorithm


@dataclass(frozen=True, kw_only=True)
class FolderArguments:
    """What a caller says of folders. Each of these wins over a file's `checkpoint_settings`.

    Attributes:
        out: The folder for a new run.
        run_id: With `results_dir`, the name of that folder as `mlagents-learn` takes it.
        results_dir: The folder of the runs that have ids.
        if_taken: What to do if a run has that name already.
        resume: A run to go on with, or True for the one of that name.
        initialize_from: A run whose weights a new one starts from.
        inference: Whether only to play that run, or the one to go on with.
    """

    out: PathLike | None = None
    run_id: str | None = None
    results_dir: PathLike | None = None
    if_taken: IfTaken | None = None
    resume: PathLike | bool | None = None
    initialize_from: PathLike | None = None
    inference: bool = False

    def __post_init__(self) -> None:
        if self.if_taken not in (None, *get_args(IfTaken)):
            choices = f" must be one of {get_args(IfTaken)}; got {self.if_taken!r}."
            raise OptionError(Mention.of("if_taken"), choices)


class Folders:
    """Finds a request's folders, and changes nothing until `open`.

    Args:
        given: The caller's arguments.
        stated: The trainer file's.
        scene_name: What names the folder if nothing else does.

    Attributes:
        if_taken: What is done if a run has the wanted name.
        is_inference: Whether the request only plays.
        resumed: The run of ours that goes on in its own folder, if any.
        taken_over: The run of `mlagents-learn` that goes on in a new folder, if any.
        source: Where a new run's first weights are, if it has any.
    """

    def __init__(self, given: FolderArguments, stated: CheckpointSettings, scene_name: str) -> None:
        self.if_taken = given.if_taken or ("force" if stated.force else "number")
        self.is_inference = given.inference or stated.inference
        self.resumed: RunFolder | None = None
        self.taken_over: OfficialRun | None = None
        self.source: Path | None = None
        self._given = given
        self._results = user_path(given.results_dir or stated.results_dir)
        has_results = given.results_dir or "results_dir" in stated.model_fields_set
        run_id = given.run_id or stated.run_id or (_DEFAULT_RUN_ID if has_results else None)
        named = given.out or (self._results / run_id if run_id else None)
        self._is_named = named is not None
        self._wanted = user_path(named or Path("runs", safe_name(scene_name)))
        self._aside: Path | None = None

        source = given.initialize_from or stated.initialize_from
        if given.resume and given.resume is not True:
            self._go_on_with(user_path(given.resume), given.out)
        elif given.resume or self._resumes_unasked(stated, has_source=bool(source)):
            self._go_on_with(self._run_of_the_wanted_name(), None)
        else:
            self._start_anew(source)
        if given.resume and given.initialize_from:
            warn(
                "A resumed run has its weights, so ", Mention.of("initialize_from"), " is ignored."
            )

    def open(self, settings: RunSettings) -> RunFolder:
        """Return the folder to continue, or else make one."""
        if self.resumed:
            folder = RunFolder.open(self.resumed.path)  # a trainer may just have left it
            folder.run.settings = settings
            return folder
        if self._aside:
            return RunFolder.replace(self._wanted, self._aside, settings)
        if self.if_taken == "continue":
            return RunFolder.create_exactly(self._wanted, settings)
        return RunFolder.create(self._wanted, settings)

    def _resumes_unasked(self, stated: CheckpointSettings, has_source: bool) -> bool:
        """Tell whether the run of the wanted name goes on, though the caller has no `resume`."""
        if self.is_inference and not has_source:
            return True
        if self.if_taken == "continue":
            return _holds_a_run(self._wanted)
        is_overruled = self._given.initialize_from or self._given.if_taken
        return (stated.resume or stated.load_model) and not is_overruled

    def _run_of_the_wanted_name(self) -> Path:
        if self._is_named or _holds_a_run(self._wanted):
            return self._wanted
        if _holds_a_run(unnamed := self._results / _DEFAULT_RUN_ID):
            return unnamed
        raise UsageError("Give ", Mention.of("resume"), " the run folder to continue.")

    def _go_on_with(self, path: Path, out: PathLike | None) -> None:
        """Open a run of ours. One of `mlagents-learn` goes on in another folder than its own."""
        official = OfficialRun.at(path)
        if not official:
            if out:
                clash = " continues in its own folder, so it does not go with "
                raise UsageError(Mention.of("resume"), clash, Mention.of("out"), ".")
            self.resumed = RunFolder.open(path)
            return
        if not official.file and not out:
            self._wanted = _sequel_name(path)
        elif not self._is_named:
            self._wanted = user_path(Path("runs", safe_name(path.parent.name)))
        if _has_taken_over(self._wanted, path):
            logger.info("The run in %s has gone on in %s", path, self._wanted)
            self.resumed = RunFolder.open(self._wanted)
        elif self._wanted == _sequel_name(path) and _holds_a_run(self._wanted):
            problem = f"'{path}' would go on in '{self._wanted}', which is another run. Give "
            raise UsageError(problem, Mention.of("out"), " a free folder.")
        else:
            self.taken_over = official
            self.source = path

    def _start_anew(self, source: PathLike | None) -> None:
        self.source = self._newest_of(source) if source else None
        taken = self._wanted.resolve()
        may_move = _holds_a_run(taken) and not Path.cwd().resolve().is_relative_to(taken)
        if self.if_taken == "force" and may_move and not self.is_inference:
            self._wanted = taken
            self._aside = name_aside(taken)
            if self.source and self.source.resolve().is_relative_to(taken):
                self.source = self._aside / self.source.resolve().relative_to(taken)

    def _newest_of(self, source: PathLike) -> Path:
        """Return where the newest weights are of a source, which is a path or a run's id."""
        as_path = user_path(source)
        as_id = self._results / source
        is_meant_as_path = as_path.is_file() or _holds_a_run(as_path) or not as_id.exists()
        path = as_path if is_meant_as_path else as_id
        if not path.exists():
            raise UsageError(
                f"Cannot start from '{source}'. It is not here, nor in '{self._results}'."
            )
        return _sequel_name(path) if _has_taken_over(_sequel_name(path), path) else path


def _holds_a_run(path: Path) -> bool:
    """Tell whether a path is a run folder of ours, or a results folder of `mlagents-learn`."""
    official = OfficialRun.at(path)
    return not official.file if official else (path / "run.json").is_file()


def _sequel_name(official: Path) -> Path:
    """Return where a results folder of `mlagents-learn` goes on by default."""
    return Path(f"{official.resolve()}-continued")


def _has_taken_over(folder: Path, official: Path) -> bool:
    """Tell whether a folder holds our continuation of a run. The two may have moved together."""
    if not (folder / "run.json").is_file():
        return False
    settings = RunFolder.open(folder).run.settings
    is_its_own = settings.initialize_from == str(official) or folder == _sequel_name(official)
    return settings.takes_over and is_its_own
