"""The exception tree. The type says whose fault it is: the caller's, the player's or a file's."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType

import gymnasium


class MLAGymError(Exception):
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


class DemoError(MLAGymError, ValueError):
    """A file is not a readable recording, or a recording cannot be written."""


class MLAGymWarning(UserWarning):
    """Category of every warning that mla_gym gives."""


def warn(message: str) -> None:
    """Give an `MLAGymWarning` that points at the first caller outside the package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("mla_gym"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MLAGymWarning, stacklevel=level)


def suggestion(word: str | os.PathLike[str], choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the choice nearest to `word`, or "" if none is near."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(os.fspath(word).lower(), by_case, n=1)
    return f" Did you mean {by_case[near[0]]!r}?" if near else ""
