"""The exception tree. The type says whose fault it is: the caller's, the player's or a file's."""

import difflib
import inspect
import os
import warnings
from collections.abc import Iterable
from types import FrameType

import gymnasium


class Mention(str):
    """An option that a message names: `behavior=` or `no_graphics=True`, as a program writes it.

    A message is a list of parts, so that the command line can print a flag in the place of this
    one without searching the text, which may hold a user's path.

    Attributes:
        option: The option's name.
        value: The value that the message speaks of, or None.
    """

    option: str
    value: object

    @classmethod
    def of(cls, option: str, value: object = None) -> "Mention":
        """Name an option, with or without a value."""
        text = "" if value is None else f'"{value}"' if isinstance(value, str) else value
        mention = cls(f"{option}={text}")
        mention.option = option
        mention.value = value
        return mention


class Message(Exception):
    """What errors and warnings share: a text made of parts, some of which name options.

    Attributes:
        parts: The pieces of the text, in order.
    """

    def __init__(self, *parts: object) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the options that the message is about, or advises to change."""
        return tuple(part.option for part in self.parts if isinstance(part, Mention))


class MLAGymError(Message):
    """Base of every error that mla_gym raises."""


class UsageError(MLAGymError, ValueError):
    """The caller passed something that cannot work. Nothing was sent to the scene."""


class OptionError(UsageError, TypeError):
    """An option has an unknown name or an impossible value."""


class ActionError(UsageError):
    """An action is missing or does not fit its space. The env stays usable."""


class StateError(MLAGymError, RuntimeError):
    """The call is not possible now, such as a step after `close()`."""


class ResetNeededError(StateError, gymnasium.error.ResetNeeded):
    """`reset()` has to come first."""


class UnalignedAgentsError(MLAGymError):
    """Some agents of a fixed batch ask for a decision while others do not."""


class MissingExtraError(MLAGymError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, extra: str, cause: ImportError) -> "MissingExtraError":
        """Build the error for the extra that would have provided the missing module."""
        return cls(
            f"This needs the {extra!r} extra ({cause}). "
            f'In your copy of mla_gym, run: pip install ".[{extra}]"'
        )


class LaunchError(MLAGymError):
    """The build could not be started, or its port could not be opened."""


class BuildNotFoundError(LaunchError, FileNotFoundError):
    """The path leads to no build for this operating system."""


class PlayerError(MLAGymError):
    """The running scene failed. Steps are refused until `reset()` starts it again."""


class PlayerExitedError(PlayerError):
    """The player's process ended or its connection dropped, without a goodbye."""


class GameQuitError(PlayerError):
    """The game quit by its own choice, or the user stopped Play in the Editor."""


class ProtocolError(PlayerError):
    """The player sent data that is malformed, contradicts its own spec or is not finite."""


class PlayerTimeoutError(PlayerError, TimeoutError):
    """`timeout_wait` ran out."""


class ConnectTimeoutError(PlayerTimeoutError):
    """No player connected in time."""


class NoAgentsError(PlayerTimeoutError):
    """The player connected, but no agent asked for a decision in time."""


class StepTimeoutError(PlayerTimeoutError):
    """The player, or an agent that the env waits for, stopped asking."""


class ModelError(MLAGymError, ValueError):
    """A file is not a usable ML-Agents model, or the model does not fit the behavior."""


class DeviceError(MLAGymError, RuntimeError):
    """The requested inference device is not available."""


class ExportError(MLAGymError, ValueError):
    """A trained model, or something done to its inputs, cannot be reproduced in Unity."""


class TrainingError(MLAGymError, ArithmeticError):
    """A training run has diverged: a weight, a loss or a statistic is no longer finite."""


class DemoError(MLAGymError, ValueError):
    """A file is not a readable recording, or a recording cannot be written."""


class MLAGymWarning(Message, UserWarning):
    """Category of every warning that mla_gym gives."""


def warn(*parts: object) -> None:
    """Give an `MLAGymWarning` that points at the first caller outside the package."""
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("mla_gym"):
        frame = frame.f_back
        level += 1
    warnings.warn(MLAGymWarning(*parts), stacklevel=level)


def suggestion(word: str | os.PathLike[str], choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the choice nearest to `word`, or "" if none is near."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(os.fspath(word).lower(), by_case, n=1)
    return f" Did you mean {by_case[near[0]]!r}?" if near else ""
