"""The loop that a user of each API would write, reporting every action and outcome to an audit."""

import numpy as np
from probes import exact_sample


def row_of(batch, row):
    return (
        {key: part[row] for key, part in batch.items()} if isinstance(batch, dict) else batch[row]
    )


def batch_of(rows):
    if isinstance(rows[0], dict):
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def single(env, audit, steps):
    observation, info = env.reset(seed=1)
    env.action_space.seed(1)
    for _ in range(steps):
        action = exact_sample(env.action_space, info.get("action_mask"))
        audit.act(0, observation, action)
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space
        audit.outcome(0, observation, reward, terminated, truncated)
        if terminated or truncated:
            observation, info = env.reset()


def vector(env, audit, steps):
    observations, infos = env.reset(seed=1)
    env.single_action_space.seed(1)
    rows = range(env.num_envs)
    for _ in range(steps):
        masks = infos.get("action_mask", [None] * env.num_envs)
        actions = [exact_sample(env.single_action_space, mask) for mask in masks]
        for row in np.flatnonzero(infos["active"]):
            audit.act(row, row_of(observations, row), actions[row])
        observations, rewards, terminated, truncated, infos = env.step(batch_of(actions))
        assert observations in env.observation_space
        for row in rows:
            ended = terminated[row] or truncated[row]
            if ended or (infos["active"][row] and row in audit.open):
                seen = infos["final_obs"][row] if ended else row_of(observations, row)
                audit.outcome(row, seen, rewards[row], terminated[row], truncated[row])
            else:
                assert rewards[row] == 0


def sb3(env, audit, steps):
    env.seed(1)
    env.action_space.seed(1)
    observations, returns = env.reset(), np.zeros(env.num_envs)
    for _ in range(steps):
        actions = [exact_sample(env.action_space) for _ in range(env.num_envs)]
        for row, action in enumerate(actions):
            audit.act(row, row_of(observations, row), action)
        observations, rewards, dones, infos = env.step(np.array(actions))
        returns += rewards
        for row, (done, info) in enumerate(zip(dones, infos, strict=True)):
            seen = info["terminal_observation"] if done else row_of(observations, row)
            cut = info["TimeLimit.truncated"]
            audit.outcome(row, seen, rewards[row], done and not cut, cut)
            if done:
                assert info["episode"]["r"] == returns[row]
                returns[row] = 0


def parallel(env, audit, steps):
    observations, infos = env.reset(seed=1)
    for _ in range(steps):
        if not env.agents:
            assert not audit.open
            observations, infos = env.reset()
        actions = {
            a: exact_sample(env.action_space(a), infos[a].get("action_mask")) for a in env.agents
        }
        for agent in [agent for agent in env.agents if infos[agent]["active"]]:
            audit.act(agent, observations[agent], actions[agent])
        living, before = set(env.agents), observations
        observations, rewards, terminated, truncated, infos = env.step(actions)
        assert set(observations) == living | set(env.agents)
        for agent, seen in observations.items():
            ends = terminated[agent], truncated[agent]
            if any(ends) or (infos[agent]["active"] and agent in audit.open):
                audit.outcome(agent, seen, rewards[agent], *ends)
            else:
                assert rewards[agent] == 0
                if not infos[agent]["active"]:
                    np.testing.assert_equal(seen, before[agent])


def aec(env, audit, steps):
    env.reset(seed=1)
    for _ in range(steps):
        if not env.agents:
            assert not audit.open
            env.reset()
        agent = env.agent_selection
        observation, reward, terminated, truncated, info = env.last()
        if agent in audit.open or terminated or truncated:
            audit.outcome(agent, observation, reward, terminated, truncated)
        action = None
        if not (terminated or truncated):
            action = exact_sample(env.action_space(agent), info.get("action_mask"))
            audit.act(agent, observation, action)
        env.step(action)


def rllib(env, audit, steps):
    observations, _ = env.reset(seed=1)
    for _ in range(steps):
        actions = {agent: exact_sample(env.action_spaces[agent]) for agent in observations}
        for agent, action in actions.items():
            audit.act(agent, observations[agent], action)
        observations, rewards, terminated, truncated, _ = env.step(actions)
        for agent in observations.keys() & audit.open.keys():
            audit.outcome(
                agent, observations[agent], rewards[agent], terminated[agent], truncated[agent]
            )
        observations = {a: o for a, o in observations.items() if not terminated[a] | truncated[a]}
        if terminated["__all__"] or truncated["__all__"]:
            assert not audit.open
            observations, _ = env.reset()
