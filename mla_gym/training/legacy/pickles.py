"""Reading the numbers in a pickle, without building anything that it names."""

import pickle
from pathlib import Path
from typing import Any, Self

import numpy as np

from mla_gym.steps import Array


class Inert:
    """Stands in for each class and function of a pickle, and only keeps what that was to get.

    Attributes:
        arguments: Those of the call.
        state: What the object was then to be filled with: for most, a dict of its attributes.
    """

    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any) -> Self:
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Drop an item of an `OrderedDict`, as the pickled spaces hold one."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type(name, (Inert,), {})


def read_attributes(file: Path) -> dict[str, Any]:
    """Return the attributes of the object in a pickle, with an `Inert` for each object in them."""
    with file.open("rb") as stream:
        found = _InertUnpickler(stream).load()
    return {} if found is None else dict(found.state)


def as_array(value: Any) -> Array:
    """Return the numbers that a pickled number, array or NumPy scalar stands for."""
    match type(value).__name__:
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = value.state
            order = "F" if is_fortran else "C"
        case "_frombuffer":
            data, dtype, shape, order = value.arguments[:4]
        case "scalar":
            dtype, data = value.arguments
            shape = ()
            order = "C"
        case _:
            return np.array(float(value))
    numbers: Array = np.frombuffer(data, str(dtype.arguments[0])).reshape(shape, order=order)  # type: ignore[call-overload]
    return numbers
