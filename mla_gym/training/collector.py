"""From the core's transitions to each agent's trajectories, exactly and for any timing.

An agent's steps gather until its episode ends, or until it has `time_horizon` of them. Nothing is
padded: a step is a real decision, with all the reward that followed it until the next.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from mla_gym.envs.core import EnvCore
from mla_gym.envs.transitions import Transitions
from mla_gym.steps import Actions, Array
from mla_gym.training.agents import Agent, Group
from mla_gym.training.trajectories import Situation, Student


class Collector:
    """Follows the agents of the behaviors that learn, through a core with autoreset."""

    def __init__(self, core: EnvCore) -> None:
        self._core = core
        self._agents: dict[int, Agent] = {}  # by the core's ids, which no two instances share
        self._groups: dict[tuple[int, int], Group] = {}  # by instance and Unity's group id
        self._rows: dict[str, list[tuple[int, int]]] = {}
        self._asking: dict[str, tuple[Transitions, list[Agent]]] = {}

    def observe(self, steps: Mapping[str, Transitions], students: Mapping[str, Student]) -> None:
        """Take in a step, for the behaviors that have a student. Only a `cut` may change one."""
        followed = {name: step for name, step in steps.items() if name in students}
        endings = [each for name, step in followed.items() if (each := self._end(name, step))]
        ended = [pair for each in endings for pair in each]
        # Unity orders endings only within a behavior. Across them, the later have had more reward.
        if len(endings) > 1:
            ended.sort(key=lambda pair: abs(pair[0].rewards[-1][1]))
        self._asking = {
            name: (step, self._ask(name, step, students[name]))
            for name, step in followed.items()
            if step.active.any()
        }
        _show_groups(agent for agent, _ in ended)
        for agent, was_cut in ended:
            agent.end(was_cut)
        for name, (step, agents) in self._asking.items():
            for agent, row in zip(agents, np.flatnonzero(step.active).tolist(), strict=True):
                if agent.group is None and step.group_ids[row]:
                    self._join(agent, (self._rows[name][row][1], int(step.group_ids[row])))
        asking = [agent for _, agents in self._asking.values() for agent in agents]
        _show_groups(asking)
        for agent in asking:
            if agent.followers:
                agent.share_with_followers(goes_on=True)
            if len(agent.rewards) >= agent.student.time_horizon:
                agent.close((1, 1))

    def act(self) -> dict[str, Actions]:
        """Have the students decide for the agents that asked in the last step."""
        answers = {}
        for name, (step, agents) in self._asking.items():
            choices = agents[0].student.choose(Situation.stack([a.situations[-1] for a in agents]))
            kept = zip(choices.kept, choices.log_probs.tolist(), choices.memory, strict=True)
            for agent, (action, log_prob, memory) in zip(agents, kept, strict=True):
                agent.actions.append(action)
                agent.log_probs.append(log_prob)
                agent.memory = memory
            answers[name] = choices.actions
            if len(agents) < len(step.active):
                answers[name] = Actions.zeros(self._core.specs[name].action_spec, len(step.active))
                answers[name].put(step.active, choices.actions)
        return answers

    def cut(self) -> None:
        """Close every trajectory, ahead of a reset. A step whose outcome is unknown is dropped."""
        for agent in self._agents.values():
            agent.cut()
        self._agents.clear()
        self._groups.clear()
        self._asking = {}

    def _end(self, name: str, step: Transitions) -> list[tuple[Agent, bool]]:
        if len(self._rows.get(name, ())) != len(step.active):  # a spawn moves the later rows
            self._rows[name] = rows_of(self._core, name)
        ended = []
        for place, row in enumerate(step.ended_rows.tolist()):
            agent = self._agents.pop(self._rows[name][row][0])
            agent.earn(float(step.own_rewards[row]), float(_shared_rewards(step)[row]))
            final = [values[place] for values in step.final_observations]
            agent.see(final, np.ones_like(step.masks[row]))
            ended.append((agent, bool(step.truncated[row])))
        return ended

    def _ask(self, name: str, step: Transitions, student: Student) -> list[Agent]:
        own = step.own_rewards.tolist()
        shared = _shared_rewards(step).tolist()
        agents = []
        for row in np.flatnonzero(step.active).tolist():
            key, _ = self._rows[name][row]
            if agent := self._agents.get(key):
                agent.earn(own[row], shared[row])
            else:
                memory = np.zeros(student.memory_size, np.float32)
                agent = self._agents[key] = Agent(student, memory)
            agent.see([values[row] for values in step.observations], step.masks[row])
            agents.append(agent)
        return agents

    def _join(self, agent: Agent, key: tuple[int, int]) -> None:
        if key not in self._groups:
            self._groups = {k: group for k, group in self._groups.items() if group.members}
        agent.group = self._groups.setdefault(key, Group())
        agent.group.members.append(agent)
        agent.level = agent.group.level


def _show_groups(agents: Iterable[Agent]) -> None:
    watchers: dict[tuple[Group, Student], list[Agent]] = {}
    for agent in agents:
        if agent.group and agent.student.group_size:
            watchers.setdefault((agent.group, agent.student), []).append(agent)
    for (group, _), members in watchers.items():
        group.show_to(members)


def _shared_rewards(step: Transitions) -> Array:
    """Return the group's part of the rewards, which is none with `group_reward=False`."""
    shared: Array = step.rewards - step.own_rewards
    return shared


def rows_of(core: EnvCore, behavior: str) -> list[tuple[int, int]]:
    """Return the agent's id and the instance's number for each row of a behavior's transitions."""
    return [
        (agent, number)
        for number, instance in enumerate(core.instances)
        for table in instance.shown
        if table.behavior == behavior
        for agent in table.agent_ids[: table.shown].tolist()
    ]
