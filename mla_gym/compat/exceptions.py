"""The exceptions of `mlagents_envs`, and which of ours becomes which."""

import contextlib
import errno
from collections.abc import Iterator

from mla_gym.errors import (
    ActionError,
    GameQuitError,
    LaunchError,
    MLAGymError,
    PlayerTimeoutError,
    ProtocolError,
)


class UnityException(MLAGymError):
    """Base of the exceptions that `mlagents_envs` has."""


class UnityEnvironmentException(UnityException):
    """The scene could not be started, has crashed or is closed."""


class UnityWorkerInUseException(UnityException):
    """The port of this worker id is taken."""


class UnityTimeOutException(UnityException):
    """`timeout_wait` ran out."""


class UnityCommunicatorStoppedException(UnityException):
    """The game quit, or the user stopped Play in the Editor."""


class UnityObservationException(UnityException):
    """The scene sent data that is malformed or not finite."""


class UnityActionException(UnityException):
    """An action does not fit, or names a behavior that the scene lacks."""


class UnityGymException(UnityException):
    """`UnityToGymWrapper` cannot show this scene, or was stepped after an ending."""


class UnityCommunicationException(UnityException):
    """Never raised here. It exists for the scripts that import it."""


class UnitySideChannelException(UnityException):
    """A side channel was given something that Unity cannot take."""


class UnityPolicyException(UnityException):
    """Never raised here. It exists for the scripts that import it."""


_COUNTERPARTS = {
    ActionError: UnityActionException,
    GameQuitError: UnityCommunicatorStoppedException,
    PlayerTimeoutError: UnityTimeOutException,
    ProtocolError: UnityObservationException,
}


@contextlib.contextmanager
def official_exceptions() -> Iterator[None]:
    """Raise each error of ours as the type that scripts catch, with our message."""
    try:
        yield
    except MLAGymError as error:
        raise _counterpart(error)(*error.parts) from error


def _counterpart(error: MLAGymError) -> type[UnityException]:
    cause = error.__cause__ if isinstance(error, LaunchError) else None
    if isinstance(cause, OSError) and cause.errno == errno.EADDRINUSE:
        return UnityWorkerInUseException
    for ours, theirs in _COUNTERPARTS.items():
        if isinstance(error, ours):
            return theirs
    return UnityEnvironmentException
