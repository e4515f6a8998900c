"""The semantics that the exactness audit does not see: seeds, resets, options, errors, policies."""

import gymnasium as gym
import numpy as np
import pettingzoo
import probes
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from probes import ACTS, ECHO, EPISODE, START

import mla_gym
from mla_gym.envs.pitfalls import hint_at_the_vector_api
from mla_gym.scenes.catalog import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium|pettingzoo")
ZEROS = np.zeros((4, 2))


@pytest.mark.parametrize("name", BUILT_IN)
def test_upstream_checkers_pass_on_built_in_scenes(closing, name):
    check_env(closing(gym.make(f"mla_gym:mla_gym/{name}-v0", num_areas=2)).unwrapped)
    check_pettingzoo(closing, name)


@pytest.mark.parametrize("name", ["Echo", "Teams", "Edge", "Desync"])
def test_pettingzoo_checkers_pass_on_unity(rig, closing, name):
    check_pettingzoo(closing, rig(name))


def check_pettingzoo(closing, scene):
    parallel_api_test(closing(mla_gym.parallel_env(scene)), 100)
    api_test(closing(mla_gym.aec_env(scene)), 100)
    parallel_seed_test(lambda: mla_gym.parallel_env(scene), 20)


@pytest.mark.parametrize("version", ["4.0.0", "3.0.0", "2.0.1"])
def test_gymnasium_and_sb3_checkers_pass_on_unity(rig, closing, version):
    env = closing(gym.make("mla_gym/Unity-v0", scene=rig("Solo", version)))
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env)


def test_instances_get_consecutive_seeds_and_differ_without_one(closing):
    def starts(env, seed):
        return env.reset(seed=seed)[0][::4, START].tolist()

    env = closing(gym.make_vec("mla_gym/Unity-v0", num_envs=12, scene=probes.Echo))
    assert len(set(starts(env, None))) == 3
    assert starts(env, 5)[1:] == starts(env, 6)[:2] == starts(env, 6 + 2**32)[:2]


def test_reset_takes_up_an_untouched_episode_and_otherwise_resets_the_scene(closing):
    env = closing(mla_gym.UnityEnv(probes.Echo))
    env.reset(seed=0)
    while not env.step([0, 0])[2]:
        pass
    with pytest.raises(mla_gym.ResetNeededError, match="ended"):
        env.step([0, 0])
    observation, _ = env.reset(options={"unknown": 1})
    assert (observation[EPISODE], observation[ACTS]) == (2, 3)
    assert env.reset()[0][[EPISODE, ACTS]].tolist() == [3, 0]
    assert env.reset(options={"parameters": {"start": 9}})[0][START] == 9


def test_num_envs_is_honoured_and_surplus_agents_get_the_fallback(closing):
    seen = []

    def fallback(observation):
        seen.append(int(observation[0]))
        return [0.5, 0]

    with pytest.warns(mla_gym.MLAGymWarning, match="2 more agents"):
        env = closing(gym.make_vec("mla_gym/Unity-v0", 6, scene=probes.Echo, fallback=fallback))
    assert env.reset()[0][:, 0].tolist() == [0, 1, 2, 3, 0, 1]
    env.step(np.zeros((6, 2)))
    assert seen == [2, 3]


def test_instances_may_differ_in_their_number_of_agents(closing):
    counts = iter([2, 4, 4])

    def scene():
        return type("Echo", (probes.Echo,), {"limits": probes.Echo.limits[: next(counts)]})()

    assert closing(mla_gym.UnityVectorEnv(scene, 6)).reset()[0][:, 0].tolist() == [0, 1, 0, 1, 2, 3]
    assert closing(gym.make_vec("mla_gym/Corridor-v0", num_instances=2)).num_envs == 32


def test_agents_per_instance_overrides_the_count(closing):
    with pytest.warns(mla_gym.MLAGymWarning, match="more agents"):
        env = closing(mla_gym.UnityVectorEnv(probes.Echo, 4, agents_per_instance=2))
    assert env.reset()[0][:, 0].tolist() == [0, 1, 0, 1]


def test_unaligned_agents_raise_with_the_ways_out(closing):
    env = closing(mla_gym.UnityVectorEnv(probes.Desync))
    with pytest.raises(mla_gym.UnalignedAgentsError, match=r"Desync\?team=0_1.*aec_env.*pad"):
        env.reset()


