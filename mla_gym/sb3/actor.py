"""An SB3 policy, with all that its env's wrappers do, as an `Actor` to export."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor

from mla_gym import spaces
from mla_gym.errors import ExportError
from mla_gym.export.actor import Actor, Choice, logits_of, masked
from mla_gym.export.checks import check_best, check_close, random_decisions
from mla_gym.export.layers import lstm_step
from mla_gym.sb3.pipeline import Pipeline, boxes_of
from mla_gym.specs import ActionSpec
from mla_gym.wrappers.branches import Combinations, branches_of

_HEADS = ("mlp_extractor", "actor", "q_net", "quantile_net")


class _Output(NamedTuple):
    """A policy's flat output in its action space. Without `noisy`, it is logits to draw from."""

    best: Tensor
    noisy: Tensor | None
    memory: Tensor | None = None


class PolicyActor(Actor):
    """Runs the layers of a policy that lead to its action, since `predict` cannot be traced.

    Args:
        policy: The `policy` of an SB3 model.
        pipeline: The wrappers between it and Unity.
        stochastic: Whether to compute its exploring actions too.
    """

    def __init__(self, policy: Any, pipeline: Pipeline, stochastic: bool) -> None:
        if not any(hasattr(policy, head) for head in _HEADS):
            raise ExportError(
                f"{type(policy).__name__} is not a policy that export_onnx knows. Give its network "
                "to mla_gym.export.from_torch."
            )
        if policy.action_space != pipeline.action_space:
            raise ExportError(
                f"The model acts in {policy.action_space}, but the env takes "
                f"{pipeline.action_space}. Pass as env= the one it was trained on, with the same "
                "wrappers."
            )
        lstm = getattr(policy, "lstm_actor", None)
        memory_size = 2 * lstm.num_layers * lstm.hidden_size if lstm else 0
        super().__init__(pipeline.unity_spec, memory_size)
        self.stacks = pipeline.sources
        self.policy = policy
        self._pipeline = pipeline
        self._stochastic = stochastic

    def forward(self, sensors: list[Tensor], masks: Tensor, memory: Tensor) -> Choice:
        best, noisy, next_memory = self._run(self._observe(sensors), memory)
        if self._pipeline.combines_branches:
            best, noisy = self._by_branch(best, noisy, masks)
        continuous, logits = self._split(best)
        noisy_continuous, noisy_logits = self._split(noisy)
        return Choice(continuous, logits, next_memory, noisy_continuous, noisy_logits)

    def check_source(self, device: torch.device) -> None:
        """Refuse a policy whose `predict` does more than its layers, as a subclass's may."""
        sensors, _ = random_decisions(self.spec, np.random.default_rng(0))
        observations = self._observe([torch.tensor(s, device=device).float() for s in sensors])
        memory = torch.zeros(len(sensors[0]), self.memory_size, device=device)
        ours = self._run(observations, memory).best.cpu().numpy()
        if isinstance(observations, dict):
            given = {key: values.cpu().numpy() for key, values in observations.items()}
        else:
            given = observations.cpu().numpy()
        predicted = self.policy.predict(given, deterministic=True)[0].reshape(len(ours), -1)
        advice = (
            "Its predict() does something besides running its layers. Give a module that does the "
            "same to mla_gym.export.from_torch."
        )
        if isinstance(self.policy.action_space, gym.spaces.Box):
            check_close("actions", ours, predicted, advice)
        else:
            branches = ActionSpec(0, branches_of(self.policy.action_space, "An export"))
            check_best(predicted, ours, branches, advice)

    def _observe(self, sensors: list[Tensor]) -> Any:
        """Return the policy's observations, with channels first where `predict` would put them."""
        parts = self._pipeline.apply(sensors)
        boxes = boxes_of(self.policy.observation_space)
        for key in boxes.keys() & parts.keys():
            is_image = is_image_space(boxes[key]) and parts[key].dim() == 4
            if is_image and _shape(parts[key]) != boxes[key].shape:
                parts[key] = parts[key].permute(0, 3, 1, 2)
        found = {key: _shape(values) for key, values in parts.items()}
        if found != {key: box.shape for key, box in boxes.items()}:
            raise ExportError(
                f"The model observes {self.policy.observation_space}, but the env gives the shapes "
                f"{found}. Pass as env= the one it was trained on, with the same wrappers."
            )
        return parts.get("", parts)

    def _run(self, observations: Any, memory: Tensor) -> _Output:
        policy = self.policy
        if hasattr(policy, "mlp_extractor"):
            return self._run_on_policy(observations, memory)
        if hasattr(policy, "q_net"):
            values = policy.q_net(observations)
        elif hasattr(policy, "quantile_net"):
            values = policy.quantile_net(observations).mean(dim=1)
        elif hasattr(policy.actor, "get_action_dist_params"):
            mean, log_std, _ = policy.actor.get_action_dist_params(observations)
            return self._gaussian(mean, log_std, policy.actor.use_sde)
        else:
            values = policy.actor(observations)
        return _Output(values, values)

    def _run_on_policy(self, observations: Any, memory: Tensor) -> _Output:
        policy = self.policy
        features = policy.extract_features(observations)
        features = features[0] if isinstance(features, tuple) else features
        next_memory = None
        if self.memory_size:
            features, next_memory = self._remember(features, memory)
        values = policy.action_net(policy.mlp_extractor.forward_actor(features))
        if getattr(policy, "log_std", None) is None:
            return _Output(values, None, next_memory)
        return self._gaussian(values, policy.log_std, policy.use_sde)._replace(memory=next_memory)

    def _remember(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Step the LSTM. The memory holds each layer's hidden state and then its cell state."""
        lstm = self.policy.lstm_actor
        size = lstm.hidden_size
        before = [memory[:, start : start + size] for start in range(0, self.memory_size, size)]
        after: list[Tensor] = []
        for layer, weights in enumerate(lstm.all_weights):
            features, cell = lstm_step(features, before[2 * layer : 2 * layer + 2], *weights)
            after += [features, cell]
        return features, torch.cat(after, 1)

    def _gaussian(self, mean: Tensor, log_std: Tensor, uses_sde: bool) -> _Output:
        explores = self._stochastic and not uses_sde
        sample = mean + torch.randn_like(mean) * log_std.exp() if explores else mean
        if self.policy.squash_output:
            return _Output(mean.tanh(), sample.tanh())
        return _Output(mean.clamp(-1, 1), sample.clamp(-1, 1))

    def _by_branch(
        self, best: Tensor, noisy: Tensor | None, masks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Choose an allowed combination, and score 1 for each of the choices that it is made of."""
        actions = self.spec.action_spec
        members = best.new_tensor(Combinations(spaces.action_space(actions)).members())
        allowed = (masks @ members.T - (actions.discrete_size - 1)).relu()

        def choices_of(indices: Tensor) -> Tensor:
            return (logits_of(indices, len(members)) + 1).relu() @ members

        def best_of(logits: Tensor) -> Tensor:
            return choices_of(masked(logits, allowed).argmax(1, keepdim=True))

        if noisy is None and self._stochastic:
            return best_of(best), choices_of(torch.multinomial(masked(best, allowed).softmax(1), 1))
        return best_of(best), best_of(best if noisy is None else noisy)

    def _split(self, flat: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Return the continuous actions and the logits, which `BoxActions` has side by side."""
        actions = self.spec.action_spec
        if flat is None or int(flat.shape[1]) == actions.continuous_size:
            return flat, None
        if not actions.continuous_size:
            return None, flat
        return flat[:, : actions.continuous_size], flat[:, actions.continuous_size :]


def _shape(values: Tensor) -> tuple[int, ...]:
    return tuple(int(size) for size in values.shape[1:])
