"""skrl's multi-agent wrapper, with the state that its MAPPO needs."""

import probes
import torch
from skrl.envs.wrappers.torch import wrap_env

import mla_gym


def test_an_episode_with_actions_for_every_agent(closing):
    env = closing(wrap_env(mla_gym.parallel_env(probes.Desync, population="fixed"), "pettingzoo"))
    env.reset()
    totals = dict.fromkeys(env.possible_agents, 0.0)
    while env.agents:
        actions = {agent: torch.full((1, 1), 0.5) for agent in env.possible_agents}
        observations, rewards, *_ = env.step(actions)
        totals = {agent: total + rewards[agent].item() for agent, total in totals.items()}
    assert totals == {agent: seen[0, probes.TOTAL].item() for agent, seen in observations.items()}
    for state in env.state().values():
        assert torch.equal(state, torch.cat(list(observations.values()), dim=1))
