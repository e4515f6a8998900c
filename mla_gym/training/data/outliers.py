"""Keeping a glitch of the game, such as a speed of 1e6 after a collision, out of learning.

One such value would own the normaliser's statistics, or the scale of the rewards, for the rest of
the run. So a rare value far past all before it is cut down. It still raises the limit tenfold, so
that a large value which is part of the game soon passes whole.
"""

from collections.abc import Sequence

import numpy as np

from mla_gym.errors import warn
from mla_gym.steps import Array
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.spec import ModelSpec

# How many times its peak so far a value must be, to be an outlier.
_OBSERVATION_FACTOR = 100
_REWARD_FACTOR = 1000
_CUT_TO = 10  # times the peak
_HALF_LIFE = 20_000  # of a peak, in steps
_PEAK_RANGE = (1, 1e12)  # the squares of what passes must fit in float32
_FEWEST_COMMON = 16


class Outliers:
    """Cuts down the outliers in one behavior's experience, and warns of the first.

    Attributes:
        peaks: For some columns of `Experience`, the largest size that each feature has had lately.
    """

    def __init__(self, behavior: str, model_spec: ModelSpec) -> None:
        self._behavior = behavior
        self._has_warned = False
        self._names = {"rewards": "a reward"}
        widths = {"rewards": 1}
        for place, sensor in enumerate(model_spec.sensors):
            if sensor.dtype != "uint8":
                key = model_spec.behavior.observation_keys[model_spec.shown[place]]
                self._names[f"sensors.{place}"] = f"a value of the sensor {key!r}"
                widths[f"sensors.{place}"] = sensor.shape[-1]
        self.peaks = {name: np.ones(width, np.float32) for name, width in widths.items() if width}

    def cut_down(self, experience: Experience) -> None:
        """Change the outliers in place."""
        columns = experience.columns()
        for name, peaks in self.peaks.items():
            values = columns[name].reshape(-1, len(peaks))
            factor = _REWARD_FACTOR if name == "rewards" else _OBSERVATION_FACTOR
            largest = _largest(values)
            if (largest > factor * peaks).any():
                self._cut_down(name, values, factor)
                largest = _largest(values)
            fading = 0.5 ** (len(experience) / _HALF_LIFE)
            np.clip(np.maximum(fading * peaks, largest), *_PEAK_RANGE, out=peaks)
        if experience.teammates:
            self._cut_down_teammates(experience.teammates.sensors)

    def _cut_down_teammates(self, sensors: Sequence[Array]) -> None:
        """Bound what teammates saw by the peaks, which their own trajectories have just set."""
        for place, values in enumerate(sensors):
            if (name := f"sensors.{place}") in self.peaks:
                limits = _CUT_TO * self.peaks[name]
                np.clip(values, -limits, limits, out=values)

    def _cut_down(self, name: str, values: Array, factor: float) -> None:
        """Cut down what is far past both the peak so far and the size that is common here."""
        sizes = np.abs(values)
        common_count = max(len(sizes) // 10, min(_FEWEST_COMMON, len(sizes) // 2), 1)
        common = np.partition(sizes, -common_count, axis=0)[-common_count]
        usual = np.maximum(self.peaks[name], common).clip(*_PEAK_RANGE)
        rows, features = np.nonzero(sizes > factor * usual)
        if not rows.size:
            return
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"In {self._behavior!r}, {self._names[name]} reached "
                f"{values[rows[0], features[0]]:.3g}, where up to {usual[features[0]]:.3g} is "
                "usual. Learning cuts such outliers down, and goes on. Look for a glitch in the "
                "game, such as an object that falls for ever. This is said only once."
            )
        values[rows, features] = np.sign(values[rows, features]) * _CUT_TO * usual[features]


def _largest(values: Array) -> Array:
    """Return the largest size in each column, without a copy of all values."""
    largest: Array = np.maximum(values.max(0), -values.min(0))
    return largest
