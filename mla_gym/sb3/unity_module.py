"""An SB3 policy as a torch module with the inputs and outputs of an ML-Agents model."""

from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.preprocessing import is_image_space

from mla_gym import spaces, wrappers
from mla_gym.errors import ExportError
from mla_gym.sb3.pipeline import Parts, Pipeline, boxes_of

_FORBIDDEN = 1e8


class UnityModule(torch.nn.Module):
    """Maps sensors, then the mask if there are discrete actions, to the tensors in `outputs`.

    Attributes:
        outputs: Their names. The sampled ones are among them only if `stochastic`.
    """

    def __init__(self, policy: Any, pipeline: Pipeline, stochastic: bool) -> None:
        super().__init__()
        self.policy, self._pipeline, self._stochastic = policy, pipeline, stochastic
        self._actions = actions = pipeline.spec.action_spec
        known = any(hasattr(policy, part) for part in ("action_net", "actor", "q_net"))
        if hasattr(policy, "lstm_actor") or not known:
            raise ExportError(
                f"{type(policy).__name__} cannot be exported. The policies of PPO, A2C, SAC, TD3, "
                "DQN and MaskablePPO can; in place of a recurrent one, stack frames."
            )
        expected = spaces.action_space(actions)
        expected = (
            wrappers.box_actions.BoxLayout(expected).space if pipeline.box_actions else expected
        )
        if policy.action_space != expected:
            raise ExportError(
                f"The model acts in {policy.action_space}, but the env takes {expected}. "
                "Pass as env= the one it was trained on, with the same wrappers."
            )
        kinds = ["continuous_actions"] * bool(actions.continuous_size)
        kinds += ["discrete_actions"] * bool(actions.discrete_size)
        self.outputs = [f"deterministic_{kind}" for kind in kinds] + kinds * stochastic

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count = len(self._pipeline.sources)
        mask = inputs[count] if self._actions.discrete_size else None
        best, sample = self._scores(self._fit(self._pipeline.apply(inputs[:count])))
        outputs = self._split(best, mask, draw=False)
        if self._stochastic:
            # Discrete policies give logits, to draw from once they are masked. Q-values are not.
            draw = isinstance(
                self.policy.action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete
            )
            outputs += self._split(sample, mask, draw and not hasattr(self.policy, "q_net"))
        return tuple(outputs)

    def _fit(self, parts: Parts) -> Any:
        """Put channels first where `predict` would, and check the result against the policy."""
        boxes = boxes_of(self.policy.observation_space)
        for key in boxes.keys() & parts.keys():
            if (
                is_image_space(boxes[key])
                and parts[key].dim() == 4
                and _shape(parts[key]) != boxes[key].shape
            ):
                parts[key] = parts[key].permute(0, 3, 1, 2)
        found = {key: _shape(values) for key, values in parts.items()}
        if found != {key: box.shape for key, box in boxes.items()}:
            raise ExportError(
                f"The model observes {self.policy.observation_space}, but the env gives the shapes "
                f"{found}. Pass as env= the one it was trained on, with the same wrappers."
            )
        return parts.get("", parts)

    def _scores(self, observations: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the policy's flat output, as it is at its mode and with exploration noise."""
        policy = self.policy
        if hasattr(policy, "q_net"):
            values = policy.q_net(observations)
            return values, values
        if hasattr(policy, "action_net"):
            features = policy.extract_features(observations)
            features = features[0] if isinstance(features, tuple) else features
            mean = policy.action_net(policy.mlp_extractor.forward_actor(features))
            log_std = getattr(policy, "log_std", None)
            if log_std is None:
                return mean, mean
        elif hasattr(policy.actor, "get_action_dist_params"):
            mean, log_std, _ = policy.actor.get_action_dist_params(observations)
        else:
            mean = policy.actor(observations)
            return mean, mean
        explores = self._stochastic and not getattr(policy, "actor", policy).use_sde
        sample = mean + torch.randn_like(mean) * log_std.exp() if explores else mean
        if policy.squash_output:
            return mean.tanh(), sample.tanh()
        return mean.clamp(-1, 1), sample.clamp(-1, 1)

    def _split(
        self, flat: torch.Tensor, mask: torch.Tensor | None, draw: bool
    ) -> list[torch.Tensor]:
        size = self._actions.continuous_size
        if mask is None:
            return [flat]
        scores = (flat[:, size:] if size else flat) * mask + (mask - 1) * _FORBIDDEN
        branches = [scores[:, branch] for branch in self._actions.branch_slices]
        if draw:
            chosen = [torch.multinomial(branch.softmax(1), 1) for branch in branches]
        else:
            chosen = [branch.argmax(1, keepdim=True) for branch in branches]
        return [flat[:, :size]] * bool(size) + [torch.cat(chosen, 1)]


def _shape(values: torch.Tensor) -> tuple[int, ...]:
    return tuple(int(size) for size in values.shape[1:])
