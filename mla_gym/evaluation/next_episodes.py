"""Scoring new policies on a scene that is already being played, as at the end of training."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.evaluation.referee import Referee
from mla_gym.evaluation.scores import ScoreKeeper, Scores
from mla_gym.policies.interface import PolicyLike
from mla_gym.specs import has_teams
from mla_gym.steps import Array

MOST_STEPS = 10_000
"""Those of the scene, after which the episodes that have ended have to do."""


def score_next_episodes(
    core: EnvCore, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
) -> dict[str, Scores]:
    """Give the scene's agents new policies, and score episodes that they play from the start.

    The scene is not reset, since Unity would then play a tick of each first episode with no policy.
    """
    core.assignments.set_policies(policies, core.specs)
    keepers = {name: ScoreKeeper(episodes) for name in behaviors}
    referees = {name: Referee(episodes) for name in behaviors}
    under_way = np.concatenate([t.agent_ids[: t.shown][t.has_acted()] for t in core.tables])
    for name, keeper in keepers.items():
        _begin(keeper, core, name, under_way)
    for _ in range(MOST_STEPS):
        steps = core.step(core.consult_policies())
        for name in keepers.keys() & steps.keys():
            keeper = keepers[name]
            agents = np.array([agent for agent, _ in core.agents_of(name)])
            step = steps[name].take(np.argsort(agents))  # so that a spawn moves no agent's row
            agents.sort()
            ended = step.terminated | step.truncated
            is_new = ~np.isin(agents, under_way)
            under_way = np.setdiff1d(under_way, agents[ended])
            keeper.add(step.rewards * is_new, ended & is_new, step.active & (is_new | ended))
            if has_teams(core.specs):
                referees[name].add(step, keeper.is_complete, np.flatnonzero(~is_new).tolist())
        if all(keepers[name].is_complete and referees[name].is_done for name in behaviors):
            break
    return {
        name: dataclasses.replace(keeper.scores, outcomes=referees[name].outcomes)
        for name, keeper in keepers.items()
    }


def _begin(keeper: ScoreKeeper, core: EnvCore, behavior: str, under_way: Array) -> None:
    """Tell a keeper of the agents that wait for the first action of an episode."""
    tables = [table for table in core.tables if table.behavior == behavior]
    waiting = [agent for table in tables for agent in table.agent_ids[table.deciding()]]
    agents = sorted(agent for agent, _ in core.agents_of(behavior))
    begins = np.isin(agents, waiting) & ~np.isin(agents, under_way)
    keeper.add(np.zeros(len(agents)), np.zeros(len(agents), bool), begins)
