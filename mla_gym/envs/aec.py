"""A scene's agents as a PettingZoo `AECEnv`."""

import collections
import copy
from typing import Any, Unpack

from pettingzoo import AECEnv

from mla_gym import spaces
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.named import ByAgent
from mla_gym.envs.pettingzoo_base import PettingZooEnv
from mla_gym.errors import ActionError
from mla_gym.options import Options, SceneLike, parse_options


class UnityAECEnv(PettingZooEnv, AECEnv):  # type: ignore[misc]
    """One agent at a time, and only those that asked or ended. Made by `mla_gym.aec_env`.

    Within each exchange, endings come first and then decisions, each behavior's in Unity's order.
    The scene runs on once all of them have had their turn.
    """

    # PettingZoo's conversion assumes that all agents act in every cycle. Use `parallel_env`.
    metadata = PettingZooEnv.metadata | {"is_parallelizable": False}

    def __init__(self, scene: SceneLike = None, **options: Unpack[Options]) -> None:
        self._launch(parse_options(scene, options), Selection(autoreset=False, joins=True))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Begin new episodes. Agents that first ask later join `agents` then."""
        try:
            result = self._reset(seed, options)
            self._forget_agents()
            self._take_in(result)
        except KeyboardInterrupt as interrupt:
            self._core.demand_reset(interrupt)
            raise

    def last(self, observe: bool = True) -> Any:
        """Return the selected agent's observation, reward since it last acted, ends and info."""
        self._core.check_ready()
        return super().last(observe)

    def observe(self, agent: str) -> Any:
        """Return a copy of an agent's latest observation, or None before its first."""
        self._core.check_ready()
        self._slot_of(agent)
        return copy.deepcopy(self._observations.get(agent))

    def step(self, action: Any) -> None:
        """Act for `agent_selection`. If its episode has ended, the action must be None."""
        try:
            self._take_turn(action)
        except KeyboardInterrupt as interrupt:  # the turns may no longer match the scene
            self._core.demand_reset(interrupt)
            raise

    def _forget_agents(self) -> None:
        self.agents = []
        self.rewards: dict[str, float] = {}
        self.terminations: dict[str, bool] = {}
        self.truncations: dict[str, bool] = {}
        self.infos: dict[str, dict[str, Any]] = {}
        self._cumulative_rewards: dict[str, float] = {}
        self._observations: dict[str, Any] = {}
        self._turns = collections.deque[str]()
        self._actions: dict[str, Any] = {}  # of those who have had their turn in this exchange
        self._rewarded: list[str] = []

    def _take_turn(self, action: Any) -> None:
        self._core.check_ready()
        if not self._turns:
            self._check_running()
        agent = self._turns[0]
        ended = self.terminations[agent] or self.truncations[agent]
        self._store(agent, action, ended)
        # The scene runs first, so that a policy's error leaves this turn to be taken again.
        is_last = len(self._turns) == 1 and not ended
        result = self._step(self._actions) if is_last else None
        self._turns.popleft()
        self.rewards.update((name, 0.0) for name in self._rewarded if name in self.rewards)
        self._rewarded = []
        self._cumulative_rewards[agent] = 0.0
        if ended:
            self._remove(agent)
        if result:
            self._take_in(result)
        elif self._turns:
            self.agent_selection = self._turns[0]

    def _store(self, agent: str, action: Any, ended: bool) -> None:
        if ended and action is not None:
            raise ActionError(f"The episode of {agent!r} has ended, so its action must be None.")
        if not ended:
            if action is None:
                raise ActionError(f"The agent {agent!r} must act, but its action is None.")
            spec = self._agent_specs[agent].action_spec
            checked = spaces.unpack_each(spec, [action], [agent])  # a copy: the caller may reuse it
            self._actions[agent] = spaces.pack_actions(spec, checked, row=0)

    def _remove(self, agent: str) -> None:
        self.agents.remove(agent)
        ends = (self.terminations, self.truncations)
        for by_agent in (self.rewards, self._cumulative_rewards, self.infos, *ends):
            del by_agent[agent]

    def _take_in(self, result: ByAgent) -> None:
        self.agents += [agent for agent in result.infos if agent not in self.infos]
        self._observations |= result.observations
        self.rewards |= result.rewards
        self._cumulative_rewards |= result.rewards  # each was zeroed by the agent's own last step
        self.terminations |= result.terminated
        self.truncations |= result.truncated
        self.infos |= result.infos
        self._actions = {}
        self._rewarded = list(result.rewards)
        self._turns += sorted(result.infos, key=lambda agent: result.infos[agent]["active"])
        self.agent_selection = self._turns[0]
