"""What all reward signals share."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from mla_gym.steps import Array
from mla_gym.training.config.signals import LearnedSignalSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.inputs import action_vectors, to_device
from mla_gym.training.models.spec import Blueprint

Metrics = dict[str, float]
"""Figures of an update, by their tags in TensorBoard."""

Figures = dict[str, Tensor]
"""Those of one gradient step. They stay tensors, since reading one would wait for a GPU."""


def detached(figures: Figures) -> Figures:
    """Return figures that keep no graph of gradients alive."""
    return {tag: value.detach() for tag, value in figures.items()}


def mean_metrics(history: Sequence[Figures]) -> Metrics:
    """Return the mean of each figure over some gradient steps, of which there may be none."""
    tags = history[0] if history else ()
    return {tag: torch.stack([each[tag] for each in history]).mean().item() for tag in tags}


class Signal(nn.Module, abc.ABC):
    """A source of reward.

    Attributes:
        ends_with_the_episode: Whether nothing more is to be had after a true ending.
    """

    ends_with_the_episode: ClassVar[bool] = True

    @abc.abstractmethod
    def rewards(self, experience: Experience, rows: Array) -> Array:
        """Return what the steps at some rows earn, before the signal's `strength`."""


class LearnedSignal(Signal):
    """A signal whose reward comes from networks, which learn from the agents' steps.

    Args:
        settings: Its section of the trainer file.
        blueprint: The behavior's networks, whose sensors and actions it shares.
    """

    def __init__(self, settings: LearnedSignalSettings, blueprint: Blueprint) -> None:
        super().__init__()
        self._blueprint = blueprint.without_memory(settings.network)
        self._layer_count = max(1, settings.network.num_layers)

    @torch.no_grad()
    def rewards(self, experience: Experience, rows: Array) -> Array:
        return self._rewards(experience, rows).numpy(force=True)

    @abc.abstractmethod
    def loss(self, experience: Experience, rows: Array) -> tuple[Tensor, Figures]:
        """Return the loss of its networks on the steps at some rows, and figures to report."""

    @abc.abstractmethod
    def _rewards(self, experience: Experience, rows: Array) -> Tensor:
        """Do as `rewards`."""

    @property
    def _device(self) -> torch.device:
        return next(self.parameters()).device

    def _tensor(self, values: Array) -> Tensor:
        return to_device(values, self._device)

    def _actions_at(self, experience: Experience, rows: Array) -> Tensor:
        actions = self._blueprint.spec.action_spec
        return self._tensor(action_vectors(actions, experience.draws[rows], experience.picks[rows]))
