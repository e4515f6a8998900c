"""TorchRL's three ways in: PettingZoo, Gymnasium and `mlagents_envs`."""

import probes
import pytest
import torch
from probes import ACTS, DECISIONS, ECHO
from torchrl.envs import GymEnv, GymWrapper, PettingZooWrapper, UnityMLAgentsWrapper
from torchrl.envs.utils import check_env_specs

import mla_gym
from mla_gym import compat, wrappers

pytestmark = pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested")


def through_pettingzoo(env):
    return PettingZooWrapper(env, return_state=True, use_mask=True, seed=0)


@pytest.mark.parametrize("scene", ["Echo", "Desync", "Dungeon"])
def test_unitys_scenes_roll_out_with_their_state(rig, closing, scene):
    env = closing(through_pettingzoo(mla_gym.parallel_env(rig(scene), population="fixed")))
    check_env_specs(env)
    rollout = env.rollout(500, auto_reset=False, tensordict=env.reset(seed=0))["next"]
    (group,) = env.group_map
    assert rollout["done"][-1] and len(rollout) > 2
    assert torch.equal(rollout["state"], rollout[group, "observation"].flatten(1))
    assert ("action_mask" in rollout[group]) == (scene == "Dungeon")
    if scene != "Dungeon":
        totals = rollout[group, "observation"][-1, :, probes.TOTAL]
        torch.testing.assert_close(rollout[group, "reward"].sum(0)[:, 0], totals, atol=1e-3, rtol=0)


def test_random_actions_obey_the_masks_of_flattened_branches(closing):
    flat = wrappers.ParallelFlattenBranches(mla_gym.parallel_env(probes.Masked, population="fixed"))
    rollout = closing(through_pettingzoo(flat)).rollout(200, break_when_any_done=False)
    seen = rollout["next", "Masked?team=0", "observation"]
    turn = seen[..., DECISIONS] - 1
    assert (seen[..., ECHO] != turn % 3).all() and not (seen[..., ECHO + 1] * (turn % 2)).any()
    assert seen[..., ECHO + 1].any()


def test_the_vector_env_gives_each_row_its_final_observation(closing):
    env = closing(GymWrapper(mla_gym.UnityVectorEnv(probes.Echo)))
    rollout = env.rollout(20, break_when_any_done=False)["next"]
    for row, (acts, truncated) in enumerate(probes.Echo.limits):
        ended = rollout["truncated" if truncated else "terminated"][row, :, 0]
        assert set(rollout["observation"][row, ended, ACTS].tolist()) == {acts}


def test_an_env_is_made_from_its_id(closing):
    env = closing(GymEnv("mla_gym/Unity-v0", scene=probes.Echo))
    assert env.rollout(20)["next", "observation"][:, ACTS].tolist() == [5, 10, 12]


def test_the_wrapper_for_mlagents_envs_runs_unmodified(closing):
    compat.install()
    env = closing(
        UnityMLAgentsWrapper(compat.UnityEnvironment(probes.Masked), categorical_actions=True)
    )
    rollout = env.rollout(5)
    (group, (first, _)), *_ = env.group_map.items()
    seen = rollout["next", group, first, "VectorSensor_size8"]
    assert seen[:, ACTS].tolist() == [1, 2, 3, 4, 5]
    assert torch.equal(seen[:, ECHO:], rollout[group, first, "discrete_action"].float())
