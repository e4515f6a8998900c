"""Ray RLlib: a native `MultiAgentEnv`, and a config that maps behaviors to policies."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import gymnasium
import numpy as np

from mla_gym.envs.casting import View
from mla_gym.envs.named import NamedAgents, Report
from mla_gym.errors import MissingExtraError, PlayerError, warn
from mla_gym.files import safe_name, user_path
from mla_gym.options import Options, check_count
from mla_gym.protocol.images import to_unit
from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.spaces import Space
from mla_gym.specs import bare_name

try:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.env.multi_agent_env import MultiAgentEnv
except ImportError as error:
    raise MissingExtraError.of("rllib", error) from error

__all__ = ["UnityMultiAgentEnv", "configure", "policy_of"]

Config = TypeVar("Config", bound=AlgorithmConfig)

_ENVS_A_RUNNER = 16  # room in the numbering of ports and seeds


class UnityMultiAgentEnv(NamedAgents, MultiAgentEnv):  # type: ignore[misc]
    """A scene's agents for RLlib. Only those that asked or ended are reported: nothing is padded.

    Each env of each runner launches its own instance. A given `seed` or port is offset for it.

    Args:
        config: `scene` and the usual options, and two more. `flatten=True` gives each agent one
            vector, with images from 0 to 1, as RLlib's default models need for several sensors.
            `max_restarts` (3) is how many times in a row a failed player ends its episodes as
            truncated, to be relaunched by the next reset, before the error is raised.
    """

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        MultiAgentEnv.__init__(self)  # type: ignore[no-untyped-call]
        options = dict(config or {})
        self._flatten, self._max_restarts = (
            options.pop("flatten", False),
            options.pop("max_restarts", 3),
        )
        check_count("max_restarts", self._max_restarts, least=0)
        index = getattr(config, "worker_index", 0) * _ENVS_A_RUNNER + getattr(
            config, "vector_index", 0
        )
        self._failures, self._last = 0, dict[str, Any]()
        self._launch(
            _offset(Options.parse(options.pop("scene", None), options), index), View.LISTED
        )
        self.agents = list(self.possible_agents)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin new episodes, and report the agents that ask first."""
        while True:
            try:
                report = self._begin(seed, options, pad=False)
                break
            except PlayerError as error:
                self._forgive(error)
        self._last = {}
        return self._present(report)[0], report.infos

    def step(self, action_dict: Any) -> Any:
        """Act for the agents that asked, and run until one asks again or all have ended."""
        self._check_running()
        self._give(action_dict)
        try:
            self._driver.step()
        except PlayerError as error:
            self._forgive(error)
            return self._cut_short()
        observations, rewards, terminated, truncated, infos = self._present(self._report(pad=False))
        over = not self._living()
        if over:
            self._failures = 0
        # RLlib applies "__all__" to every agent, so it must not turn a truncation into an end.
        cut = over and any(truncated.values())
        terminated["__all__"], truncated["__all__"] = over and not cut, cut
        return observations, rewards, terminated, truncated, infos

    def _present(self, report: Report) -> Report:
        if self._flatten:
            flat = {agent: _flatten(values) for agent, values in report.observations.items()}
            report = report._replace(observations=flat)
        self._last |= copy.deepcopy(report.observations)
        # RLlib wants an agent listed during the step that ends it.
        self.agents = list(dict.fromkeys([*self._living(), *report.observations]))
        self._last = {agent: self._last[agent] for agent in self._living()}
        return report

    def _observation_space_for(self, space: Space) -> Space:
        if not self._flatten:
            return space
        return gymnasium.spaces.Box(-np.inf, np.inf, (gymnasium.spaces.flatdim(space),))

    def _forgive(self, error: PlayerError) -> None:
        self._failures += 1
        if self._failures > self._max_restarts:
            raise error
        warn(f"The player failed, and starts again. {error}")

    def _cut_short(self) -> Any:
        self.agents = list(self._last)
        ends = [dict.fromkeys([*self.agents, "__all__"], flag) for flag in (False, True)]
        return self._last, dict.fromkeys(self.agents, 0.0), *ends, {a: {} for a in self.agents}


def policy_of(agent: Any, *_: Any, **__: Any) -> str:
    """Return the policy id for an agent's name: its behavior without the team.

    Characters that RLlib forbids in an id become underscores.
    """
    return safe_name(bare_name(str(agent)))


def configure(config: Config, scene: Any, **options: Any) -> Config:
    """Point an algorithm's config at a scene, with one policy for each behavior, shared by teams.

    The scene is launched once, here, to learn its behaviors. A build must lie at the same path on
    every node. `options` are those of `UnityMultiAgentEnv`; `flatten` is on unless every behavior
    has a single vector sensor.
    """
    settings = {"scene": scene if scene in list(BUILT_IN) else _absolute(scene), **options}
    for name in settings.keys() & {"policies", "fallback", "log_folder"}:
        settings[name] = _absolute(settings[name])
    with UnityMultiAgentEnv(settings) as env:
        agents = env.possible_agents
        specs = [env.behavior_specs[env.behavior_of(agent)] for agent in agents]
    plain = all([len(s.shape) for s in spec.observation_specs] == [1] for spec in specs)
    config.environment(UnityMultiAgentEnv, env_config={"flatten": not plain, **settings})
    config.multi_agent(policies=set(map(policy_of, agents)), policy_mapping_fn=policy_of)
    return config


def _absolute(value: Any) -> Any:
    """Make paths absolute, since runners have a working folder of their own."""
    if isinstance(value, Mapping):
        return {key: _absolute(item) for key, item in value.items()}
    return str(user_path(value)) if isinstance(value, str | os.PathLike) else value


def _offset(options: Options, index: int) -> Options:
    if options.seed is not None:
        options = dataclasses.replace(options, seed=options.seed + index)
    if options.base_port is not None or options.worker_id is not None:
        options = dataclasses.replace(options, worker_id=(options.worker_id or 0) + index)
    return options


def _flatten(observation: Any) -> Any:
    sensors = observation.values() if isinstance(observation, dict) else [observation]
    return np.concatenate([to_unit(values).ravel() for values in sensors])
