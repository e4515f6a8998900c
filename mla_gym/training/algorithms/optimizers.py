"""Adam, and its state as named arrays."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim import Adam

from mla_gym.steps import Array


def make_adam(parameters: Iterable[nn.Parameter], rate: float = 0) -> Adam:
    """Return an optimizer of those parameters that can learn."""
    return Adam([each for each in parameters if each.requires_grad], rate, eps=1e-5, fused=True)


def descend(optimizer: Adam, loss: Tensor, largest_gradient: float | None = None) -> None:
    """Make a gradient step on the optimizer's own parameters, and on no others."""
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)  # type: ignore[no-untyped-call]
    if largest_gradient:
        nn.utils.clip_grad_norm_(parameters, largest_gradient)
    optimizer.step()


def moments_of(optimizers: Iterable[Adam], networks: nn.Module) -> dict[str, Array]:
    """Return what optimizers remember, under the names of the networks' parameters."""
    return {
        f"{name}.{key}": values.numpy(force=True).copy()
        for optimizer in optimizers
        for name, parameter in networks.named_parameters()
        for key, values in optimizer.state.get(parameter, {}).items()
    }


def restore_moments(
    optimizers: Iterable[Adam], networks: nn.Module, moments: Mapping[str, Array]
) -> None:
    """Do the reverse of `moments_of`. A parameter that has had no step yet has no moments."""
    names = {parameter: name for name, parameter in networks.named_parameters()}
    for optimizer in optimizers:
        for parameter in optimizer.param_groups[0]["params"]:
            name = names[parameter]
            if f"{name}.step" not in moments:
                continue
            state = optimizer.state[parameter]
            state["step"] = parameter.new_zeros(())
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
            for key, values in state.items():
                values.copy_(torch.tensor(moments[f"{name}.{key}"]))
