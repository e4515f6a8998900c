"""A model bound to one behavior: sensors to its inputs, its outputs to actions, memory between."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from mla_gym.errors import ModelError
from mla_gym.policies.pilots import Pilot, Request
from mla_gym.policies.runner import Runner
from mla_gym.protocol.images import to_unit
from mla_gym.specs import BehaviorSpec
from mla_gym.stacking import Stack
from mla_gym.steps import Actions, Array, all_finite

_NOISE_ROWS = 1024


class OnnxPilot(Pilot):
    """Keeps each agent's memory and a generator of its own; the runner is shared.

    Args:
        runner: A model that fits `spec`, as it is or with the stacks it was trained on.
        spec: The behavior.
        generator: Gives the generator to sample from, for the arguments of `reseed`. It returns
            None for a policy that takes the most likely action.
    """

    def __init__(
        self,
        runner: Runner,
        spec: BehaviorSpec,
        generator: Callable[[int | None, int], np.random.Generator | None],
    ) -> None:
        super().__init__(spec)
        self._runner, self._generator, self._rng = runner, generator, generator(None, 0)
        self._noise_left = 0
        self._contract = contract = runner.contract
        stacked = contract.stacked(spec)
        sources = contract.sources(stacked or spec)
        self._sources = [(contract.inputs[name].name, rows) for name, rows in sources.items()]
        self._stacks = [
            (position, Stack(0, spec.observation_specs[position].shape, np.float32, size))
            for position, size in (contract.stacks if stacked else ())
        ]
        self._branches = np.array(spec.action_spec.discrete_branches, np.uint32)
        self._outputs = contract.sampled if self._rng else contract.greedy
        self._memories = {
            key: np.zeros((0, *value.shape), value.dtype)
            for key, value in contract.inputs.items()
            if key in ("recurrent_in", "prev_action")
        }

    @property
    def batch_key(self) -> Hashable:
        return self._runner

    def reseed(self, seed: int | None, turn: int) -> None:
        self._rng, self._noise_left = self._generator(seed, turn), 0

    def decide(self, requests: Sequence[Request]) -> list[Actions]:
        if len(requests) == 1:
            (request,) = requests
            outputs = self._runner.run(self._feeds(request), len(request.slots))
            return [self._finish(request, outputs)]
        pilots = [cast(OnnxPilot, request.pilot) for request in requests]
        feeds = [pilot._feeds(request) for pilot, request in zip(pilots, requests, strict=True)]
        edges = list(itertools.accumulate((len(r.slots) for r in requests), initial=0))
        joined = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
        outputs = self._runner.run(joined, edges[-1])
        return [
            pilot._finish(request, {name: values[start:end] for name, values in outputs.items()})
            for pilot, request, (start, end) in zip(
                pilots, requests, itertools.pairwise(edges), strict=True
            )
        ]

    def _feeds(self, request: Request) -> dict[str, Array]:
        inputs, sensors, count = self._contract.inputs, request.batch.unrounded, len(request.slots)
        if self._stacks:
            sensors = tuple(self._stack(request))
        feeds = self._take_noise(count)
        for name, positions in self._sources:
            values = sensors[positions[0]]
            if len(positions) > 1:
                values = np.hstack([sensors[position] for position in positions])
            elif values.ndim == 4:
                values = to_unit(
                    values if self._contract.channels_last else values.transpose(0, 3, 1, 2)
                )
            feeds[name] = values
        if mask := inputs.get("action_masks"):
            allowed = (
                request.batch.masks if self._outputs.discrete else np.ones((count, *mask.shape))
            )
            feeds[mask.name] = allowed.astype(mask.dtype)
        if epsilon := inputs.get("epsilon"):
            shape = (count, *epsilon.shape)
            noise = self._rng.standard_normal(shape) if self._rng else np.zeros(shape)
            feeds[epsilon.name] = noise.astype(epsilon.dtype)
        for key, table in self._memories.items():
            table = self._memories[key] = _with_room(table, request.slots)
            table[request.slots[request.fresh]] = 0
            feeds[inputs[key].name] = table[request.slots]
        return feeds

    def _take_noise(self, count: int) -> dict[str, Array]:
        """Return noise for `count` agents. It is drawn in bulk, which is several times cheaper."""
        if self._noise_left < count:
            self._noise_left = rows = max(count, _NOISE_ROWS)
            self._noise = [
                (n.name, n.shape[0], n.draw(self._rng, rows)) for n in self._runner.noises
            ]
        self._noise_left = start = self._noise_left - count
        return {name: drawn[k * start : k * (start + count)] for name, k, drawn in self._noise}

    def _stack(self, request: Request) -> Iterator[Array]:
        for position, stack in self._stacks:
            stack.frames = _with_room(stack.frames, request.slots)
            stack.clear(request.slots[request.fresh])
            yield stack.push(request.slots, to_unit(request.batch.unrounded[position]))

    def _finish(self, request: Request, outputs: Mapping[str, Array]) -> Actions:
        count = len(request.slots)
        continuous, discrete = np.empty((count, 0), np.float32), np.empty((count, 0), np.int32)
        if self._outputs.continuous:
            continuous = outputs[self._outputs.continuous].astype(np.float32, copy=False)
            if not all_finite(continuous):
                raise self._broken("NaN or infinity")
        if self._outputs.discrete:
            choose = self._check_indices if self._contract.gives_indices else self._sample
            discrete = choose(outputs[self._outputs.discrete], request.batch.masks)
        for key, table in self._memories.items():
            latest = (
                outputs[self._contract.memory_output or ""] if key == "recurrent_in" else discrete
            )
            table[request.slots] = latest.reshape(count, *table.shape[1:])
        return Actions(continuous, discrete)

    def _sample(self, log_probabilities: Array, masks: Array) -> Array:
        if np.isnan(log_probabilities).any():
            raise self._broken("NaN")
        scores = np.maximum(log_probabilities, np.finfo(np.float32).min).astype(float)
        if self._rng:
            scores += self._rng.gumbel(size=scores.shape)
        scores[~masks] = -np.inf
        best = [scores[:, branch].argmax(axis=1) for branch in self.spec.action_spec.branch_slices]
        return np.stack(best, axis=1).astype(np.int32)

    def _check_indices(self, indices: Array, masks: Array) -> Array:
        actions, chosen = self.spec.action_spec, indices.astype(np.int32)
        # Seen as unsigned, a negative index is too large as well.
        if np.count_nonzero(chosen.view(np.uint32) >= self._branches):
            raise self._broken("an index outside its branch")
        if np.count_nonzero(masks) < masks.size:  # some models ignore the mask, or only scale by it
            for column, branch in zip(chosen.T, actions.branch_slices, strict=True):
                forbidden = ~masks[np.arange(len(masks)), branch.start + column]
                column[forbidden] = masks[forbidden, branch].argmax(axis=1)
        return chosen

    def _broken(self, what: str) -> ModelError:
        return ModelError(
            f"The model '{self._contract.name}' gave {what} as an action. Its training may have "
            "diverged, or the observation is not finite."
        )


def _with_room(table: Array, slots: Array) -> Array:
    """Return a table by slot, with rows of zeros added if `slots` go past its end."""
    missing = slots.max() + 1 - len(table)
    if missing <= 0:
        return table
    return np.concatenate([table, np.zeros((missing, *table.shape[1:]), table.dtype)])
