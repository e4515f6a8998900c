"""Behavioral cloning: the actor learns to do what a recording shows."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.data.experience import Batch, Experience
from mla_gym.training.data.rollout_buffer import RolloutBuffer
from mla_gym.training.models.actor import Actor, ActorOutputs
from mla_gym.training.models.distributions import flat_indices
from mla_gym.training.models.inputs import to_device
from mla_gym.training.models.optimizers import adam, set_learning_rate

_EPOCHS = 3


class Cloning:
    """Trains an actor on a recording, with an optimizer of its own.

    Args:
        settings: The behavior's, which have a `behavioral_cloning`.
        actor: The network to train.
        recording: The steps to clone, which get the actor's memories.
        rng: Shuffles them.
        default_batches: How many batches an epoch has, unless `samples_per_update` says. None
            takes the whole recording.
    """

    def __init__(
        self,
        settings: BehaviorSettings,
        actor: Actor,
        recording: Experience,
        rng: np.random.Generator,
        default_batches: int | None,
    ) -> None:
        assert settings.behavioral_cloning
        cloning = self._settings = settings.behavioral_cloning
        self._first_learning_rate = cloning.strength * settings.hyperparameters.learning_rate
        self._batch_size = cloning.batch_size or settings.hyperparameters.batch_size
        self._batches_per_epoch = cloning.samples_per_update // self._batch_size or default_batches
        self._actor = actor
        self._device = actor.head.weight.device
        self._recording = recording
        self._buffer = RolloutBuffer(
            recording.kept_on(self._device), actor.model_spec.sequence_length, self._device
        )
        self._rng = rng
        self.optimizer = adam(actor.parameters())

    def update(self, steps: int) -> dict[str, Tensor]:
        """Go `num_epoch` times through the recording, at the rate that is due after `steps`."""
        if self._settings.is_over_at(steps):
            return {}
        progress = steps / (self._settings.steps or math.inf)
        set_learning_rate(self.optimizer, self._first_learning_rate * (1 - progress))
        losses = []
        for _ in range(self._settings.num_epoch or _EPOCHS):
            batches = self._buffer.shuffled(self._batch_size, self._rng)
            for batch in itertools.islice(batches, self._batches_per_epoch):
                outputs = self._actor(batch.inputs)
                loss = self._loss(batch, outputs)
                self.optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                self.optimizer.step()
                self._carry_memories_on(batch, outputs)
                losses.append(loss.detach())
        return {"Losses/Pretraining Loss": torch.stack(losses).mean()}

    def _loss(self, batch: Batch, outputs: ActorOutputs) -> Tensor:
        """Return the squared error of sampled actions, plus the cross-entropy of the choices."""
        distribution = self._actor.distribution(batch.inputs, outputs)
        loss = outputs.head.new_zeros(())
        if outputs.log_std is not None:
            recorded = batch.continuous_actions.clamp(-1, 1)  # (batch, continuous actions)
            noise = to_device(self._rng.standard_normal(recorded.shape, np.float32), self._device)
            # Sampling, unlike the mean alone, also narrows the deviations.
            loss = loss + (distribution.rsample(noise) - recorded).square().mean()
        if batch.inputs.masks is not None:
            indices = flat_indices(self._actor.model_spec.actions, batch.discrete_actions)
            is_allowed = batch.inputs.masks.gather(1, indices)  # a masked choice teaches nothing
            loss = (
                loss - (distribution.discrete_log_probs(batch.discrete_actions) * is_allowed).mean()
            )
        return loss

    def _carry_memories_on(self, batch: Batch, outputs: ActorOutputs) -> None:
        """Let each sequence's successor start from its last memory, as it would in the game."""
        if outputs.memories is not None:
            last_rows = batch.rows
            if batch.inputs.filled is not None:
                last_rows = last_rows[batch.inputs.filled.sum(1).cumsum(0).numpy(force=True) - 1]
            self._recording.memories[last_rows + 1] = outputs.memories.numpy(force=True)
