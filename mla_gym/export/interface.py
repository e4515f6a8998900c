"""An actor between the tensors that Unity fills and those that it reads."""

import torch
from torch import Tensor

from mla_gym.export.actor import Actor, masked
from mla_gym.export.tensors import action_widths, input_shapes


class UnityInterface(torch.nn.Module):
    """Maps the tensors named in `inputs` to those named in `outputs`.

    Args:
        actor: The network that chooses.
        for_barracuda: Whether buffer sensors come as the engine of package 2.x lays them out.
        stochastic: Whether to have outputs for sampled actions too.

    Attributes:
        inputs: The shape of each, without the batch axis.
        outputs: Their names, in order.
    """

    def __init__(self, actor: Actor, for_barracuda: bool, stochastic: bool) -> None:
        super().__init__()
        self.actor = actor
        self.for_barracuda = for_barracuda
        self._stochastic = stochastic
        self.inputs = input_shapes(actor.spec, actor.memory_size)
        kinds = list(action_widths(actor.spec.action_spec))
        self.outputs = [f"deterministic_{kind}" for kind in kinds]
        if stochastic:
            self.outputs += kinds
        if actor.memory_size:
            self.outputs.append("recurrent_out")

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        nothing = tensors[0].new_zeros(len(tensors[0]), 0)
        masks = given.get("action_masks", nothing)
        size = self.actor.memory_size
        memory = given["recurrent_in"].reshape(-1, size) if size else nothing
        choice = self.actor(self._sensors(given), masks, memory)

        results = {
            "deterministic_continuous_actions": choice.continuous,
            "continuous_actions": choice.noisy_continuous,
        }
        if choice.logits is not None:
            results["deterministic_discrete_actions"] = self._best(choice.logits, masks)
            if choice.noisy_logits is not None:
                results["discrete_actions"] = self._best(choice.noisy_logits, masks)
            elif self._stochastic:
                results["discrete_actions"] = self._draw(choice.logits, masks)
        if choice.noisy_continuous is None:
            results["continuous_actions"] = choice.continuous
        if choice.memory is not None:
            results["recurrent_out"] = choice.memory.reshape(-1, 1, size)
        return tuple(results[name] for name in self.outputs)

    def _sensors(self, given: dict[str, Tensor]) -> list[Tensor]:
        """Undo Unity's layouts: images come channel-first, from 0 to 1."""
        sensors = []
        for position, sensor in enumerate(self.actor.spec.observation_specs):
            values = given[f"obs_{position}"]
            if sensor.dtype == "uint8":
                values = values * 255
            if len(sensor.shape) == 3:
                values = values.permute(0, 2, 3, 1)
            if len(sensor.shape) == 2 and self.for_barracuda:
                values = values.permute(0, 2, 1).reshape(-1, *sensor.shape)
            sensors.append(values)
        return sensors

    def _branches(self, logits: Tensor, masks: Tensor) -> list[Tensor]:
        allowed = masked(logits, masks)
        return [allowed[:, branch] for branch in self.actor.spec.action_spec.branch_slices]

    def _best(self, logits: Tensor, masks: Tensor) -> Tensor:
        return torch.cat(
            [each.argmax(1, keepdim=True) for each in self._branches(logits, masks)], 1
        )

    def _draw(self, logits: Tensor, masks: Tensor) -> Tensor:
        branches = self._branches(logits, masks)
        return torch.cat([torch.multinomial(each.softmax(1), 1) for each in branches], 1)