def test_a_bad_action_leaves_the_env_usable_and_good_ones_are_not_clipped(closing):
    env = closing(mla_gym.UnityVectorEnv(probes.Echo))
    env.reset()
    for bad in (ZEROS[1:], ZEROS * np.nan):
        with pytest.raises(ValueError, match=r"shape|finite"):
            env.step(bad)
    assert (env.step(ZEROS + 3)[0][:, [ACTS, ECHO]] == [5, 3]).all()


@pytest.mark.parametrize(
    "make",
    [
        mla_gym.UnityEnv,
        mla_gym.UnityVectorEnv,
        mla_gym.parallel_env,
        mla_gym.aec_env,
        mla_gym.connect,
    ],
)
def test_a_step_before_reset_or_after_close_says_what_to_do(make):
    env = make(probes.Echo)
    with pytest.raises(mla_gym.ResetNeededError, match=r"reset\(\)"):
        env.step({})
    env.close()
    env.close()
    for call in (lambda: env.step({}), env.reset):
        with pytest.raises(mla_gym.StateError, match="closed"):
            call()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"no_graphic": True}, "Did you mean 'no_graphics'"),
        ({"timeout_wait": -1}, "above 0"),
        ({"additional_args": "-x 1"}, "list of strings"),
        ({"parameters": {"g": "high"}}, "finite numbers"),
        ({"file_name": "Other"}, "only one"),
        ({"behavior": "Arenna"}, "Did you mean 'Arena'"),
        ({"policies": {"Arena": print}}, "no agent to show"),
    ],
)
def test_bad_options_say_what_to_do(options, words):
    with pytest.raises(mla_gym.OptionError, match=words):
        mla_gym.UnityEnv("Arena", **options)


def test_what_is_handed_out_belongs_to_the_caller(closing):
    def spoil(value):
        for part in (
            value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
        ):
            spoil(part)
        if isinstance(value, np.ndarray) and value.dtype != object:
            value[...] = 1

    kept, spoilt = (closing(mla_gym.UnityVectorEnv(probes.Desync, unaligned="pad")) for _ in "ab")
    history = [kept.reset(seed=0)] + [kept.step(np.ones((4, 1))) for _ in range(40)]
    for step, expected in enumerate(history):
        result = spoilt.step(np.ones((4, 1))) if step else spoilt.reset(seed=0)
        assert gym.utils.env_checker.data_equivalence(result, expected)
        spoil(result)


def test_policies_answer_inside_the_step_and_can_be_replaced(closing):
    def last_free(observation, mask):
        return np.flatnonzero(mask)[-1]

    env = closing(mla_gym.UnityEnv("TicTacToe", policies={"TicTacToe?team=1": last_free}))
    for square in (8, 3, 0):
        env.reset()
        assert np.flatnonzero(env.step(4)[0]).tolist() == [4, 9 + square]
        env.set_policies({"TicTacToe?team=1": lambda _: 3} if square == 8 else {})
    with pytest.raises(mla_gym.OptionError, match="shows"):
        env.set_policies({"TicTacToe": last_free})
    env.set_fallback(lambda _: 99)
    env.reset()
    with pytest.raises(ValueError, match=r"policy of 'TicTacToe\?team=1'"):
        env.step(4)


def test_a_policy_key_that_never_matches_warns(closing):
    with pytest.warns(mla_gym.MLAGymWarning, match="Did you mean 'Echo'"):
        closing(mla_gym.UnityEnv(probes.Echo, policies={"Ecko": print}))


def test_behaviors_on_unity(rig, closing):
    with pytest.raises(mla_gym.OptionError, match=r"Goalie\?team=1.*Striker\?team=0"):
        mla_gym.UnityEnv(rig("Teams"))
    assert closing(mla_gym.UnityEnv(rig("Teams"), behavior="Referee")).reset()[0][0] == 5
    env = closing(mla_gym.parallel_env(rig("Teams")))
    _, infos = env.reset(seed=0)
    assert (infos["Goalie?team=1_0"]["team_id"], infos["Goalie?team=1_0"]["group_id"]) == (1, 2)
    assert len(env.possible_agents) == 5
    for _ in range(7):
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    assert env.behavior_of(env.possible_agents[5]) == "Referee?team=0"


def test_actions_for_the_wrong_agents_name_them_and_leave_the_env_usable(closing):
    env = closing(mla_gym.parallel_env(probes.Echo))
    env.reset()
    first, *others = env.agents
    actions = dict.fromkeys(others, (0, 0))
    for bad, words in [
        ({}, "_0' must act"),
        ({first: [0]}, "_0: Expected"),
        ({first: (0, 0), "X": 0}, "'X'"),
    ]:
        with pytest.raises(mla_gym.ActionError, match=words):
            env.step(actions | bad)
    while first in env.agents:
        env.step(actions | {first: (0, 0)})
    with pytest.raises(mla_gym.ActionError, match="_0', whose episode has ended"):
        env.step(actions | {first: (0, 0)})
    assert set(env.step(actions)[0]) == set(others)


