import gymnasium as gym
import loops
import numpy as np
import probes
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from pettingzoo.test import parallel_api_test, parallel_seed_test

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
