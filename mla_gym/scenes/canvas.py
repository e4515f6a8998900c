"""The few shapes that the built-in scenes are drawn with."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mla_gym.steps import Array

Color = tuple[int, int, int]

NIGHT: Color = (24, 28, 42)
SLATE: Color = (45, 53, 76)
STEEL: Color = (88, 101, 135)
WHITE: Color = (236, 240, 247)
BLUE: Color = (84, 160, 255)
ORANGE: Color = (255, 159, 67)
GREEN: Color = (72, 209, 140)
RED: Color = (244, 91, 105)
GOLD: Color = (255, 214, 102)

_OVERSAMPLING = 2


def blend(base: Color, other: Color, share: float) -> Color:
    """Move `base` toward `other` by `share`, from 0 to 1."""
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(base, other, strict=True))
    return red, green, blue


class Canvas:
    """A picture of up to `most` areas in a grid, each `size` pixels wide and high.

    Within an area, x runs from -1 (left) to 1, and y from -1 (bottom) to 1.
    """

    def __init__(self, areas: int, size: int, most: int, columns: int) -> None:
        self._areas = min(areas, most)
        self._columns = min(columns, self._areas)
        self._half = size * _OVERSAMPLING // 2
        grid = (self._columns, math.ceil(self._areas / self._columns))
        self._image = Image.new("RGB", (2 * self._half * grid[0], 2 * self._half * grid[1]), NIGHT)
        self._draw = ImageDraw.Draw(self._image)

    def areas(self) -> Iterator[int]:
        """Yield each area's number, and direct the drawing calls to its tile."""
        for area in range(self._areas):
            row, column = divmod(area, self._columns)
            self._centre = np.array([2 * column + 1, 2 * row + 1]) * self._half
            yield area

    def polygon(self, points: Any, color: Color) -> None:
        """Fill the polygon through the (x, y) points."""
        self._draw.polygon(self._pixels(points), color)

    def line(self, points: Any, color: Color, width: float) -> None:
        """Draw a line with round ends through the (x, y) points."""
        self._draw.line(self._pixels(points), color, round(width * self._half))
        for point in points:
            self.disc(point, width / 2, color)

    def disc(self, centre: Any, radius: float, color: Color, squash: float = 1) -> None:
        """Fill a circle, or an ellipse `squash` times as high as wide."""
        self._draw.ellipse(self._box(centre, radius, radius * squash), color)

    def box(self, centre: Any, half_width: float, half_height: float, color: Color) -> None:
        """Fill a rectangle with rounded corners."""
        corner = 0.25 * min(half_width, half_height, 0.2) * self._half
        self._draw.rounded_rectangle(self._box(centre, half_width, half_height), corner, color)

    def cross(self, centre: Any, size: float, color: Color, upright: bool = False) -> None:
        """Draw an x, or a plus if `upright`."""
        for arm in np.array([(1.2, 0), (0, 1.2)] if upright else [(1, 1), (1, -1)]) * size:
            self.line([centre - arm, centre + arm], color, size * 0.65)

    def pixels(self) -> Array:
        """Return the finished picture."""
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixels(self, points: Any) -> list[float]:
        flat: list[float] = (
            (self._centre + np.multiply(points, [self._half, -self._half])).ravel().tolist()
        )
        return flat

    def _box(self, centre: Any, half_width: float, half_height: float) -> list[float]:
        x, y = centre
        return self._pixels([(x - half_width, y + half_height), (x + half_width, y - half_height)])