def test_aec_refuses_none_from_the_living_and_actions_from_the_ended(closing):
    env = closing(mla_gym.aec_env("TicTacToe"))
    env.reset()
    with pytest.raises(mla_gym.ActionError, match=r"team=0_0' must act"):
        env.step(None)
    for square in (0, 3, 1, 4, 2):
        env.step(square)
    assert env.rewards == {"TicTacToe?team=0_0": 1, "TicTacToe?team=1_0": -1}
    with pytest.raises(mla_gym.ActionError, match="must be None"):
        env.step(5)


def test_a_timeout_names_the_missing_agent_while_others_keep_asking(closing):
    class Vanishing(probes.Echo):
        def update(self):
            if self.tick == 11:
                self.agents.disable(0)

    env = closing(mla_gym.UnityEnv(Vanishing, timeout_wait=0.3))
    env.reset()
    while not env.step([0, 0])[2]:
        pass
    with pytest.raises(mla_gym.StepTimeoutError, match=r"Vanishing\?team=0_0"):
        env.reset()


def test_a_registered_scene_works_in_every_registry(closing):
    mla_gym.register("test/Probe-v0", probes.Echo, parameters={"start": 4})
    assert closing(gym.make("test/Probe-v0")).reset()[0][START] == 4
    assert closing(gym.make_vec("test/Probe-v0", 8)).num_instances == 2
    if hasattr(pettingzoo, "make"):
        assert len(closing(pettingzoo.make("parallel", "test/Probe-v0")).possible_agents) == 4
        assert isinstance(closing(pettingzoo.make("aec", "test/Probe-v0")), pettingzoo.AECEnv)


def test_a_session_makes_nothing_up(closing):
    session = closing(mla_gym.connect(probes.Echo))
    name, sizes = "Echo?team=0", []
    steps = session.reset()
    for bad, words in [
        ({}, "none were given"),
        ({"Echo": ZEROS}, "no behavior"),
        ({name: ZEROS[1:]}, "4 deciding"),
    ]:
        with pytest.raises(mla_gym.ActionError, match=words):
            session.step(bad)
    for _ in range(4):
        steps = session.step({name: ZEROS[: len(steps[name].decisions)]})
        sizes.append(tuple(map(len, steps[name])))
    assert sizes == [(4, 0), (4, 0), (0, 1), (4, 0)]


def test_a_session_takes_actions_as_the_package_exports_them(closing):
    session = closing(mla_gym.connect(probes.Cameras))
    (name,) = session.reset()
    actions = mla_gym.Actions(np.full((2, 1), 0.5), np.array([[1, 2], [0, 3]]))
    with pytest.raises(mla_gym.ActionError, match="from 0 to 2"):
        session.step({name: actions})
    actions.discrete[1, 1] = 1
    vector = session.step({name: actions})[name].decisions.observations[-1]
    assert vector[:, ECHO:].tolist() == [[0.5, 1, 2], [0.5, 0, 1]]


def test_a_reset_of_some_rows_is_refused(closing):
    env = closing(mla_gym.UnityVectorEnv(probes.Echo))
    env.reset(options={"reset_mask": np.ones(4, bool)})
    with pytest.raises(mla_gym.UsageError, match="reset_mask"):
        env.reset(options={"reset_mask": np.arange(4) == 0})
    assert env.step(ZEROS)[0][:, ACTS].tolist() == [5] * 4


def test_a_vector_env_renders_one_picture_for_each_row(rig, closing):
    env = closing(mla_gym.UnityVectorEnv(rig("Pixels"), render_mode="rgb_array"))
    observations, _ = env.reset()
    np.testing.assert_array_equal(env.render(), observations["Color"])
    scene = closing(mla_gym.UnityVectorEnv("Corridor", 32, render_mode="rgb_array"))
    assert len(scene.render()) == 32


def test_a_single_env_on_a_scene_of_many_hints_once_at_the_vector_api(closing, caplog):
    hint_at_the_vector_api.cache_clear()
    closing(mla_gym.UnityEnv(probes.Mirror))
    assert not caplog.text
    for _ in range(2):
        closing(mla_gym.UnityEnv(probes.Echo))
    assert caplog.text.count("make_vec or") == 1
