"""Behavioral cloning: the actor learns to do what a recording shows."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from mla_gym.steps import Array
from mla_gym.training.algorithms.optimizers import Adam
from mla_gym.training.config.behavior import BehaviorSettings, CloningSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.rollout_buffer import Rollout
from mla_gym.training.models.actor import Actor, Outputs
from mla_gym.training.models.inputs import Inputs, to_device
from mla_gym.training.rewards.base import Figures

_EPOCHS = 3


class Cloning:
    """Trains an actor on a recording, with an optimizer of its own.

    Args:
        given: The behavior's `behavioral_cloning`.
        settings: All its settings.
        actor: The network to train.
        recording: The steps to clone, which get the actor's memories.
        rng: Shuffles them.
    """

    def __init__(
        self,
        given: CloningSettings,
        settings: BehaviorSettings,
        actor: Actor,
        recording: Experience,
        rng: np.random.Generator,
    ) -> None:
        self._given = given
        self._first_rate = given.strength * settings.hyperparameters.learning_rate
        self._batch_size = given.batch_size or settings.hyperparameters.batch_size
        # SAC clones after every gradient step, where whole epochs would take nearly all the time.
        by_default = 1 if settings.trainer_type == "sac" else None  # which takes all
        self._batches_per_epoch = given.samples_per_update // self._batch_size or by_default
        self._actor = actor
        self._device = actor.head.weight.device
        self._recording = recording
        self._rollout = Rollout(
            recording.kept_on(self._device), actor.blueprint.sequence_length, self._device
        )
        self._rng = rng
        self.optimizer = Adam(actor.parameters())

    def update(self, steps: int) -> Figures:
        """Go `num_epoch` times through the recording, at the rate that is due after `steps`."""
        if self._given.is_over_at(steps):
            return {}
        progress = steps / (self._given.steps or math.inf)
        self.optimizer.rate = self._first_rate * (1 - progress)
        losses = []
        for _ in range(self._given.num_epoch or _EPOCHS):
            batches = self._rollout.shuffled(self._batch_size, self._rng)
            for rows, inputs in itertools.islice(batches, self._batches_per_epoch):
                outputs = self._actor(inputs)
                loss = self.loss(outputs, inputs.masks, rows)
                self.optimizer.descend(loss)
                self._hand_on_memories(outputs, inputs, rows)
                losses.append(loss.detach())
        return {"Losses/Pretraining Loss": torch.stack(losses).mean()}

    def loss(self, outputs: Outputs, masks: Tensor | None, rows: Array) -> Tensor:
        """Return the squared error of drawn actions, plus the cross-entropy of the choices.

        Both are in the game's units. A recorded choice that its mask forbids teaches nothing.
        """
        odds = self._actor.distribution(outputs, masks)
        loss = outputs.scores.new_zeros(())
        if outputs.log_std is not None:
            recorded = self._tensor(self._recording.draws[rows]).clamp(-1, 1)
            draws = odds.draws(self._tensor(self._rng.standard_normal(recorded.shape, np.float32)))
            actions = draws.tanh() if self._actor.blueprint.algorithm == "sac" else draws
            loss = loss + (actions - recorded).square().mean()
        if masks is not None:
            picks = self._tensor(self._recording.picks[rows])
            loss = loss - (odds.choice_log_probs(picks) * masks.gather(1, picks)).mean()
        return loss

    def _hand_on_memories(self, outputs: Outputs, inputs: Inputs, rows: Array) -> None:
        """Let each sequence's successor start from its last memory, as it would in the game."""
        if outputs.memories is not None:
            if inputs.filled is not None:
                rows = rows[inputs.filled.sum(1).cumsum(0).numpy(force=True) - 1]
            self._recording.memories[rows + 1] = outputs.memories.numpy(force=True)

    def _tensor(self, values: Array) -> Tensor:
        return to_device(values, self._device)
