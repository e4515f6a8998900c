"""Random network distillation (Burda et al., 2018)."""

from torch import Tensor

from mla_gym.steps import Array
from mla_gym.training.config.signals import RndSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.encoders import Encoder
from mla_gym.training.models.parts import make_normalizer
from mla_gym.training.models.spec import Blueprint
from mla_gym.training.rewards.base import Figures, LearnedSignal


class Rnd(LearnedSignal):
    """Pays for reaching observations that are unlike those seen so far.

    A *predictor* learns to imitate a *target*, whose weights stay random. It errs most where it has
    had least practice, and its error is the reward.
    """

    ends_with_the_episode = False

    def __init__(self, settings: RndSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        normalizer = make_normalizer(self._blueprint)
        self.predictor = Encoder(self._blueprint, normalizer, self._layer_count)
        self.target = Encoder(self._blueprint, normalizer, self._layer_count).requires_grad_(False)

    def loss(self, experience: Experience, rows: Array) -> tuple[Tensor, Figures]:
        loss = self._rewards(experience, rows).mean()
        return loss, {"Losses/RND Loss": loss}

    def _rewards(self, experience: Experience, rows: Array) -> Tensor:
        reached = experience.inputs_at(rows + 1, self._device)
        predicted, _ = self.predictor(reached)
        wanted, _ = self.target(reached)
        errors: Tensor = (predicted - wanted).square().sum(1)
        return errors
