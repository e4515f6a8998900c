"""A user's own torch module as an `Actor`."""

from typing import Any

import torch
from torch import Tensor

from mla_gym.envs.core.sensors import whole_of
from mla_gym.errors import ExportError
from mla_gym.export.actor import Actor, Choice, logits_of
from mla_gym.options import check_count
from mla_gym.specs import BehaviorSpec


class ModuleActor(Actor):
    """Calls a module as `from_torch` describes, and says so if its answer has another form."""

    def __init__(self, module: torch.nn.Module, spec: BehaviorSpec, memory_size: int) -> None:
        if not isinstance(module, torch.nn.Module):
            raise ExportError(f"from_torch takes a torch.nn.Module, not {module!r:.80}.")
        if not isinstance(spec, BehaviorSpec):
            raise ExportError(
                f"from_torch takes a spec such as env.unwrapped.behavior_spec, not {spec!r:.80}."
            )
        check_count("memory_size", memory_size, least=0)
        whole, self._shown = whole_of(spec)
        super().__init__(whole, memory_size)
        self._keys = spec.observation_keys
        self.module = module

    def forward(self, sensors: list[Tensor], masks: Tensor, memory: Tensor) -> Choice:
        sensors = [sensors[position] for position in self._shown]
        by_key = dict(zip(self._keys, sensors, strict=True))
        observations = sensors[0] if len(sensors) == 1 else by_key
        try:
            answer = self.module(observations, *([memory] if self.memory_size else []))
        except (RuntimeError, TypeError, LookupError, AttributeError, ValueError) as error:
            shapes = {key: tuple(values.shape) for key, values in by_key.items()}
            given = (
                f"a dict of {shapes}" if len(sensors) > 1 else f"the shape {_shapes(sensors[0])}"
            )
            memories = f" and a memory of {_shapes(memory)}" if self.memory_size else ""
            raise ExportError(
                f"The module failed on observations of {given}{memories}: {error}"
            ) from error
        if not self.memory_size:
            return self._choice(answer, len(memory))
        if not (isinstance(answer, tuple | list) and _shapes(answer[1:]) == [_shapes(memory)]):
            raise ExportError(
                f"With memory_size={self.memory_size}, the module must return its actions and then "
                f"a memory of the shape {_shapes(memory)}. It returned {_shapes(answer)}."
            )
        return self._choice(answer[0], len(memory))._replace(memory=answer[1])

    def _choice(self, answer: Any, count: int) -> Choice:
        actions = self.spec.action_spec
        size = actions.continuous_size
        found = _shapes(answer)
        logits = (count, actions.mask_size)
        indices = [
            (count, actions.discrete_size),
            *([(count,)] if actions.discrete_size == 1 else []),
        ]
        if size and actions.discrete_size:
            if found == (count, size + actions.mask_size):
                return Choice(answer[:, :size], answer[:, size:])
            if found in [[(count, size), form] for form in (logits, *indices)]:
                return Choice(answer[0], self._logits(answer[1]))
        elif size and found == (count, size):
            return Choice(continuous=answer)
        elif not size and found in (logits, *indices):
            return Choice(logits=self._logits(answer))
        wanted = [f"continuous actions of the shape {(count, size)}"] if size else []
        wanted += [f"logits of the shape {logits}"] if actions.discrete_size else []
        raise ExportError(
            f"The behavior has {actions}, so for {count} agents the module must return "
            f"{' and '.join(wanted)}. It returned {found}."
        )

    def _logits(self, values: Tensor) -> Tensor:
        branches = self.spec.action_spec.discrete_branches
        if values.is_floating_point() and _shapes(values)[1:] == (sum(branches),):
            return values
        if values.is_floating_point():
            raise ExportError(
                f"The module returned floats of the shape {_shapes(values)} for the branches "
                f"{list(branches)}. Return {sum(branches)} logits an agent, or integer indices."
            )
        columns = values.reshape(-1, len(branches))
        each = [logits_of(columns[:, k : k + 1], size) for k, size in enumerate(branches)]
        return torch.cat(each, 1)


def _shapes(value: Any) -> Any:
    """Describe a tensor by its shape, and a tuple or list of them by a list of shapes."""
    if isinstance(value, Tensor):
        return tuple(int(size) for size in value.shape)
    if isinstance(value, tuple | list):
        return [_shapes(part) for part in value]
    return f"a {type(value).__name__}"
