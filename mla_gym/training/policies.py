"""SB3's policies, taught masks, hybrid actions and memory, so that its algorithms need no change.

An algorithm's `train()` hands its buffer's observations to the policy unseen. So they can be
`Inputs`, which carry masks and sequences. Plain observations still work, as `predict` needs.

The layers are SB3's own, under its names, so the weights of run folders in format 1 load into them.
Checkpoints name this module's classes, so those must stay.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.dqn import policies as dqn
from stable_baselines3.sac import policies as sac
from torch import Tensor, nn

from mla_gym.export.actor import masked
from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions, Array
from mla_gym.training.distribution import Distribution
from mla_gym.training.sampling import Sampler


class Inputs(NamedTuple):
    """A batch of steps, as a network needs it.

    Attributes:
        observations: A batch of the policy's observation space.
        masks: 1 for each allowed choice. None allows all.
        memory: The actor's memory at the start of each sequence of steps, if it has one.
        filled: (sequences, longest), True where there is a step. None for one step each.
        group: What the critic sees of the living group, as in `Situation`.
    """

    observations: Any
    masks: Tensor | None = None
    memory: Tensor | None = None
    filled: Tensor | None = None
    group: Tensor | None = None


def _encode(owner: Any, extractor: Any, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
    """Return features and the next memory. A critic's LSTM starts from the actor's memory too."""
    scaled = preprocess_obs(inputs.observations, owner.observation_space, owner.normalize_images)
    features = extractor(scaled)
    if not (lstm := getattr(extractor, "lstm", None)):
        return features, None
    memory = inputs.memory
    if memory is None:
        memory = features.new_zeros(len(features), 2 * lstm.hidden_size)
    remembered: tuple[Tensor, Tensor] = extractor.remember(features, memory, inputs.filled)
    return remembered


def _as_inputs(given: Any, masks: Any = None) -> Inputs:
    if isinstance(given, Inputs):
        return given
    if masks is None:
        return Inputs(given)
    first = next(iter(given.values())) if isinstance(given, dict) else given
    return Inputs(given, torch.as_tensor(masks).to(first.device).float().reshape(len(first), -1))


class TrainerPolicy(BasePolicy):
    """What the three policies share.

    Attributes:
        actions: The kinds of action that the network chooses.
        sampler: Draws them from its outputs.
        memory_size: How many floats an agent remembers.
    """

    _is_squashed = False
    _is_greedy = False

    def __init__(self, *arguments: Any, actions: ActionSpec, **settings: Any) -> None:
        self.actions = actions
        self.sampler = Sampler(actions, self._is_squashed, self._is_greedy)
        self.memory_size = settings.get("features_extractor_kwargs", {}).get("memory_size", 0)
        super().__init__(*arguments, **settings)

    def distribution(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        """Return the odds of the actions, and the next memory."""
        raise NotImplementedError

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> Any:
        """Do as SB3's own, with masks as MaskablePPO takes them and a state like RecurrentPPO's."""
        observations, is_batch = self.obs_to_tensor(observation)
        inputs = _as_inputs(observations, action_masks)
        if state is not None:
            kept = np.logical_not(False if episode_start is None else episode_start).reshape(-1, 1)
            inputs = inputs._replace(memory=torch.as_tensor(state[0] * kept, device=self.device))
        with torch.no_grad():
            odds, memory = self.distribution(inputs)
        actions = self._in_own_space(odds.pick(deterministic).actions)
        actions = actions.clip(-1, 1) if isinstance(self.action_space, spaces.Box) else actions
        state = None if memory is None else (memory.cpu().numpy(),)
        return actions if is_batch else actions[0], state

    def flat_outputs(
        self, observations: Any, memory: Tensor, stochastic: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return what an export needs: best actions and logits, noisy actions, and next memory."""
        odds, next_memory = self.distribution(Inputs(observations, memory=memory))
        if not self.actions.continuous_size:
            return odds.logits, None, next_memory
        best = odds.continuous(deterministic=True).clamp(-1, 1)
        noisy = odds.continuous(deterministic=not stochastic).clamp(-1, 1)
        if self.actions.discrete_size:
            best = torch.cat([best, odds.logits], 1)
        return best, noisy, next_memory

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        odds, _ = self.distribution(Inputs(observation))
        actions = self._in_own_space(odds.pick(deterministic).actions)
        return torch.as_tensor(actions, device=self.device)

    def _in_own_space(self, actions: Actions) -> Array:
        if isinstance(self.action_space, spaces.Box):
            return self.sampler.as_rows(actions)
        return actions.discrete.astype(np.int64).reshape(-1, *self.action_space.shape or ())

    def _as_rows(self, actions: Tensor) -> Tensor:
        """Turn a batch of the action space into the rows that `Distribution` takes."""
        if isinstance(self.action_space, spaces.Box):
            return actions
        indices = actions.reshape(len(actions), -1).long()
        sizes = self.actions.discrete_branches
        return torch.cat([nn.functional.one_hot(indices[:, k], n) for k, n in enumerate(sizes)], 1)


