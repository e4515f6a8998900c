"""Columns of pictures that refer to their rows, so that no picture is held twice.

Such a column is an array of objects. It can be joined and indexed like any other, and `dense` then
copies the few rows that a batch needs.
"""

from collections.abc import Iterable

import numpy as np

from mla_gym.steps import Array


def is_picture(row: Array) -> bool:
    """Tell whether one observation of a sensor is a compressed camera's or grid's."""
    return bool(row.dtype == np.uint8)


def column_of(rows: Iterable[Array]) -> Array:
    """Return one sensor's observations as a column. Pictures are referred to, and others copied."""
    rows = list(rows)
    return np.fromiter(rows, object) if is_picture(rows[0]) else np.array(rows)


def dense(column: Array) -> Array:
    """Return a column as an ordinary array of numbers."""
    return np.stack(list(column)) if column.dtype == object else column
