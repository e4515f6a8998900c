"""Random network distillation (Burda et al., 2018)."""

from torch import Tensor

from mla_gym.training.config.signals import RndSettings
from mla_gym.training.models.encoders import make_encoder
from mla_gym.training.rewards.base import EncodingReward, StepBatch, register_reward


class Rnd(EncodingReward):
    """Rewards each step that reaches an observation unlike those seen so far.

    A *predictor* learns to imitate a *target*, whose weights stay random. It errs most where it has
    had least practice, and its error is the reward.
    """

    Settings = RndSettings
    ends_with_the_episode = False

    def build(self) -> None:
        self.predictor = self._make_encoder(self._layer_count)
        normalizer = self.predictor.normalizer
        self.target = make_encoder(self._own_model_spec, normalizer, self._layer_count)
        self.target.requires_grad_(False)

    def compute_rewards(self, steps: StepBatch) -> Tensor:
        reached = steps.experience.inputs_at(steps.rows + 1, self._device)
        predicted, _ = self.predictor(reached)  # (steps, features)
        wanted, _ = self.target(reached)
        errors: Tensor = (predicted - wanted).square().sum(1)
        return errors

    def loss(self, steps: StepBatch) -> Tensor:
        loss = self.compute_rewards(steps).mean()
        self.log({"Losses/RND Loss": loss})
        return loss


register_reward("rnd", Rnd)
