"""The folder that a training run writes, and the settings stored in it."""

import csv
import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from mla_gym.errors import UsageError
from mla_gym.files import claim, replacing, user_path

FORMAT = 1
_FIXED = ("behavior", "stack", "self_play")  # a saved model depends on these


@dataclass
class Settings:
    """What `mla-gym train` was asked for. `options` are passed on to the scene."""

    scene: str
    steps: int = 100_000
    algorithm: str = "ppo"
    behavior: str | None = None
    instances: int = 1
    stack: int = 1
    unaligned: str = "raise"
    self_play: bool = False
    opponents: dict[str, str] = field(default_factory=dict)
    checkpoint_every: int = 50_000
    eval_episodes: int = 24
    max_restarts: int = 5
    options: dict[str, Any] = field(default_factory=dict)

    def changed(self, changes: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """Return these settings with what was given beside `--resume`."""
        changes = dict(changes)
        family = self.algorithm.removeprefix("maskable-")
        differing = [
            name for name in _FIXED if changes.get(name, getattr(self, name)) != getattr(self, name)
        ]
        if changes.pop("algorithm", family) not in (family, self.algorithm):
            differing.append("algorithm")
        if differing:
            raise UsageError(f"A resumed run keeps its {' and '.join(differing)}. Start a new run.")
        parameters = self.options.get("parameters", {}) | options.get("parameters", {})
        merged = {**self.options, **options, "parameters": parameters}
        return dataclasses.replace(self, **changes, options=merged)


@dataclass(frozen=True)
class RunFolder:
    """One run's files. `docs/cli.md` lists them."""

    path: Path

    @classmethod
    def create(cls, wanted: Path) -> Self:
        """Make a new folder, numbered if the name is taken by anything but an empty folder."""

        def occupy(path: Path) -> None:
            if path.is_dir() and any(path.iterdir()):
                raise FileExistsError
            path.mkdir(exist_ok=True)
            (path / "logs").mkdir()

        return cls(claim(user_path(wanted), occupy, is_folder=True)[0])

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a folder to continue."""
        folder = cls(user_path(path))
        if not (folder.path / "run.json").is_file():
            raise UsageError(f"'{folder.path}' is not a run folder: it has no run.json.")
        return folder

    def read_settings(self) -> Settings:
        """Return the stored settings."""
        file = self.path / "run.json"
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] == FORMAT:
                return Settings(**stored["settings"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"'{file}' is damaged ({error}). Undo any edits to it.") from None
        raise UsageError(f"'{file}' has format {stored['format']!r}. Upgrade mla_gym to read it.")

    def write_settings(self, settings: Settings) -> None:
        """Store the settings."""
        stored = {"format": FORMAT, "settings": dataclasses.asdict(settings)}
        with replacing(self.path / "run.json") as temporary:
            temporary.write_text(json.dumps(stored, indent=2), "utf-8")

    def checkpoint(self, steps: int) -> tuple[Path, Path]:
        """Return the paths of the model and of its normalisation statistics after `steps`."""
        stem = self.path / "checkpoints" / str(steps)
        return stem.with_suffix(".zip"), stem.with_suffix(".vecnormalize.pkl")

    def latest_checkpoint(self) -> tuple[Path, Path]:
        """Return the paths of the checkpoint with the most steps."""
        stems = [file.stem for file in self.path.glob("checkpoints/*.zip")]
        if not (found := [int(stem) for stem in stems if stem.isdecimal()]):
            raise UsageError(f"'{self.path}' holds no checkpoint to resume from. Start a new run.")
        return self.checkpoint(max(found))

    def add_episodes(self, rows: Iterable[tuple[int, float, int]]) -> None:
        """Append (steps so far, return, length) for episodes that have ended."""
        with (self.path / "episodes.csv").open("a", newline="", encoding="utf-8") as file:
            if not file.tell():
                csv.writer(file).writerow(["steps", "return", "length"])
            csv.writer(file).writerows(rows)

    def read_episodes(self) -> list[tuple[float, float]]:
        """Return (steps so far, return) for each episode. A row cut off by a kill is skipped."""
        with (self.path / "episodes.csv").open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.reader(file) if len(row) == 3 and row[0].isdecimal()]
        return [(float(steps), float(total)) for steps, total, _ in rows]
