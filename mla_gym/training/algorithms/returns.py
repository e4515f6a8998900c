"""Returns: PPO's advantages (Schulman et al., 2016), n-step returns, and their scales."""

from collections.abc import Iterable, Mapping

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from mla_gym.steps import Array
from mla_gym.training.rewards.signals import Rewards
from mla_gym.trajectories.records import Trajectory

_STATISTICS = ("mean", "var", "count")


def generalized_advantages(
    rewards: Rewards, values: Array, steps_left: Array, lambd: float
) -> Array:
    """Return the advantage of each row of an `Experience`. All arrays are (rows, signals).

    A trajectory that was cut off is bootstrapped from the value in its last row.
    """
    # The one-step errors: reward + discount * next value - value.
    advantages: Array = rewards.rewards - values
    advantages[:-1] += rewards.discounts[:-1] * values[1:]
    last_rows = np.flatnonzero(steps_left == 0)
    advantages[last_rows] = 0
    rows = last_rows - 1
    while rows.size:  # all trajectories at once, from their ends
        advantages[rows] += lambd * rewards.discounts[rows] * advantages[rows + 1]
        rows = rows[steps_left[rows - 1] > 0] - 1
    return advantages


def value_offsets(rewards: Rewards, values: Array, steps_left: Array) -> Array:
    """Return what to add to each signal's values, so that their errors over a step average 0.

    A critic takes many updates to reach the common level of its values. Until then, a step's
    advantage depends mostly on how many steps follow it in its trajectory, which drowns a small
    reward such as curiosity's. Naik et al. (2024) centre the rewards to the same end.
    """
    is_step = steps_left[:-1] > 0
    discounts = rewards.discounts[:-1]
    errors = (rewards.rewards[:-1] + discounts * values[1:] - values[:-1])[is_step].sum(0)
    weights = (1 - discounts[is_step]).sum(0)  # by how much an offset of 1 lowers those errors
    # Without discounts and endings, no level is better than another.
    offsets: Array = np.divide(errors, weights, out=np.zeros_like(errors), where=weights >= 1)
    return offsets


def centred_by_version(advantages: Array, versions: Array) -> Array:
    """Return the advantages of some steps, less the mean of those that the same weights played.

    Newer weights earn more, and the critic cannot see which played a step. So all their actions
    would look good, and all those of older weights bad.
    """
    _, places = np.unique(versions, return_inverse=True)
    means = np.bincount(places, advantages) / np.bincount(places)
    centred: Array = advantages - means[places]
    return centred


def n_step_returns(steps: Rewards, horizons: Array) -> Rewards:
    """Return what some runs of steps earn, and how much the value after each run counts.

    Args:
        steps: Two arrays of (runs, longest horizon, signals).
        horizons: (runs,), the number of steps in each run. What lies past them is ignored.
    """
    is_within = (np.arange(steps.rewards.shape[1]) < horizons[:, None])[..., None]
    discounts = np.where(is_within, steps.discounts, 1).cumprod(1)
    rewards = np.where(is_within, steps.rewards, 0)
    rewards[:, 1:] *= discounts[:, :-1]
    return Rewards(rewards.sum(1), discounts[:, -1])


class ReturnPeak:
    """Follows each agent's discounted sum of rewards, to tell how large the values may become."""

    def __init__(self) -> None:
        self._open_totals: dict[int, Array | float] = {}  # by agent id
        self._total_at_last_ending: Array | float = 0

    def of(self, trajectories: Iterable[Trajectory], steps: Rewards) -> float:
        """Return the largest size of a reward or a sum in the rows of some new trajectories."""
        totals = np.zeros_like(steps.rewards)
        row = 0
        for trajectory in trajectories:
            # A value looks past a truncation, so a sum goes on from there in the next episode.
            total = self._open_totals.pop(trajectory.agent_id, self._total_at_last_ending)
            for _ in range(len(trajectory)):
                totals[row] = total + steps.rewards[row]
                total = totals[row] * steps.discounts[row]
                row += 1
            row += 1  # that of the last observation
            if trajectory.terminated or trajectory.truncated:
                self._total_at_last_ending = total
            else:
                self._open_totals[trajectory.agent_id] = total
        return float(max(np.abs(totals).max(), np.abs(steps.rewards).max()))


class ReturnScale:
    """The spread of one signal's discounted returns so far.

    It is the unit of the critic's estimates, so that its targets are about 1 in any game. Ahead of
    the first returns, it is 1.
    """

    def __init__(self, gamma: float) -> None:
        self._statistics = RunningMeanStd()  # type: ignore[no-untyped-call]
        self._gamma = gamma
        self._open_returns: dict[int, float] = {}  # by agent id

    @property
    def value(self) -> float:
        """What to divide by. Returns that hardly vary are not blown up."""
        statistics = self._statistics
        return max(float(statistics.var) ** 0.5, abs(float(statistics.mean)) / 10, 1e-4)

    @property
    def is_empty(self) -> bool:
        """Whether it has had no return yet."""
        return bool(self._statistics.count < 1)

    def state(self) -> dict[str, Array]:
        """Return the mean, the variance and the number of the returns."""
        return {name: np.array(getattr(self._statistics, name)) for name in _STATISTICS}

    def restore(self, state: Mapping[str, Array]) -> None:
        """Do the reverse of `state`."""
        for name in _STATISTICS:
            setattr(self._statistics, name, np.float64(state[name].item()))

    def update(self, trajectories: Iterable[Trajectory], rewards: Array) -> None:
        """Take in trajectories, with the reward of each of their steps in one array."""
        remaining = iter(rewards.tolist())
        returns = []
        for trajectory in trajectories:
            total = self._open_returns.pop(trajectory.agent_id, 0.0)
            if trajectory.starts_episode:
                total = 0.0
            for _ in range(len(trajectory)):
                total = self._gamma * total + next(remaining)
                returns.append(total)
            self._open_returns[trajectory.agent_id] = total
        self._statistics.update(np.array(returns))  # type: ignore[no-untyped-call]
