"""From an actor to a model for Unity."""

import onnx
import torch
from torch import Tensor

from mla_gym.export import actor as exportable
from mla_gym.export.model import build_model
from mla_gym.export.stacks import stacked_in_unity
from mla_gym.specs import BehaviorSpec
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.spec import Blueprint


def for_unity(actor: Actor, package: str | None, samples: bool | None = None) -> onnx.ModelProto:
    """Export an actor, for an ML-Agents package if that is known.

    Args:
        actor: The network.
        package: The game's ML-Agents package.
        samples: Whether the model samples, unless Unity's Deterministic Inference is on. Left out,
            it does if the actor did in training. The values of DQN are never sampled from.
    """
    if samples is None or actor.blueprint.algorithm == "dqn":
        samples = actor.blueprint.samples
    return build_model(_Exported(actor, samples), package, samples)


def sensors_in_unity(blueprint: Blueprint) -> tuple[list[tuple[int, int]], BehaviorSpec]:
    """Do as `stacked_in_unity` for a blueprint, which raises if Unity cannot make its stacks."""
    sizes = dict(zip(blueprint.shown, blueprint.stack_sizes, strict=True))
    return stacked_in_unity(blueprint.spec, sizes)


class _Exported(exportable.Actor):
    """An actor that takes all of Unity's sensors, and gives actions as the game gets them."""

    def __init__(self, actor: Actor, samples: bool) -> None:
        blueprint = actor.blueprint
        sources, spec = sensors_in_unity(blueprint)
        super().__init__(spec, blueprint.memory_size)
        self.stacks = sources
        self.actor = actor
        self._samples = samples
        positions = [position for position, _ in sources]
        self._shown = [positions.index(position) for position in blueprint.shown]

    def forward(self, sensors: list[Tensor], masks: Tensor, memory: Tensor) -> exportable.Choice:
        outputs = self.actor(Inputs([sensors[place] for place in self._shown], memories=memory))
        drawn = self.actor.blueprint.actions
        if not drawn.continuous_size:
            return exportable.Choice(scores=outputs.scores, memory=outputs.memories)
        means = (
            outputs.scores[:, : drawn.continuous_size] if drawn.discrete_size else outputs.scores
        )
        draws = means + torch.randn_like(means) * outputs.log_std.exp() if self._samples else means
        continuous, scores = self._split(means)
        noisy_continuous, noisy_scores = self._split(draws)
        if drawn.discrete_size:
            scores = outputs.scores[:, drawn.continuous_size :]
        return exportable.Choice(
            continuous, scores, outputs.memories, noisy_continuous, noisy_scores
        )

    def _split(self, draws: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Bound draws, and return the continuous actions and, in format 1, the choices' scores."""
        blueprint = self.actor.blueprint
        bounded = draws.tanh() if blueprint.algorithm == "sac" else draws.clamp(-1, 1)
        if blueprint.actions == self.spec.action_spec:
            return bounded, None
        size = self.spec.action_spec.continuous_size
        return bounded[:, :size] if size else None, bounded[:, size:]
