"""Counting a scene's agents, and dealing them out to an env's rows."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from mla_gym.envs.casting import Casting, View
from mla_gym.envs.roster import Roster
from mla_gym.errors import OptionError
from mla_gym.options import Options
from mla_gym.steps import Array

_MOST_EXCHANGES, _MOST_SECONDS = 500, 10.0
_EXCHANGES_FOR_A_LIST = 100  # so that spawns and late behaviors are on it


class Census:
    """Watches one instance until each agent has asked twice, so that slower ones have shown up.

    It also waits for the behaviors that the user named. An agent that never asks again, or a
    misspelt name, holds it up for at most 500 exchanges or ten seconds.
    """

    def __init__(self, roster: Roster, casting: Casting, options: Options) -> None:
        self._roster, self._casting, self._stated = roster, casting, options.agents_per_instance
        self._asks: dict[str, Array] = {}
        self._exchanges, self._patience = 0, min(_MOST_SECONDS, options.timeout_wait / 2)

    def is_complete(self) -> bool:
        """Count the latest exchange, and tell whether that is enough."""
        if not self._exchanges:
            self._give_up_at = time.monotonic() + self._patience
        self._exchanges += 1
        lineups, all_asked = self._roster.lineups, True
        for name, lineup in lineups.items():
            asks, before = lineup.waiting.astype(int), self._asks.get(name, np.zeros(0, int))
            asks[: len(before)] += before
            self._asks[name] = asks
            all_asked &= bool((asks[lineup.waiting | lineup.answered] >= 2).all())
        wanted = sum(len(lineup) for name, lineup in lineups.items() if self._casting.wants(name))
        counted = wanted >= self._stated if self._stated else wanted and all_asked
        if self._casting.view is View.LISTED and self._exchanges < _EXCHANGES_FOR_A_LIST:
            counted = False
        if counted and not self._casting.unmatched_keys(lineups):
            return True
        return self._exchanges >= _MOST_EXCHANGES or time.monotonic() > self._give_up_at


def agent_counts(roster: Roster, chosen: Sequence[str], stated: int | None) -> dict[str, int]:
    """Return how many slots each chosen behavior has, in all `stated` if the user gave that."""
    counts = {name: len(roster.lineups[name]) for name in chosen}
    return counts if stated is None else deal(counts, stated)


def deal(counts: Mapping[str, int], total: int) -> dict[str, int]:
    """Take `total` slots from the behaviors in order. The last makes up any shortfall."""
    dealt = {}
    for place, (name, count) in enumerate(counts.items(), 1):
        share = total if place == len(counts) else min(count, total)
        if share:
            dealt[name], total = share, total - share
    return dealt


def check_same_spaces(rosters: Sequence[Roster]) -> None:
    """Refuse shown behaviors that cannot share one observation and action space."""
    first, *others = [lineup for roster in rosters for lineup in roster.shown]
    shapes = [(s.shape, s.dtype) for s in first.spec.observation_specs]
    for other in others:
        same_sensors = shapes == [(s.shape, s.dtype) for s in other.spec.observation_specs]
        if not same_sensors or first.spec.action_spec != other.spec.action_spec:
            raise OptionError(
                f"{first.behavior!r} and {other.behavior!r} differ in sensors or actions, so they "
                "cannot share a batch. Choose one team with behavior=, or use parallel_env."
            )
