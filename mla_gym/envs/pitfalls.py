"""Uses that would go wrong without a word, in other libraries or in a first script."""

import functools
import logging
import traceback

import gymnasium
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mla_gym.errors import Mention, UsageError

logger = logging.getLogger(__name__)

_GYMNASIUM_COUNTS_SAME_STEP = (1, 4)


def refuse_wrong_statistics() -> None:
    """Raise if the caller is a `RecordEpisodeStatistics` that misreads same-step autoreset.

    An env is not told what wraps it, and nothing that this wrapper asks of an env sets it apart
    from a right one. But during `reset`, it is on the call stack.
    """
    version = tuple(int(part) for part in gymnasium.__version__.split(".")[:2])
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    if version < _GYMNASIUM_COUNTS_SAME_STEP and RecordEpisodeStatistics.reset.__code__ in callers:
        raise UsageError(
            f"RecordEpisodeStatistics of Gymnasium {gymnasium.__version__} would leave out the "
            "first step of each later episode, since it does not know same-step autoreset. Use "
            "mla_gym.wrappers.VectorEpisodeStatistics, Gymnasium 1.4, or ",
            Mention.of("autoreset_mode", "NextStep"),
            ".",
        )


@functools.cache
def hint_at_the_vector_api() -> None:
    """Say, once in a process, that a single-agent env leaves most of a scene's agents unused."""
    logger.warning(
        "This scene has several agents of its behavior, and a Gymnasium Env shows only the first. "
        "To learn from all of them, use gymnasium.make_vec or mla_gym.sb3.make_vec_env."
    )
