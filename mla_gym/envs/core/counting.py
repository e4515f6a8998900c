"""Launching an env's instances, counting their agents, and dealing those out to the env's rows."""

import collections
import itertools
import math

import numpy as np

from mla_gym import spaces
from mla_gym.envs.core.instance import Instance
from mla_gym.envs.core.selection import Selection, check_same_spaces, choose_behaviors, deal
from mla_gym.envs.core.waiting import MOST_EXCHANGES
from mla_gym.errors import Mention, NoAgentsError, OptionError, warn
from mla_gym.options import ParsedOptions
from mla_gym.protocol.stats import StatsSideChannel
from mla_gym.scenes import launch
from mla_gym.session import Session, close_all
from mla_gym.specs import bare_name, in_order, unmatched_keys

_MOST_SECONDS = 10.0


def launch_instances(
    options: ParsedOptions, selection: Selection, sessions: list[Session]
) -> list[Instance]:
    """Return as many instances as `selection` needs, each with its shown slots settled.

    Each session is added to `sessions` as it starts, so that the caller can close it on failure.
    """
    first = selection.first_instance
    players = launch.players_of(options, first)
    new_agent_ids = itertools.count()
    stats = StatsSideChannel()
    counts: dict[Instance, dict[str, int]] = {}
    while more := _instances_missing(options, selection, list(counts.values())):
        _check_channels(options, len(counts) + more)
        new = []
        for index in range(first + len(counts), first + len(counts) + more):
            new.append(Instance(next(players), index, options, selection, new_agent_ids, stats))
            sessions.append(new[-1].session)
        _play_until_counted(new, options, selection)
        counts |= {instance: _wanted_agents(instance, options, selection) for instance in new}
    if selection.batch:
        return _deal_rows(counts, selection.rows)
    for instance, available in counts.items():
        for name, count in available.items():
            instance.tables[name].reserve(count)
        wanted = [name for name in in_order(instance.tables) if instance.wants(name)]
        instance.show(_fixed_sizes(instance, wanted) if selection.fixed else dict.fromkeys(wanted))
    return list(counts)


def _instances_missing(
    options: ParsedOptions, selection: Selection, counts: list[dict[str, int]]
) -> int:
    if selection.rows is None:
        return selection.instances - len(counts)
    found = [sum(each.values()) for each in counts]
    expected = found[0] if found else options["agents_per_instance"] or selection.rows
    return max(0, math.ceil((selection.rows - sum(found)) / expected))


def _check_channels(options: ParsedOptions, instances: int) -> None:
    channels = options["side_channels"]
    if instances > 1 and channels and not callable(channels):
        raise OptionError(
            f"{instances} instances cannot share side channels: each message would reach only one. "
            "Pass a function that makes them, such as ",
            Mention.of("side_channels"),
            "lambda: [MyChannel()].",
        )


def _play_until_counted(
    instances: list[Instance], options: ParsedOptions, selection: Selection
) -> None:
    """Reset new instances, and answer with default actions until each one's agents are counted."""
    for instance in instances:
        instance.session.send_reset()
    counts = {instance: _AgentCount(instance, options, selection) for instance in instances}
    while counts:
        for instance in counts:
            instance.receive()
        counts = {instance: count for instance, count in counts.items() if not count.is_complete()}
        for instance in counts:
            for table in instance.tables.values():
                if question := table.question():
                    actions = spaces.first_allowed(table.spec.action_spec, question.records.masks)
                    table.answer(question.slots, actions)
            instance.send()


