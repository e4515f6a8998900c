"""A scene's agents through PettingZoo's two APIs."""

import collections
import copy
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from mla_gym import spaces
from mla_gym.envs.named import NamedAgents, Report
from mla_gym.errors import ActionError
from mla_gym.options import Options


class _PettingZooView(NamedAgents):
    metadata = NamedAgents.metadata | {"name": "mla_gym_v0"}

    def __init__(self, scene: Any = None, **options: Any) -> None:
        self._launch(Options.parse(scene, options))
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> spaces.Space:
        """Return an agent's observation space."""
        self._seat(agent)
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Return an agent's action space."""
        self._seat(agent)
        return self.action_spaces[agent]


class UnityParallelEnv(_PettingZooView, ParallelEnv):  # type: ignore[misc]
    """Every living agent at every step.

    An agent that did not ask for a decision repeats its last observation, with zero reward and
    `info["active"]` False. Its action may be left out, and is ignored if given.
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Begin new episodes. Agents that first ask later join `agents` then."""
        report = self._begin(seed, options, pad=True)
        self.agents = self._living()
        return report.observations, report.infos

    def step(self, actions: dict[str, Any]) -> Any:
        """Act, and run the scene until an agent asks again or all have ended."""
        self._check_running()
        self._give(actions)
        self._driver.step()
        report = self._report(pad=True)
        self.agents = self._living()
        return tuple(report)


class UnityAECEnv(_PettingZooView, AECEnv):  # type: ignore[misc]
    """One agent at a time, and only those that asked or ended: exact for any timing.

    Within each exchange, endings come first and then decisions, each behavior's in Unity's order.
    The scene runs on once all of them have had their turn.
    """

    # PettingZoo's conversion assumes that all agents act in every cycle. Use `parallel_env`.
    metadata = _PettingZooView.metadata | {"is_parallelizable": False}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Begin new episodes. Agents that first ask later join `agents` then."""
        report = self._begin(seed, options, pad=False)
        self.agents, self._turns = [], collections.deque[str]()
        self._observations: dict[str, Any] = {}
        self.rewards: dict[str, float] = {}
        self._cumulative_rewards: dict[str, float] = {}
        self.terminations: dict[str, bool] = {}
        self.truncations: dict[str, bool] = {}
        self.infos: dict[str, dict[str, Any]] = {}
        self._rewarded: list[str] = []
        self._take_in(report)

    def last(self, observe: bool = True) -> Any:
        """Return the selected agent's observation, reward since it last acted, ends and info."""
        self._driver.check_ready()
        return super().last(observe)

    def observe(self, agent: str) -> Any:
        """Return a copy of an agent's latest observation, or None before its first."""
        self._driver.check_ready()
        self._seat(agent)
        return copy.deepcopy(self._observations.get(agent))

    def step(self, action: Any) -> None:
        """Act for `agent_selection`. If its episode has ended, the action must be None."""
        self._driver.check_ready()
        if not self._turns:
            self._check_running()
        agent = self._turns[0]
        ended = self.terminations[agent] or self.truncations[agent]
        self._store(agent, action, ended)
        # The scene runs first, so that a policy's error leaves this turn to be taken again.
        runs = len(self._turns) == 1 and not ended
        if runs:
            self._driver.step()
        self._turns.popleft()
        self.rewards.update((name, 0.0) for name in self._rewarded if name in self.rewards)
        self._rewarded, self._cumulative_rewards[agent] = [], 0.0
        if ended:
            self._remove(agent)
        if runs:
            self._take_in(self._report(pad=False))
        elif self._turns:
            self.agent_selection = self._turns[0]

    def _store(self, agent: str, action: Any, ended: bool) -> None:
        if ended and action is not None:
            raise ActionError(f"The episode of {agent!r} has ended, so its action must be None.")
        if not ended:
            if action is None:
                raise ActionError(f"The agent {agent!r} must act, but its action is None.")
            lineup, slot = self._seats[agent]
            checked = spaces.unpack_each(lineup.spec.action_spec, [action], [agent])
            lineup.actions.put(slice(slot, slot + 1), checked)

    def _remove(self, agent: str) -> None:
        self.agents.remove(agent)
        ends = (self.terminations, self.truncations)
        for by_agent in (self.rewards, self._cumulative_rewards, self.infos, *ends):
            del by_agent[agent]

    def _take_in(self, report: Report) -> None:
        self.agents += [agent for agent in report.infos if agent not in self.infos]
        self._observations |= report.observations
        self.rewards |= report.rewards
        self._cumulative_rewards |= report.rewards  # each was zeroed by the agent's own last step
        self.terminations |= report.terminated
        self.truncations |= report.truncated
        self.infos |= report.infos
        self._rewarded = list(report.rewards)
        self._turns += sorted(report.infos, key=lambda agent: report.infos[agent]["active"])
        self.agent_selection = self._turns[0]
