"""Soft actor-critic (Haarnoja et al., 2018), with exact expectations over discrete branches."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mla_gym.training.algorithms.off_policy import OffPolicyLearner, ReplayBatch
from mla_gym.training.algorithms.optimizers import Adam
from mla_gym.training.models.critics import TwinQCritic
from mla_gym.training.models.initializers import initialize_normally
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.parts import make_encoder
from mla_gym.training.rewards.base import Figures

_SHARE_OF_DISCRETE_ENTROPY = 0.2  # of the most that a branch can have, as in ML-Agents


class SAC(OffPolicyLearner):
    """An actor, twin critics with a slow copy, and a reward for entropy that adjusts itself."""

    def gradient_step(self, batch: ReplayBatch) -> Figures:
        for_actor, for_critic, for_entropy = self._optimizers
        continuous, odds, log_probs = self._act(batch.inputs)
        log_coefficient = self.entropy["log_coefficient"]
        coefficient = log_coefficient.detach().exp()
        entropy = -log_probs.detach().mean()
        for_entropy.descend(log_coefficient * (entropy - self._target_entropy))

        with torch.no_grad():
            *next_actions, next_log_probs = self._act(batch.next_inputs)
            next_values = torch.minimum(*self.target(batch.next_inputs, *next_actions))
            next_values -= coefficient * next_log_probs[:, None]
            returns = batch.rewards + batch.discounts * next_values
        first, second = self.critic(batch.inputs, batch.draws, self._one_hot(batch.picks))
        first_loss = nn.functional.mse_loss(first, returns)
        second_loss = nn.functional.mse_loss(second, returns)
        critic_loss = (first_loss + second_loss) / 2
        for_critic.descend(critic_loss)

        values = torch.minimum(*self.critic(batch.inputs, continuous, odds))
        policy_loss = (coefficient * log_probs - values.mean(1)).mean()
        for_actor.descend(policy_loss)

        with torch.no_grad():
            for slow, fast in self._pairs:
                slow.lerp_(fast, self._given.tau)
        figures = {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": critic_loss,
            "Losses/Q1 Loss": first_loss / 2,
            "Losses/Q2 Loss": second_loss / 2,
            "Policy/Entropy": entropy,
        }
        figures |= dict.fromkeys(self._coefficient_tags, coefficient[0])
        return figures | self._signals.by_tag("Policy/{} Value", values.mean(0))

    def _build_networks(self) -> dict[str, nn.Module]:
        blueprint = self.blueprint
        normalizer = self.actor.encoder.normalizer
        signals = self._signals.names
        self.critic = TwinQCritic(blueprint, make_encoder(blueprint, normalizer), signals)
        self._initialize()
        self.target = TwinQCritic(blueprint, make_encoder(blueprint, normalizer), signals)
        self.target.load_state_dict(self.critic.state_dict())
        first = torch.tensor([math.log(self._given.init_entcoef)])
        self.entropy = nn.ParameterDict({"log_coefficient": first})
        return {"critic": self.critic, "target": self.target, "entropy": self.entropy}

    def _initialize(self) -> None:
        """Draw first weights that are larger than torch's own.

        Those shrink the features with each layer, until SiLU is nearly linear. A critic then needs
        thousands of gradient steps to learn that an action's worth depends on the observation.
        """
        initialize_normally(nn.ModuleList([self.actor, self.critic]), math.sqrt(2))
        for head in (self.actor.head, self.actor.log_std):
            if isinstance(head, nn.Linear):
                initialize_normally(head, 0.2)
        for twin in self.critic.twins:
            initialize_normally(twin.get_submodule("heads"), 1)

    def _build_optimizers(self) -> list[Adam]:
        self._pairs = list(zip(self.target.parameters(), self.critic.parameters(), strict=True))
        return [Adam(each.parameters()) for each in (self.actor, self.critic, self.entropy)]

    @property
    def _target_entropy(self) -> float:
        actions = self.blueprint.actions
        most = sum(map(math.log, actions.discrete_branches))
        return _SHARE_OF_DISCRETE_ENTROPY * most - actions.continuous_size

    @property
    def _coefficient_tags(self) -> list[str]:
        """mlagents-learn has a coefficient for each kind of action, where we have one for all."""
        actions = self.blueprint.actions
        sizes = {"Continuous": actions.continuous_size, "Discrete": actions.discrete_size}
        return [f"Policy/{kind} Entropy Coeff" for kind, size in sizes.items() if size]

    def _act(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return continuous actions, the odds of the discrete choices, and log-probabilities."""
        outputs = self.actor(inputs)
        noise = self._noise(len(outputs.scores), self.blueprint.actions.continuous_size)
        return self.actor.distribution(outputs, inputs.masks).squashed(noise)

    def _noise(self, *shape: int) -> Tensor:
        return self._tensor(self._rng.standard_normal(shape, np.float32))

    def _one_hot(self, picks: Tensor) -> Tensor:
        """Return odds that are 1 for the choices which were made."""
        odds = torch.zeros(len(picks), self.blueprint.actions.mask_size, device=self.device)
        return odds.scatter(1, picks, 1) if self.blueprint.actions.discrete_size else odds
