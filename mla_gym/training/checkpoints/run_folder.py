"""Making a run folder, locking it, taking it back, and placing each behavior's files in it."""

import contextlib
import errno
import json
import logging
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from mla_gym import analytics
from mla_gym.errors import UsageError, warn
from mla_gym.files.paths import closest_name, numbered_files, user_path
from mla_gym.files.run_index import FORMAT, format_of, read_run_as
from mla_gym.files.writing import claim, is_unfinished, store
from mla_gym.specs import BehaviorSpec
from mla_gym.training.config.run_file import BehaviorRecord, RunFile
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.legacy.run_files import (
    add_format_1_record,
    lacks_its_record,
    read_earlier_run,
)

logger = logging.getLogger(__name__)

LOCK_FILE = ".lock"
_WITHOUT_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
# What a run makes ahead of its first step.
_FIRST_FOLDERS = ("logs", "behaviors", "tensorboard", "snapshots")
_FIRST_FILES = ("run.json", "analytics.jsonl", "episodes.csv", LOCK_FILE)


class RunFolder:
    """One run's files, which `docs/run-folder.md` lists.

    Attributes:
        path: The folder.
        run: The content of its `run.json`, which `save` writes.
        behaviors_foreseen: Those that its settings named when it was opened.
    """

    def __init__(self, path: Path, run: RunFile, made: list[Path] | None = None) -> None:
        self.path = path
        self.run = run
        self.behaviors_foreseen = run.settings.named_behaviors
        self._made = made
        self._replaced: Path | None = None

    @classmethod
    def create(cls, wanted: Path, settings: RunSettings) -> Self:
        """Make a new folder, numbered if the name is taken by anything but an empty folder."""

        def occupy(path: Path) -> None:
            if not path.is_dir():
                path.mkdir()
                made.insert(0, path)
            elif any(path.iterdir()):
                raise FileExistsError
            (path / LOCK_FILE).touch(exist_ok=False)  # first, since it marks the folder as a run's
            (path / "logs").mkdir()

        wanted = user_path(wanted).resolve()
        if Path.cwd().resolve().is_relative_to(wanted) and any(wanted.iterdir()):
            wanted /= "run"  # a numbered name would lie outside the folder that the user is in
        made = [parent for parent in wanted.parents if not parent.exists()]
        path, _ = claim(wanted, occupy, is_folder=True)
        return cls(path, RunFile(settings=settings), made)

    @classmethod
    def replace(cls, taken: Path, aside: Path, settings: RunSettings) -> Self:
        """Move another run aside, and make a new folder under its name."""
        if (taken / LOCK_FILE).exists():
            with cls(taken, RunFile(settings=settings)).locked():
                pass  # Windows moves no folder in which a file is open
        taken.rename(aside)
        logger.info("The earlier run is now in %s", aside)
        folder = cls.create(taken, settings)
        folder._replaced = aside
        return folder

    @classmethod
    def create_exactly(cls, wanted: Path, settings: RunSettings) -> Self:
        """Make a new folder under just that name. A trainer may have died while it did so."""
        names = {entry.name for entry in wanted.glob("*") if not is_unfinished(entry)}
        has_begun = LOCK_FILE in names or (not names and any(wanted.glob("*")))
        if has_begun and names <= {*_FIRST_FOLDERS, *_FIRST_FILES} - {"run.json"}:
            return cls(wanted, RunFile(settings=settings))
        if wanted.is_file() or any(wanted.glob("*")):
            raise UsageError(f"'{wanted}' is not the run to continue, nor empty. Choose another.")
        return cls.create(wanted, settings)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a folder to continue or to export from."""
        return cls(user_path(path), read_run(user_path(path)))

    def newest_steps(self) -> list[int]:
        """Return how far the checkpoints of each behavior reach, by the names of their files."""
        folders = [record.folder for record in self.run.behaviors.values()] or [""]
        return [
            max([0, *numbered_files(self.path / folder / "checkpoints", ".onnx", ".zip")])
            for folder in folders
        ]

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keep other trainers out, for the length of a `with` block."""
        return locked(self.path)

    def save(self) -> None:
        """Write `run.json`. One of an earlier format is kept beside it."""
        file = self.path / "run.json"
        if self.run.format != FORMAT:
            store(self.path / f"run.format-{self.run.format}.json", file.read_bytes())
            self.run.format = FORMAT
        store(file, json.dumps(self.run.model_dump(mode="json"), indent=2).encode())

    def remove_if_unused(self) -> None:
        """Remove all that a new run has made, after a failed start. Logs go to another place."""
        if self._made is None or any(self.path.glob("checkpoints/*.json")):
            return
        if any(log.stat().st_size for log in self.path.glob("logs/*")):
            logs = shutil.move(self.path / "logs", tempfile.mkdtemp(prefix="mla_gym-"))
            warn(f"The run did not start, so its folder is removed. The logs are now in '{logs}'.")
        for name in _FIRST_FOLDERS:
            shutil.rmtree(self.path / name, ignore_errors=True)
        with contextlib.suppress(OSError):
            for name in _FIRST_FILES:
                (self.path / name).unlink(missing_ok=True)
            for folder in self._made:
                folder.rmdir()
            if self._replaced:
                self._replaced.rename(self.path)
                logger.info("The earlier run is back in %s", self.path)

    def add_behavior(self, name: str, spec: BehaviorSpec, is_alone: bool) -> BehaviorRecord:
        """Make a record of a behavior. One that `is_alone` at the start gets the folder itself."""
        if lacks_its_record(self.path, self.run):
            return add_format_1_record(self.run, name, spec)
        taken = {_folded(record.model) for record in self.run.behaviors.values()}
        stem = closest_name(name)
        while _folded(f"{stem}.onnx") in taken:
            stem += "_"
        self.run.behaviors[name] = BehaviorRecord(
            folder="" if is_alone else f"behaviors/{stem}",
            model=f"{stem}.onnx",
            observation_specs=list(spec.observation_specs),
            action_spec=spec.action_spec,
            sensors=self.run.settings.options.get("sensors"),
            stack=self.run.settings.stack,
            delivered_steps=0,
        )
        return self.run.behaviors[name]

    def write_analytics(self, record: analytics.Record) -> None:
        """Add a line to `analytics.jsonl`."""
        with (self.path / "analytics.jsonl").open("a", encoding="utf-8") as file:
            print(record.to_json(), file=file)


def read_run(folder: Path) -> RunFile:
    """Read a run folder's `run.json`, of any format."""
    return read_run_as(RunFile, folder) if format_of(folder) == FORMAT else read_earlier_run(folder)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other trainers out. The system holds the lock, and drops it if the process dies."""
    import filelock  # which comes with the extra `train`

    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another trainer is at work in '{folder}'. Stop that one first, or choose another "
            "folder."
        ) from None
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _WITHOUT_LOCKS:
            raise
        warn(f"The file system of '{folder}' has no locks. Start no second trainer in that folder.")
    try:
        yield
    finally:
        lock.release()


def _folded(file_name: str) -> str:
    """Return a key that is equal for names which Windows or macOS takes for the same file."""
    return unicodedata.normalize("NFD", file_name).casefold()
