"""Soft actor-critic (Haarnoja et al., 2018), with exact expectations over discrete branches.

`OffPolicyAlgorithm` stores the new steps in a replay buffer, and calls `SAC.gradient_step` with a
random batch for each `steps_per_update` of them. Rewards and values have a column for each signal.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mla_gym.training.algorithms.base import register_algorithm
from mla_gym.training.algorithms.off_policy import OffPolicyAlgorithm, ReplayBatch
from mla_gym.training.config.hyperparameters import SACHyperparameters
from mla_gym.training.models.critics import TwinQCritic
from mla_gym.training.models.distributions import SquashedDistribution, flat_indices
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.layers import initialize_normally
from mla_gym.training.models.optimizers import adam
from mla_gym.training.models.spec import Layers, ModelSpec

_SHARE_OF_DISCRETE_ENTROPY = 0.2  # of the most that a branch can have, as in ML-Agents


class SAC(OffPolicyAlgorithm):
    """An actor, twin critics with a target network, and an entropy bonus that adjusts itself.

    To change how it learns, derive from it and override `gradient_step`.
    """

    Hyperparameters = SACHyperparameters

    def gradient_step(self, batch: ReplayBatch) -> None:
        """Train the entropy coefficient, the critics and the actor on one batch, in that order."""
        actor_optimizer, critic_optimizer, entropy_optimizer = self.optimizers
        continuous, probs, log_probs = self._act(batch.inputs)  # log_probs is (batch,)

        # 1. The coefficient rises while the policy's entropy is below its target.
        log_coefficient = self.entropy["log_coefficient"]
        coefficient = log_coefficient.detach().exp()
        entropy = -log_probs.detach().mean()
        entropy_loss = log_coefficient * (entropy - self._target_entropy)
        entropy_optimizer.zero_grad()
        entropy_loss.backward()
        entropy_optimizer.step()

        # 2. Both critics learn the reward plus the soft value of the next observation. The lower
        # of the target's two values counts, since the actor would exploit any overestimate.
        with torch.no_grad():
            next_continuous, next_probs, next_log_probs = self._act(batch.next_inputs)
            next_values = torch.minimum(
                *self.target(batch.next_inputs, next_continuous, next_probs)
            )
            next_values -= coefficient * next_log_probs[:, None]
            returns = batch.rewards + batch.discounts * next_values  # (batch, signals)
        chosen = self._one_hot(batch.discrete_actions)
        q1, q2 = self.critic(batch.inputs, batch.continuous_actions, chosen)
        q1_loss = nn.functional.mse_loss(q1, returns)
        q2_loss = nn.functional.mse_loss(q2, returns)
        critic_loss = (q1_loss + q2_loss) / 2
        critic_optimizer.zero_grad()
        critic_loss.backward()  # type: ignore[no-untyped-call]
        critic_optimizer.step()

        # 3. The actor climbs the critics' value of its own actions, plus the entropy bonus.
        values = torch.minimum(*self.critic(batch.inputs, continuous, probs))  # (batch, signals)
        policy_loss = (coefficient * log_probs - values.mean(1)).mean()
        actor_optimizer.zero_grad()
        policy_loss.backward(inputs=actor_optimizer.param_groups[0]["params"])  # not the critics'
        actor_optimizer.step()

        # 4. The target moves a little towards the online critics.
        with torch.no_grad():
            for target, online in self._target_and_online:
                target.lerp_(online, self.hyperparameters.tau)

        self.log(
            {
                "Losses/Policy Loss": policy_loss,
                "Losses/Value Loss": critic_loss,
                "Losses/Q1 Loss": q1_loss / 2,
                "Losses/Q2 Loss": q2_loss / 2,
                "Policy/Entropy": entropy,
                **dict.fromkeys(self._coefficient_tags, coefficient[0]),
                **self.signals.by_tag("Policy/{} Value", values.mean(0)),
            }
        )

    def _act(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Return sampled continuous actions, each discrete choice's probability, and log_probs."""
        distribution = self.actor.distribution(inputs)
        assert isinstance(distribution, SquashedDistribution)
        shape = len(inputs.sensors[0]), self.model_spec.actions.continuous_size
        return distribution.soft_actions(self.tensor(self.rng.standard_normal(shape, np.float32)))

    def _one_hot(self, discrete_actions: Tensor) -> Tensor:
        """Return (batch, discrete choices): probabilities that are 1 for the choices made."""
        actions = self.model_spec.actions
        probs = torch.zeros(len(discrete_actions), actions.mask_size, device=self.device)
        if not actions.discrete_size:
            return probs
        return probs.scatter(1, flat_indices(actions, discrete_actions), 1)

    @property
    def _target_entropy(self) -> float:
        actions = self.model_spec.actions
        most = sum(map(math.log, actions.discrete_branches))
        return _SHARE_OF_DISCRETE_ENTROPY * most - actions.continuous_size

    @property
    def _coefficient_tags(self) -> list[str]:
        """mlagents-learn has a coefficient for each kind of action, where we have one for all."""
        actions = self.model_spec.actions
        sizes = {"Continuous": actions.continuous_size, "Discrete": actions.discrete_size}
        return [f"Policy/{kind} Entropy Coeff" for kind, size in sizes.items() if size]

    # The networks.

    @classmethod
    def adjust(cls, model_spec: ModelSpec) -> ModelSpec:
        # The critics take the action after the encoder, so the dense layers lie in the heads.
        head = max(1, model_spec.network.num_layers)
        layers = Layers(encoder=1 if model_spec.memory_size else 0, head=head)
        return dataclasses.replace(
            model_spec, distribution=SquashedDistribution, actor_layers=layers, critic_layers=layers
        )

    def build_networks(self) -> dict[str, nn.Module]:
        self.critic = TwinQCritic(self.model_spec, self.make_encoder(), self.signals.names)
        self._initialize()
        self.target = TwinQCritic(self.model_spec, self.make_encoder(), self.signals.names)
        self.target.load_state_dict(self.critic.state_dict())
        log_coefficient = torch.tensor([math.log(self.hyperparameters.init_entcoef)])
        self.entropy = nn.ParameterDict({"log_coefficient": log_coefficient})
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

    def build_optimizers(self) -> list[Optimizer]:
        pairs = zip(self.target.parameters(), self.critic.parameters(), strict=True)
        self._target_and_online = list(pairs)
        return [adam(network.parameters()) for network in (self.actor, self.critic, self.entropy)]


register_algorithm("sac", SAC)