class _AgentCount:
    """Watches one instance until each agent has asked twice, so that slower ones have shown up.

    It also waits for the behaviors that the user named. An agent that never asks again, or a
    misspelt name, holds it up for at most 500 exchanges or ten seconds.

    Unity that has been stepped must be launched again to show its first episodes whole. So where
    its first report tells enough, the count ends there.
    """

    def __init__(self, instance: Instance, options: ParsedOptions, selection: Selection) -> None:
        self._instance = instance
        self._options = options
        self._selection = selection
        self._asks = collections.Counter[int]()
        self._exchanges = 0
        self._give_up_at = math.inf

    def is_complete(self) -> bool:
        """Count the latest report, and tell whether that is enough."""
        patience = min(_MOST_SECONDS, self._options["timeout_wait"] / 2)
        self._give_up_at = min(self._give_up_at, self._instance.seconds_waited + patience)
        self._exchanges += 1
        for table in self._instance.tables.values():
            self._asks.update(table.agent_ids[table.asking()].tolist())
        if self._exchanges >= MOST_EXCHANGES or self._instance.seconds_waited > self._give_up_at:
            return True
        if unmatched_keys(self._options["policies"], self._instance.tables):
            return False
        return self._exchanges >= self._selection.least_exchanges and self._has_seen_enough()

    def _has_seen_enough(self) -> bool:
        tables = self._instance.tables
        wanted = [tables[name] for name in in_order(tables) if self._instance.wants(name)]
        if not any(table.size for table in wanted):
            return False
        if stated := self._options["agents_per_instance"]:
            return sum(table.size for table in wanted) >= stated
        if self._exchanges == 1 and self._instance.is_unity and self._is_first_report_enough():
            return True
        in_play = [table.agent_ids[table.asking() | table.running()] for table in tables.values()]
        return all(self._asks[agent] >= 2 for agent in np.concatenate(in_play).tolist())

    def _is_first_report_enough(self) -> bool:
        tables = self._instance.tables
        known = in_order([*tables, *self._instance.silent_behaviors])
        wanted = [name for name in known if self._instance.wants(name)]
        if rows := self._selection.rows:
            is_one_behavior = len(set(map(bare_name, wanted))) == 1
            return is_one_behavior and wanted[0] in tables and tables[wanted[0]].size >= rows
        # In lock step, an agent that is missing from the first report cannot have a row anyway.
        may_miss_agents = self._selection.lockstep or self._selection.takes_late_agents
        return may_miss_agents and all(name in tables for name in wanted)


def _wanted_agents(
    instance: Instance, options: ParsedOptions, selection: Selection
) -> dict[str, int]:
    """Return how many slots each behavior to show has; in all `agents_per_instance`, if given."""
    chosen = choose_behaviors(
        instance.tables, options["behavior"], instance.played, only_one=selection.batch
    )
    counts = {name: instance.tables[name].size for name in chosen}
    stated = options["agents_per_instance"]
    if selection.batch and not (stated or any(counts.values())):
        raise NoAgentsError(
            f"The agents of {chosen} only end their episodes, and none has asked for a decision. "
            "Give them a Decision Requester, or call RequestDecision."
        )
    return counts if stated is None else deal(counts, stated)


def _fixed_sizes(instance: Instance, behaviors: list[str]) -> dict[str, int]:
    """Return the slots for each behavior, with room for all agents that may change over to it.

    An agent keeps its id when `SetModel` gives it another behavior.
    """
    ids = {name: table.unity_ids() for name, table in instance.tables.items()}
    sizes = {}
    for name in behaviors:
        related = [others for others in ids.values() if others & ids[name]]
        sizes[name] = max(instance.tables[name].size, len(set().union(*related)))
    return sizes


def _deal_rows(counts: dict[Instance, dict[str, int]], rows: int | None) -> list[Instance]:
    left = rows or sum(sum(available.values()) for available in counts.values())
    for instance, available in counts.items():
        share = min(left, sum(available.values()))
        instance.show(deal(available, share))
        left -= share
    # Instances can differ in their number of agents, so the last may not be needed.
    close_all([instance.session for instance in counts if not instance.shown])
    instances = [instance for instance in counts if instance.shown]
    check_same_spaces([(table.behavior, table.spec) for each in instances for table in each.shown])
    return instances


def warn_of_surplus(instances: list[Instance], batch: bool) -> bool:
    """Warn if fixed slots leave agents that the learner wants to the fallback. Tell if they do."""
    name = bare_name(instances[0].shown[0].behavior)
    wanted = [
        table
        for instance in instances
        for table in instance.tables.values()
        if instance.wants(table.behavior) and (bare_name(table.behavior) == name or not batch)
    ]
    surplus = sum(table.size - table.shown for table in wanted)
    if surplus:
        warn(
            f"The env has {sum(table.shown for table in wanted)} rows, so {surplus} more agents "
            "are answered by the fallback and not learned from. To use them, ask for more rows, "
            "and for agents that appear late also raise ",
            Mention.of("agents_per_instance"),
            ".",
        )
    return surplus > 0
