"""Running an actor and its critic at the same time.

A network whose operations are too small to share out still lets go of the interpreter in each. So
two of them keep two cores busy. Neither waits for the other between operations, and the figures
are the same as on one thread.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

_First = TypeVar("_First")
_Second = TypeVar("_Second")


def side_by_side(
    first: Callable[[], _First], second: Callable[[], _Second], helper: Executor | None
) -> tuple[_First, _Second]:
    """Return the results of two independent calls. A helper makes the second, if there is one."""
    if helper is None:
        return first(), second()
    later = helper.submit(second)
    return first(), later.result()
