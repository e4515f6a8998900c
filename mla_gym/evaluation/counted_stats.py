"""The game's stats over the episodes that are counted, and not over those that play beside them.

Agents that have finished their share play on, and short episodes among theirs would skew a stat
such as the share of wins. But Unity does not say which agent recorded a value. So:

- A stat that has only ever come together with endings is about those episodes. Unity sends both in
  the order in which they happened, so the values are matched to the endings in turn.
- Any other value counts by the share of the playing agents whose episodes are counted.
"""

from collections.abc import Sequence

import numpy as np

from mla_gym.protocol.stats import Stats, StatTotals


class CountedStats:
    """Totals each stat in both ways, since its kind is known only at the end."""

    def __init__(self) -> None:
        self._by_endings = StatTotals()
        self._by_agents = StatTotals()
        self._seen_without_ending: set[str] = set()

    def add(self, stats: Stats, playing: Sequence[bool], endings: Sequence[Sequence[bool]]) -> None:
        """Take in the stats of one step.

        Args:
            stats: What the game recorded in it.
            playing: For each agent that was in an episode, whether that is counted.
            endings: For each behavior, whether each episode that ended is, in Unity's order.
        """
        share = float(np.mean(playing)) if playing else 1.0
        ended = [counted for counted in endings if counted]
        for key, values in stats.items():
            for stat in values:
                self._by_agents.add_one(key, stat, share)
            if not ended:
                self._seen_without_ending.add(key)
                continue
            for stat, weight in zip(values, _weights(len(values), ended), strict=True):
                self._by_endings.add_one(key, stat, weight)

    def values(self) -> dict[str, float]:
        """Return each stat's combined value, sorted by key."""
        others = self._seen_without_ending
        values = {
            key: value for key, value in self._by_endings.values().items() if key not in others
        }
        values |= {key: value for key, value in self._by_agents.values().items() if key in others}
        return dict(sorted(values.items()))


def _weights(count: int, endings: Sequence[Sequence[bool]]) -> list[float]:
    """Return how much each of `count` values counts. One may stand for a group that ends as one."""
    for counted in endings:
        if len(counted) % count == 0:
            weights: list[float] = np.reshape(counted, (count, -1)).mean(axis=1).tolist()
            return weights
    return [float(np.concatenate(endings).mean())] * count
