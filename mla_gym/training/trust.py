"""Which stored commands may be launched: only those that this user has given before.

Nothing in a run folder can prove who wrote it. So each command that a user gives leaves a mark in
that user's own data folder, and a stored command needs such a mark.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import NamedTuple, Self

from mla_gym.errors import MissingExtraError, UsageError
from mla_gym.files.shell import command_line
from mla_gym.scenes.references import names_a_program
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.scene_options import scene_options


class Command(NamedTuple):
    """The part of a run's settings that runs code, or writes outside of the run folder."""

    program: str | None
    arguments: list[str]
    log_folder: str | None

    @classmethod
    def of(cls, settings: RunSettings) -> Self:
        """Return what some settings launch. The Editor and a built-in scene are no program."""
        options = scene_options(settings, is_editor=False)
        program = settings.scene if settings.scene and names_a_program(settings.scene) else None
        return cls(program, list(options["additional_args"] or ()), options.get("log_folder"))

    @property
    def is_trusted(self) -> bool:
        """Whether it is empty, or this user has given it before."""
        return not any(self) or self._mark().exists()

    def remember(self) -> None:
        """Note that this user has given it. If that fails, a resumption asks for it again."""
        if not self.is_trusted:
            with contextlib.suppress(OSError):
                self._mark().parent.mkdir(parents=True, exist_ok=True)
                self._mark().touch()

    def refusal(self, folder: Path) -> UsageError:
        """Return an error that shows it as the command by which a user would give it."""
        words: list[object] = ["train", *filter(None, [self.program]), "--resume", folder]
        if self.log_folder:
            words += ["--log-folder", self.log_folder]
        if self.arguments:
            words += ["--env-args", *self.arguments]
        return UsageError(
            f"'{folder}' names a program or arguments that you have not given on this computer, so "
            "nothing is launched. Give your own build, or read this command and run it if you "
            f"trust it:\n  {command_line(*words)}"
        )

    def _mark(self) -> Path:
        try:
            import platformdirs
        except ImportError as error:
            raise MissingExtraError.of("train", error) from error
        digest = hashlib.sha256(json.dumps(self).encode()).hexdigest()
        return platformdirs.user_data_path("mla_gym", appauthor=False) / "commands" / digest
