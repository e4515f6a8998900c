"""The loop that a user of each API would write, reporting every action and outcome to an audit."""

import gymnasium as gym
import numpy as np
import pytest
from probes import exact_sample

import mla_gym

APIS = ["single", "vector", "sb3", "parallel", "aec", "rllib"]
ALL_FORMS = [*APIS, "next_step", "fixed"]


def make(api, scene, **options):
    if api == "single":
        return gym.make("mla_gym/Unity-v0", scene=scene, **options)
    if api == "vector":
        return mla_gym.UnityVectorEnv(scene, **options)
    if api == "next_step":
        return mla_gym.UnityVectorEnv(scene, autoreset_mode="NextStep", **options)
    if api == "fixed":
        return mla_gym.parallel_env(scene, population="fixed", **options)
    if api == "sb3":
        sb3 = pytest.importorskip("mla_gym.sb3", exc_type=mla_gym.MissingExtraError)
        return sb3.make_vec_env(scene, **options)
    if api == "rllib":
        rllib = pytest.importorskip("mla_gym.rllib", exc_type=mla_gym.MissingExtraError)
        return rllib.UnityMultiAgentEnv({"scene": scene, **options})
    return getattr(mla_gym, f"{api}_env")(scene, **options)


def row_of(batch, row):
    if isinstance(batch, dict):
        return {key: row_of(part, row) for key, part in batch.items()}
    return batch[row]


def batch_of(rows):
    if isinstance(rows[0], dict):
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def single(env, audit, steps):
    observation, info = env.reset(seed=1)
    env.action_space.seed(1)
    for _ in range(steps):
        action = exact_sample(env.action_space, info.get("action_mask"))
        audit.act(0, observation, action, info, env.get_wrapper_attr("action_masks")())
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space
        audit.outcome(0, observation, reward, terminated, truncated, info)
        if terminated or truncated:
            observation, info = env.reset()


def vector(env, audit, steps):
    observations, infos = env.reset(seed=1)
    env.single_action_space.seed(1)
    for _ in range(steps):
        masks = infos.get("action_mask", [None] * env.num_envs)
        actions = [exact_sample(env.single_action_space, mask) for mask in masks]
        flat_masks = env.action_masks()
        for row in np.flatnonzero(infos["active"]):
            observation = row_of(observations, row)
            audit.act(row, observation, actions[row], row_of(infos, row), flat_masks[row])
        observations, rewards, terminated, truncated, infos = env.step(batch_of(actions))
        assert observations in env.observation_space
        for row in range(env.num_envs):
            info = row_of(infos, row)
            ends = (terminated[row], truncated[row])
            assert info.get("_final_obs", False) == any(ends)
            if any(ends):
                audit.outcome(row, info["final_obs"], rewards[row], *ends, info["final_info"])
            elif info["active"] and row in audit.open:
                audit.outcome(row, row_of(observations, row), rewards[row], *ends, info)
            else:
                assert rewards[row] == 0


def next_step(env, audit, steps):
    observations, infos = env.reset(seed=1)
    env.single_action_space.seed(1)
    ended = np.zeros(env.num_envs, bool)
    for _ in range(steps):
        masks = infos.get("action_mask", [None] * env.num_envs)
        actions = [exact_sample(env.single_action_space, mask) for mask in masks]
        flat_masks = env.action_masks()
        assert not infos["active"][ended].any()
        for row in np.flatnonzero(infos["active"]):
            observation = row_of(observations, row)
            audit.act(row, observation, actions[row], row_of(infos, row), flat_masks[row])
        observations, rewards, terminated, truncated, infos = env.step(batch_of(actions))
        assert not (terminated | truncated)[ended].any()
        ended = terminated | truncated
        for row in range(env.num_envs):
            if ended[row] or (infos["active"][row] and row in audit.open):
                ends = (terminated[row], truncated[row])
                audit.outcome(
                    row, row_of(observations, row), rewards[row], *ends, row_of(infos, row)
                )
            else:
                assert rewards[row] == 0


def fixed(env, audit, steps):
    observations, infos = env.reset(seed=1)
    for _ in range(steps):
        if not env.agents:
            assert not audit.open
            observations, infos = env.reset()
        assert env.agents == env.possible_agents == list(observations)
        actions = {agent: exact_sample(env.action_space(agent)) for agent in env.agents}
        flat_masks = env.action_masks()
        for agent in [agent for agent in env.agents if infos[agent]["active"]]:
            audit.act(agent, observations[agent], actions[agent], infos[agent], flat_masks[agent])
        before = observations
        observations, rewards, terminated, truncated, infos = env.step(actions)
        for agent, info in infos.items():
            ends = (info["terminated"], info["truncated"])
            assert terminated[agent] + truncated[agent] == (not env.agents)
            if any(ends) or (info["active"] and agent in audit.open):
                audit.outcome(agent, observations[agent], rewards[agent], *ends, info)
            else:
                assert rewards[agent] == 0
                if not info["active"]:
                    np.testing.assert_equal(observations[agent], before[agent])


def sb3(env, audit, steps):
    env.seed(1)
    env.action_space.seed(1)
    observations = env.reset()
    infos = env.reset_infos
    returns = np.zeros(env.num_envs)
    for _ in range(steps):
        actions = [exact_sample(env.action_space) for _ in range(env.num_envs)]
        flat_masks = env.env_method("action_masks")
        for row, info in enumerate(infos):
            if info["active"]:
                audit.act(row, row_of(observations, row), actions[row], info, flat_masks[row])
        observations, rewards, dones, infos = env.step(np.array(actions))
        returns += rewards
        for row, (done, info) in enumerate(zip(dones, infos, strict=True)):
            seen = info["terminal_observation"] if done else row_of(observations, row)
            cut = info["TimeLimit.truncated"]
            if done or (info["active"] and row in audit.open):
                audit.outcome(row, seen, rewards[row], done and not cut, cut, info)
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
        flat_masks = env.action_masks()
        for agent in [agent for agent in env.agents if infos[agent]["active"]]:
            audit.act(agent, observations[agent], actions[agent], infos[agent], flat_masks[agent])
        living, before = set(env.agents), observations
        observations, rewards, terminated, truncated, infos = env.step(actions)
        assert set(observations) == living | set(env.agents)
        for agent, seen in observations.items():
            ends = terminated[agent], truncated[agent]
            if any(ends) or (infos[agent]["active"] and agent in audit.open):
                audit.outcome(agent, seen, rewards[agent], *ends, infos[agent])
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
            audit.outcome(agent, observation, reward, terminated, truncated, info)
        action = None
        if not (terminated or truncated):
            action = exact_sample(env.action_space(agent), info.get("action_mask"))
            audit.act(agent, observation, action, info, env.action_masks()[agent])
        env.step(action)


def rllib(env, audit, steps):
    observations, infos = env.reset(seed=1)
    for _ in range(steps):
        actions = {agent: exact_sample(env.action_spaces[agent]) for agent in observations}
        flat_masks = env.action_masks()
        for agent, action in actions.items():
            audit.act(agent, observations[agent], action, infos[agent], flat_masks[agent])
        observations, rewards, terminated, truncated, infos = env.step(actions)
        for agent in observations.keys() & audit.open.keys():
            ends = terminated[agent], truncated[agent]
            audit.outcome(agent, observations[agent], rewards[agent], *ends, infos[agent])
        observations = {a: o for a, o in observations.items() if not terminated[a] | truncated[a]}
        if terminated["__all__"] or truncated["__all__"]:
            assert not audit.open
            observations, infos = env.reset()
