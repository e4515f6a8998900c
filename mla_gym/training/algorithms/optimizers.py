"""Adam, and its state as named arrays."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from mla_gym.steps import Array

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


class Adam:
    """torch's fused Adam, on those of some parameters that can learn.

    It calls torch's function and not its class, whose first instance imports the whole compiler.
    That takes over a second.

    Attributes:
        rate: The learning rate.
        moments: What it remembers of each parameter that has had a step.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float = 0) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        self.rate = rate
        self.moments: dict[Tensor, dict[str, Tensor]] = {}

    def descend(self, loss: Tensor, largest_gradient: float | None = None) -> None:
        """Make a gradient step on its own parameters, and on no others."""
        self.forget_gradients()
        loss.backward(inputs=self.parameters)  # type: ignore[no-untyped-call]
        self.step(largest_gradient)

    def forget_gradients(self) -> None:
        """Clear those of its parameters, ahead of a backward pass."""
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, largest_gradient: float | None = None) -> None:
        """Move the parameters that have gradients, once those are clipped to a norm."""
        gradients: dict[Tensor, Tensor] = {
            each: each.grad for each in self.parameters if each.grad is not None
        }
        if largest_gradient:
            is_cpu = self.parameters[0].is_cpu
            nn.utils.clip_grad_norm_(gradients, largest_gradient, foreach=is_cpu or None)
        moments = list(map(self.moments_of, gradients))
        means, squares, steps = ([each[key] for each in moments] for key in _MOMENTS)
        with torch.no_grad():
            adam(
                list(gradients),
                list(gradients.values()),
                means,
                squares,
                max_exp_avg_sqs=[],
                state_steps=steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.rate,
                weight_decay=0,
                eps=1e-5,
                maximize=False,
            )

    def moments_of(self, parameter: Tensor) -> dict[str, Tensor]:
        """Return what it remembers of a parameter, which is zeros at first."""
        if parameter not in self.moments:
            zeros = (
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                parameter.new_zeros(()),
            )
            self.moments[parameter] = dict(zip(_MOMENTS, zeros, strict=True))
        return self.moments[parameter]


def named_moments(optimizers: Iterable[Adam], networks: nn.Module) -> dict[str, Array]:
    """Return what optimizers remember, under the names of the networks' parameters."""
    return {
        f"{name}.{key}": values.numpy(force=True).copy()
        for optimizer in optimizers
        for name, parameter in networks.named_parameters()
        for key, values in optimizer.moments.get(parameter, {}).items()
    }


def restore_moments(
    optimizers: Iterable[Adam], networks: nn.Module, moments: Mapping[str, Array]
) -> None:
    """Do the reverse of `named_moments`. A parameter that has had no step yet has no moments."""
    names = {parameter: name for name, parameter in networks.named_parameters()}
    for optimizer in optimizers:
        for parameter in optimizer.parameters:
            name = names[parameter]
            if f"{name}.step" in moments:
                for key, values in optimizer.moments_of(parameter).items():
                    values.copy_(torch.tensor(moments[f"{name}.{key}"]))
