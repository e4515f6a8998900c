"""Warnings about uses that would go wrong without a word, in other libraries or in a first script.

An env is not told what wraps it. But during `reset`, its wrappers are on the call stack.
"""

import functools
import inspect
import logging

import gymnasium
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from mla_gym.errors import Mention, warn

logger = logging.getLogger(__name__)

_GYMNASIUM_COUNTS_SAME_STEP = (1, 4)


def warn_of_wrong_statistics() -> None:
    """Warn if the caller is a `RecordEpisodeStatistics` that misreads same-step autoreset."""
    version = tuple(int(part) for part in gymnasium.__version__.split(".")[:2])
    if version < _GYMNASIUM_COUNTS_SAME_STEP and RecordEpisodeStatistics in _calling_classes():
        warn(
            f"RecordEpisodeStatistics of Gymnasium {gymnasium.__version__} leaves out the first "
            "step of each later episode under same-step autoreset. Use "
            "mla_gym.wrappers.VectorEpisodeStatistics, Gymnasium 1.4, or ",
            Mention.of("autoreset_mode", "NextStep"),
            ".",
        )


def warn_of_unseen_masks() -> None:
    """Warn if the caller is Tianshou, with no wrapper in between that puts masks where it looks."""
    callers = _calling_classes()
    is_tianshou = any(kind.__module__.startswith("tianshou.") for kind in callers)
    if is_tianshou and not any(kind.__name__ == "AECMaskInObservation" for kind in callers):
        warn(
            "Tianshou reads action masks only from the observation, so it will take masked "
            "actions. Wrap the env in mla_gym.wrappers.AECMaskInObservation."
        )


@functools.cache
def hint_at_the_vector_api() -> None:
    """Say, once in a process, that a single-agent env leaves most of a scene's agents unused."""
    logger.warning(
        "This scene has several agents of its behavior, and a Gymnasium Env shows only the first. "
        "To learn from all of them, use gymnasium.make_vec or mla_gym.sb3.make_vec_env."
    )


def _calling_classes() -> set[type]:
    classes = set()
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            classes |= set(type(frame.f_locals.get("self")).__mro__)
        frame = frame.f_back
    return classes
