"""What all reward signals share."""

import abc
import statistics
from collections.abc import Sequence
from typing import ClassVar

from torch import nn

from mla_gym.steps import Array
from mla_gym.training.networks.experience import Experience

Metrics = dict[str, float]
"""Figures of an update, by their tags in TensorBoard."""


def mean_metrics(history: Sequence[Metrics]) -> Metrics:
    """Return the mean of each figure over some gradient steps, of which there may be none."""
    tags = history[0] if history else ()
    return {tag: statistics.fmean(each[tag] for each in history) for tag in tags}


class Signal(nn.Module, abc.ABC):
    """A source of reward.

    Attributes:
        ends_with_the_episode: Whether nothing more is to be had after a true ending.
    """

    ends_with_the_episode: ClassVar[bool] = True

    @abc.abstractmethod
    def rewards(self, experience: Experience, rows: Array) -> Array:
        """Return what the steps at some rows earn, before the signal's `strength`."""