class PPOPolicy(TrainerPolicy, ActorCriticPolicy):
    """An actor and a critic.

    Args:
        values: 2 if the critic values an agent's own reward and its group's apart, otherwise 1.
        group_size: The width of `Inputs.group` if the critic sees that, otherwise 0.
    """

    def __init__(
        self, *arguments: Any, values: int = 1, group_size: int = 0, **settings: Any
    ) -> None:
        self.group_size = group_size
        self._values = values
        super().__init__(*arguments, **settings)

    def distribution(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        features, memory = _encode(self, self.pi_features_extractor, inputs)
        return self._odds(features, inputs), memory

    def values_of(self, inputs: Inputs, features: Tensor | None = None) -> Tensor:
        """Return a column for each of the critic's values."""
        if features is None or not self.share_features_extractor:
            features, _ = _encode(self, self.vf_features_extractor, inputs)
        if self.group_size:
            features = self.group_net(torch.cat([features, self._group_of(inputs, features)], 1))
        values: Tensor = self.value_net(self.mlp_extractor.forward_critic(features))
        return values

    def evaluate_actions(
        self, obs: Any, actions: Tensor, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = _as_inputs(obs, action_masks)
        features, _ = _encode(self, self.pi_features_extractor, inputs)
        odds = self._odds(features, inputs)
        values = self.values_of(inputs, features)
        values = values if inputs is obs else values.sum(1, keepdim=True)
        return values, odds.log_prob(self._as_rows(actions)), odds.entropy()

    def forward(
        self, obs: Any, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        odds, _ = self.distribution(_as_inputs(obs, action_masks))
        actions, log_probs = odds.pick(deterministic)
        picked = torch.as_tensor(self._in_own_space(actions), device=self.device)
        return picked, self.predict_values(obs), torch.as_tensor(log_probs, device=self.device)

    def predict_values(self, obs: Any) -> Tensor:
        return self.values_of(Inputs(obs)).sum(1, keepdim=True)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        width = self.value_net.in_features
        if self.group_size:
            layers = nn.Linear(width + self.group_size, width), nn.Linear(width, width)
            self.group_net = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU())
            self.group_net.apply(functools.partial(self.init_weights, gain=2**0.5))
        self.value_net = nn.Linear(width, self._values)
        self.init_weights(self.value_net, gain=0.1)
        settings = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **settings)

    def _group_of(self, inputs: Inputs, features: Tensor) -> Tensor:
        if inputs.group is None:
            return features.new_zeros(len(features), self.group_size)
        *vectors, size = torch.split(inputs.group, [self.group_size // 3] * 3 + [1], 1)
        normalizer: Any = self.vf_features_extractor.normalizer or nn.Identity()
        return torch.cat([*map(normalizer, vectors), size.log1p()], 1)

    def _odds(self, features: Tensor, inputs: Inputs) -> Distribution:
        outputs = self.action_net(self.mlp_extractor.forward_actor(features))
        return Distribution(self.sampler, outputs, getattr(self, "log_std", None), inputs.masks)


# A run on a game with masks has always loaded with `MaskablePPO.load`, which asks for this class.
MaskableActorCriticPolicy.register(PPOPolicy)


class _SACActor(sac.Actor):
    sampler: Sampler

    def distribution(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        features, memory = _encode(self, self.features_extractor, inputs)
        hidden = self.latent_pi(features)
        log_std = self.log_std(hidden).clamp(sac.LOG_STD_MIN, sac.LOG_STD_MAX)  # type: ignore[operator]
        return Distribution(self.sampler, self.mu(hidden), log_std, inputs.masks), memory

    def action_log_prob(self, obs: Any) -> tuple[Tensor, Tensor]:
        return self.distribution(_as_inputs(obs))[0].expected()


class _SACCritic(ContinuousCritic):
    """Gives a value for the continuous actions, and one to add for each discrete choice."""

    def __init__(self, actions: ActionSpec, **settings: Any) -> None:
        settings["action_space"] = spaces.Box(-1, 1, (actions.continuous_size,))
        super().__init__(**settings)
        self._size = actions.continuous_size
        network: Any
        for network in self.q_networks:
            network[-1] = nn.Linear(network[-1].in_features, 1 + actions.mask_size)

    def forward(self, obs: Any, actions: Tensor) -> tuple[Tensor, ...]:
        features, _ = _encode(self, self.features_extractor, _as_inputs(obs))
        given = torch.cat([features, actions[:, : self._size]], 1)
        weights = nn.functional.pad(actions[:, self._size :], (1, 0), value=1)
        return tuple((net(given) * weights).sum(1, keepdim=True) for net in self.q_networks)


class SACPolicy(TrainerPolicy, sac.SACPolicy):
    """An actor and two critics, over the action space of `BoxActions`."""

    _is_squashed = True

    def distribution(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        assert isinstance(self.actor, _SACActor)
        return self.actor.distribution(inputs)

    def make_actor(self, features_extractor: Any = None) -> sac.Actor:
        actor = _SACActor(**self._update_features_extractor(self.actor_kwargs, features_extractor))
        actor.sampler = self.sampler
        return actor.to(self.device)

    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        settings = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return _SACCritic(self.actions, **settings).to(self.device)


class _QNetwork(dqn.QNetwork):
    def forward(self, obs: Any) -> Tensor:
        inputs = _as_inputs(obs)
        values: Tensor = self.q_net(_encode(self, self.features_extractor, inputs)[0])
        return values if inputs.masks is None else masked(values, inputs.masks)


class DQNPolicy(TrainerPolicy, dqn.DQNPolicy):
    """Values for the choices of one branch. Its odds are all on the best allowed one."""

    _is_greedy = True

    def distribution(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        features, memory = _encode(self, self.q_net.features_extractor, inputs)
        values = self.q_net.q_net(features)
        return Distribution(self.sampler, values, None, inputs.masks), memory

    def flat_outputs(
        self, observations: Any, memory: Tensor, stochastic: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        values, _, next_memory = super().flat_outputs(observations, memory, stochastic)
        return values, values, next_memory

    def make_q_net(self) -> dqn.QNetwork:
        return _QNetwork(**self._update_features_extractor(self.net_args)).to(self.device)
