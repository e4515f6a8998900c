"""Putting the agents that wait for a policy to that policy, in one batch for each behavior."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from mla_gym.envs.slots import Question, SlotTable
from mla_gym.policies.assignments import Assignments
from mla_gym.policy import Decisions
from mla_gym.steps import Actions, AgentBatch, Array


def by_behavior(tables: Iterable[SlotTable]) -> dict[str, list[SlotTable]]:
    """Group the tables of several instances by behavior, each group in the order given."""
    grouped: dict[str, list[SlotTable]] = {}
    for table in tables:
        grouped.setdefault(table.behavior, []).append(table)
    return grouped


def ask_policies(
    assignments: Assignments, tables: Iterable[SlotTable], for_learner: bool
) -> Iterator[tuple[SlotTable, Array, Actions]]:
    """Yield each table with the slots that waited and their actions, as soon as they are known.

    Args:
        assignments: The policies.
        tables: The tables whose agents may wait.
        for_learner: Ask about the learner's slots, and not about the policies' own.
    """
    for same_behavior in by_behavior(tables).values():
        questions = {}
        for table in same_behavior:
            if question := table.question(for_learner):
                questions[table] = question
        if not questions:
            continue
        actions = assignments.act(_as_decisions(questions))
        first = 0
        for table, question in questions.items():
            rows = slice(first, first + len(question.slots))
            first = rows.stop
            yield table, question.slots, actions.take(rows)


def _as_decisions(questions: Mapping[SlotTable, Question]) -> Decisions:
    first = next(iter(questions))
    records = AgentBatch.join([question.records for question in questions.values()])
    agent_ids = [table.agent_ids[question.slots] for table, question in questions.items()]
    return Decisions(
        behavior=first.behavior,
        spec=first.spec,
        agent_ids=np.concatenate(agent_ids),
        episode_starts=np.concatenate([question.episode_starts for question in questions.values()]),
        sensors=records.observations,
        unrounded=records.unrounded,
        masks=records.masks,
    )
