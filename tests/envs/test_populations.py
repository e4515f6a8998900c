"""`population="fixed"`, the global state, the time limit and `sensors=`."""

import loops
import numpy as np
import probes
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from probes import ACTS, EPISODE

import mla_gym
from mla_gym import wrappers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium|pettingzoo")


def play(env):
    """Play one episode on zeros, with an action for every possible agent, and return its steps."""
    steps = [env.reset(seed=0)]
    while env.agents:
        assert env.agents == env.possible_agents
        zeros = {agent: 0 * env.action_space(agent).sample() for agent in env.possible_agents}
        steps.append(env.step(zeros))
    return steps


def test_all_stay_until_the_last_has_ended_and_each_keeps_its_own_ending(closing):
    _, *steps, last = play(closing(mla_gym.parallel_env(probes.Echo, population="fixed")))
    observations, _, terminated, truncated, _ = last
    assert not any(any(step[2].values()) or any(step[3].values()) for step in steps)
    assert list(terminated.values()) == [True, True, False, False]
    assert list(truncated.values()) == [False, False, True, True]
    assert [row[ACTS] for row in observations.values()] == [12, 23, 17, 31]
    first = "Echo?team=0_0"
    assert [step[1][first] for step in [*steps, last]] == [5, 5, 2, 0, 0, 0, 0]
    assert [step[4][first]["present"] for step in steps[1:4]] == [True, True, False]
    assert [step[4][first]["terminated"] for step in steps[1:4]] == [False, True, False]


def test_an_agent_that_spawns_late_is_there_from_the_start_as_zeros(closing):
    env = closing(mla_gym.parallel_env(probes.Spawning, population="fixed"))
    observations, infos = env.reset(seed=0)
    assert len(env.agents) == 4 and not observations[env.agents[3]].any()
    assert [info["present"] for info in infos.values()] == [True, True, True, False]


def test_infos_hold_only_numbers_and_a_flat_mask_still_guides_box_actions(closing):
    env = closing(mla_gym.parallel_env(probes.Masked, population="fixed"))
    for info in env.reset()[1].values():
        assert all(np.asarray(value).dtype.kind in "bif" for value in info.values())
        assert "action_mask" not in info  # which `MultiDiscrete.sample` takes only as a tuple
        assert info["discrete_action_mask"].tolist() == [0, 1, 1, 1, 1]
    boxed = wrappers.ParallelBoxActions(env)
    boxed.reset()
    observations = boxed.step(dict.fromkeys(env.agents, (1, 0, 0.5, 0, 1)))[0]
    assert observations[env.agents[0]][probes.ECHO :].tolist() == [2, 1]


@pytest.mark.parametrize("scene", ["Arena", "TicTacToe", probes.Desync, "Teams", "Dungeon"])
def test_pettingzoos_own_tests_pass(request, closing, scene):
    if scene in ("Teams", "Dungeon"):
        scene = request.getfixturevalue("rig")(scene)
    parallel_api_test(closing(mla_gym.parallel_env(scene, population="fixed", max_cycles=30)), 100)
    parallel_seed_test(lambda: mla_gym.parallel_env(scene, population="fixed"), 20)


@pytest.mark.parametrize("population", ["changing", "fixed"])
def test_the_state_joins_the_latest_observations(closing, population):
    env = closing(mla_gym.parallel_env(probes.Desync, population=population))
    seen = dict.fromkeys(env.possible_agents, np.zeros(7))
    seen |= env.reset(seed=0)[0]
    while env.agents:
        assert env.state() in env.state_space
        np.testing.assert_array_equal(env.state(), np.concatenate(list(seen.values())))
        seen |= env.step(dict.fromkeys(env.agents, (0.5,)))[0]
    np.testing.assert_array_equal(env.state(), np.concatenate(list(seen.values())))


def test_the_state_of_turns_and_of_pictures(closing):
    env = closing(mla_gym.aec_env("TicTacToe"))
    env.reset()
    env.step(4)
    assert env.state().nonzero()[0].tolist() == [18 + 9 + 4]
    pictures = closing(mla_gym.parallel_env("GridWorld", num_areas=2))
    pictures.reset()
    assert pictures.state_space.shape == (2 * (40 * 40 * 3 + 2),) and pictures.state().max() == 1


@pytest.mark.parametrize("api", loops.ALL_FORMS)
@pytest.mark.parametrize("scene", [probes.Echo, probes.Desync])
def test_a_time_limit_ends_every_living_agent_at_its_true_next_observation(closing, api, scene):
    audit = probes.Audit()
    env = closing(loops.make(api, scene, max_cycles=2, unaligned="pad"))
    getattr(loops, api)(env, audit, 60)
    assert len(audit.endings) > 15 and all(truncated for *_, truncated in audit.endings)
    assert scene is probes.Desync or {acts for _, _, acts, _ in audit.endings} <= {10, 15}


def test_a_vector_env_is_cut_only_when_one_episode_reaches_the_limit(closing):
    def truncated_lengths(limit):
        env = closing(mla_gym.UnityVectorEnv(probes.Masked, max_cycles=limit))
        env.reset(seed=0)
        steps = [env.step(np.zeros((2, 2), int)) for _ in range(20)]
        return [
            int(infos["final_obs"][row][ACTS])
            for *_, truncated, infos in steps
            for row in np.flatnonzero(truncated)
        ]

    assert truncated_lengths(9) == [9, 9]  # the game's own limit for the second agent
    assert truncated_lengths(8) == [2, 8, 2, 8]


def test_an_agent_that_never_asks_again_is_cut_at_its_last_observation(closing):
    class Forgetful(probes.Desync):
        def update(self):
            self.agents.request_decision([0, 1] if self.tick == 0 else 0)

    env = closing(mla_gym.parallel_env(Forgetful, max_cycles=3))
    env.reset(seed=0)
    for _ in range(3):
        observations, _, _, truncated, _ = env.step(dict.fromkeys(env.agents, (0,)))
    assert list(truncated.values()) == [True, True] and not env.agents
    assert [row[ACTS] for row in observations.values()] == [3, 0]
    assert next(iter(env.reset()[0].values()))[[EPISODE, ACTS]][1] == 0


@pytest.mark.parametrize("api", ["single", "vector", "parallel", "aec", "rllib"])
def test_only_the_named_sensors_are_shown_while_policies_see_all(closing, api):
    def fallback(observation):
        seen.add(len(observation))
        return {"continuous": [0], "discrete": [0, 0]}

    seen = set()
    names = ["VectorSensor_size9", "Five"]
    env = closing(loops.make(api, probes.Cameras, sensors=names, fallback=fallback))

    class Looking(probes.Audit):
        def outcome(self, agent, observation, *rest):
            assert list(observation) == ["Five", "VectorSensor_size9"]
            super().outcome(agent, observation, *rest)

    audit = Looking()
    getattr(loops, api)(env, audit, 40)
    assert audit.endings and seen == (set() if api == "vector" else {6})


def test_one_sensor_is_a_box_and_a_wrong_name_is_refused(closing):
    assert closing(mla_gym.UnityEnv("GridWorld", sensors=["Goal"])).observation_space.shape == (2,)
    with pytest.raises(mla_gym.OptionError, match="Did you mean 'CameraSensor'"):
        mla_gym.UnityEnv("GridWorld", sensors=["Camera_Sensor"])
    with pytest.raises(mla_gym.OptionError, match=r"leaves 'Boss\?team=0' with nothing"):
        mla_gym.parallel_env(probes.Late, population="fixed", sensors=["VectorSensor_size8"])
