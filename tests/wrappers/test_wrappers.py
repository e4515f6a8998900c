import gymnasium as gym
import loops
import numpy as np
import probes
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test

import mla_gym
from mla_gym import wrappers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium|pettingzoo")


class StackAudit(probes.Audit):
    """Also checks that a stack holds exactly its own episode's last three observations."""

    def act(self, agent, observation, action, *_):
        frames = observation.reshape(3, -1)
        if frames[2, probes.DECISIONS] == 0:
            assert not frames[:2].any()
        self.__dict__.setdefault("stacks", {})[agent] = frames
        super().act(agent, observation, action)

    def outcome(self, agent, observation, *rest):
        np.testing.assert_array_equal(observation.reshape(3, -1)[:2], self.stacks[agent][1:])
        super().outcome(agent, observation, *rest)


@pytest.mark.parametrize(
    ("loop", "make", "wrapper"),
    [
        (loops.single, mla_gym.UnityEnv, wrappers.FrameStack),
        (loops.vector, mla_gym.UnityVectorEnv, wrappers.VectorFrameStack),
        (loops.parallel, mla_gym.parallel_env, wrappers.ParallelFrameStack),
    ],
)
def test_stacks_advance_on_real_rows_only_and_never_span_episodes(closing, loop, make, wrapper):
    audit = StackAudit(width=7)
    loop(closing(wrapper(make(probes.Desync, unaligned="pad"), 3)), audit, 200)
    assert len(audit.endings) > 10


def test_frame_stack_equals_unitys_own(rig, closing):
    class Newest(gym.ObservationWrapper):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (9,))

        def observation(self, observation):
            self.whole = observation
            return observation[-9:]

    inner = Newest(mla_gym.UnityEnv(rig("Solo")))
    env = closing(wrappers.FrameStack(inner, 3))
    np.testing.assert_array_equal(env.reset(seed=0)[0], inner.whole)
    for _ in range(40):
        observation, _, *ends, _ = env.step(env.action_space.sample())
        np.testing.assert_array_equal(observation, inner.whole)
        if any(ends):
            np.testing.assert_array_equal(env.reset()[0], inner.whole)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_vector_wrappers_agree_with_single_ones_on_a_foreign_env(mode):
    def batch(wrap):
        return gym.vector.SyncVectorEnv(
            [lambda: wrap(gym.make("CartPole-v1"))] * 3, autoreset_mode=mode
        )

    inside = batch(
        lambda e: wrappers.BoxActions(wrappers.FlattenObservation(wrappers.FrameStack(e, 2)))
    )
    stacked = wrappers.VectorFrameStack(batch(lambda e: e), 2)
    outside = wrappers.VectorBoxActions(wrappers.VectorFlattenObservation(stacked))
    np.testing.assert_array_equal(inside.reset(seed=0)[0], outside.reset(seed=0)[0])
    endings = 0
    for _ in range(100):
        actions = inside.action_space.sample()
        expected, found = inside.step(actions), outside.step(actions)
        np.testing.assert_equal(found[:4], expected[:4])
        np.testing.assert_equal(
            list(found[4].get("final_obs", [])), list(expected[4].get("final_obs", []))
        )
        endings += found[2].sum()
    assert endings > 3


def test_sensors_are_selected_and_buffers_pass_through(closing):
    def shapes(scene, **settings):
        env = wrappers.FrameStack(closing(mla_gym.UnityEnv(scene)), 2, **settings)
        assert env.reset()[0] in env.observation_space
        return [box.shape for box in env.observation_space.values()]

    assert shapes("Arena") == [(3, 4), (10,)]
    assert shapes("GridWorld", sensors=["CameraSensor"]) == [(40, 40, 6), (2,)]
    with pytest.raises(mla_gym.UsageError, match="Did you mean 'Goal'"):
        shapes("GridWorld", sensors=["goals"])
    with pytest.raises(mla_gym.UsageError, match="1 or more"):
        wrappers.FrameStack(gym.make("CartPole-v1"), 0)


def test_wrapped_envs_pass_the_checkers_and_can_be_made_again_from_their_spec(closing):
    env = wrappers.FrameStack(gym.make("mla_gym/Arena-v0", num_areas=1), 2)
    env = closing(wrappers.BoxActions(wrappers.FlattenObservation(env)))
    check_env(env, skip_render_check=True)
    assert closing(gym.make(env.spec)).observation_space.shape == (22,)
    assert env.action_masks().shape == (2,)

    def parallel():
        stacked = wrappers.ParallelFrameStack(mla_gym.parallel_env("TicTacToe"), 2)
        return wrappers.ParallelBoxActions(wrappers.ParallelFlattenObservation(stacked))

    parallel_api_test(closing(parallel()), 50)
    parallel_seed_test(parallel)


def test_box_actions_take_the_best_allowed_choice(closing):
    hybrid = closing(wrappers.BoxActions(mla_gym.UnityEnv(probes.Cameras)))
    hybrid.reset()
    observation = hybrid.step([0.25, -1, 0, 0.1, 0, 0.2])[0]
    assert probes.vector_of(observation)[probes.ECHO :].tolist() == [0.25, 1, 2]
    with pytest.raises(mla_gym.ActionError, match="finite"):
        hybrid.step([0, np.nan, 0, 0, 0, 0])
    masked = closing(wrappers.VectorBoxActions(mla_gym.UnityVectorEnv(probes.Masked)))
    _, infos = masked.reset()
    assert infos["discrete_action_mask"][0][0].tolist() == [0, 1, 1]
    infos["discrete_action_mask"][0][0][:] = 1  # the caller's to change
    assert masked.step(np.array([[1, 0, 0.5, 0, 1]] * 2))[0][0, probes.ECHO :].tolist() == [2, 1]


def test_flattening_keeps_wire_order_in_final_observations(closing):
    flat = closing(wrappers.VectorFlattenObservation(mla_gym.UnityVectorEnv(probes.Cameras)))
    audit = probes.Audit(width=9)
    loops.vector(flat, audit, 20)
    assert len(audit.kinds_of_ending()) == 2


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_a_buffer_is_not_stacked_under_gymnasiums_own_vector_envs(closing, kind):
    inner = kind([lambda: gym.make("mla_gym:mla_gym/Arena-v0")])
    env = closing(wrappers.VectorFrameStack(inner, 2))
    assert [box.shape for box in env.single_observation_space.values()] == [(3, 4), (10,)]


class Combined(probes.Audit):
    """Checks that a combination's number reaches the game as its two choices, and its mask."""

    def act(self, agent, observation, action, info, flat_mask):
        turn = observation[probes.DECISIONS]
        allowed = [a != turn % 3 and not (b and turn % 2) for a in range(3) for b in range(2)]
        assert info["action_mask"].tolist() == flat_mask.tolist() == allowed
        super().act(agent, observation, np.array(divmod(action, 2)))


@pytest.mark.parametrize(
    ("api", "wrapper"),
    [
        ("single", wrappers.FlattenBranches),
        ("vector", wrappers.VectorFlattenBranches),
        ("parallel", wrappers.ParallelFlattenBranches),
        ("fixed", wrappers.ParallelFlattenBranches),
    ],
)
def test_branches_become_one_discrete_with_its_mask(closing, api, wrapper):
    audit = Combined()
    getattr(loops, api)(closing(wrapper(loops.make(api, probes.Masked))), audit, 40)
    assert audit.endings


def test_what_cannot_be_flattened_is_refused(closing):
    for scene, words in ((probes.Echo, "needs discrete"), (probes.Cameras, "Use BoxActions")):
        with pytest.raises(mla_gym.UsageError, match=words):
            wrappers.FlattenBranches(closing(mla_gym.UnityEnv(scene)))
    env = closing(mla_gym.UnityEnv(probes.Masked))
    with pytest.raises(mla_gym.UsageError, match="FlattenBranches first"):
        wrappers.FlattenBranches(wrappers.MaskInObservation(env))
    with pytest.raises(mla_gym.ActionError, match="from 0 to 5"):
        wrappers.FlattenBranches(env).step(-1)


def test_the_mask_moves_into_the_observation_in_every_form(closing):
    first, second = [0, 1, 1, 1, 1], [1, 0, 1, 1, 0]
    single = closing(wrappers.MaskInObservation(mla_gym.UnityEnv(probes.Masked)))
    assert single.reset()[0]["action_mask"].tolist() == first
    observation = single.step([1, 0])[0]
    assert observation in single.observation_space and observation["action_mask"].tolist() == second

    vector = closing(wrappers.VectorMaskInObservation(mla_gym.UnityVectorEnv(probes.Masked)))
    assert vector.reset()[0]["action_mask"].tolist() == [first] * 2
    for _ in range(6):
        observations, *_, infos = vector.step(np.zeros((2, 2), int))
    assert observations in vector.observation_space
    assert infos["final_obs"][0] in vector.single_observation_space

    parallel = closing(wrappers.ParallelMaskInObservation(mla_gym.parallel_env(probes.Masked)))
    parallel.reset()
    agent = parallel.agents[0]
    observation = parallel.step(dict.fromkeys(parallel.agents, (1, 0)))[0][agent]
    assert observation in parallel.observation_space(agent)
    assert observation["action_mask"].tolist() == second

    turns = closing(wrappers.AECMaskInObservation(mla_gym.aec_env("TicTacToe")))
    turns.reset()
    turns.step(4)
    assert turns.last()[0]["action_mask"].tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 1]
    api_test(turns, 50)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_episode_statistics_equal_those_kept_inside_each_env(mode):
    def counted():
        return gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), stats_key="inside")

    inner = gym.vector.SyncVectorEnv([counted] * 3, autoreset_mode=mode)
    env = wrappers.VectorEpisodeStatistics(inner)
    env.reset(seed=0)
    for _ in range(150):
        env.step(env.action_space.sample())
    expected = [length for each in inner.envs for length in each.length_queue]
    assert sorted(env.length_queue) == sorted(env.return_queue) == sorted(expected)
    assert env.episode_count > 6


def test_episode_statistics_leave_out_padded_steps(closing):
    env = wrappers.VectorEpisodeStatistics(mla_gym.UnityVectorEnv(probes.Desync, unaligned="pad"))
    closing(env).reset(seed=0)
    for _ in range(70):
        env.step(np.zeros((4, 1)))
    assert set(env.length_queue) == set(env.return_queue) == {13, 20, 5, 4}
