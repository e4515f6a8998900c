"""`mla_gym.compat`: the official API, by itself and beside the official client."""

import pickle
import socket
import subprocess
import sys

import numpy as np
import probes
import pytest
from builds import HELPERS
from probes import ACTS, ECHO

from mla_gym import compat
from mla_gym.compat import ActionTuple, UnityEnvironment, UnityToGymWrapper

SCRIPT = HELPERS / "official_script.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("scene", ["Solo", "Teams", "Desync", "Edge", "Pixels"])
def test_one_script_sees_the_same_under_the_official_client(rig, peer, tmp_path, scene):
    def run(python, client):
        out = tmp_path / f"{client}.npz"
        subprocess.run([python, SCRIPT, client, rig(scene), str(free_port()), out], check=True)
        with np.load(out) as saved:
            return dict(saved)

    official, ours = run(peer, "official"), run(sys.executable, "ours")
    assert list(ours) == list(official) and len(ours) > 600
    for key, expected in official.items():
        if key.endswith("obs Raw"):  # the official client reads channel-last floats as they lie
            count, channels, height, width = expected.shape
            expected = np.moveaxis(expected.reshape(count, height, width, channels), 3, 1)
        if key.endswith("Gray"):  # a mean of three channels, whose sum may round either way
            np.testing.assert_allclose(ours[key], expected, atol=2e-7, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(ours[key], expected, key, strict=True)


def test_masks_forbid_and_actions_that_are_left_out_are_zeros(closing):
    env = closing(UnityEnvironment(probes.Masked))
    assert not env.behavior_specs
    env.reset()
    (name,) = env.behavior_specs
    decisions, terminals = env.get_steps(name)
    first, second = decisions
    assert [mask.tolist() for mask in decisions[first].action_mask] == [[1, 0, 0], [0, 0]]
    assert not terminals and terminals.obs[0].shape == (0, 8) and 99 not in decisions
    env.set_action_for_agent(name, second, ActionTuple(discrete=np.array([[2, 1]])))
    env.step()
    assert env.get_steps(name)[0].obs[0][:, ECHO:].tolist() == [[0, 0], [2, 1]]
    env.step()
    assert env.get_steps(name)[0].obs[0][:, ECHO:].tolist() == [[0, 0], [0, 0]]


def test_images_are_channel_first_floats(closing):
    env = closing(UnityEnvironment(probes.Cameras))
    env.reset()
    ((name, spec),) = env.behavior_specs.items()
    color = env.get_steps(name)[0].obs[0]
    assert spec.observation_specs[0].shape == color.shape[1:] == (3, 6, 8)
    assert color.dtype == np.float32 and color[0, 2, 1, 4] == np.float32(119) / np.float32(255)
    empty = compat.DecisionSteps.empty(spec)
    assert empty.obs[0].shape == (0, 3, 6, 8) and not compat.TerminalSteps.empty(spec)


def test_a_build_gets_seed_0_and_no_engine_settings(rig, tmp_path):
    env = UnityEnvironment(rig("Solo"), base_port=free_port(), log_folder=tmp_path)
    env.reset()
    start = env.get_steps("Solo?team=0")[0].obs[0][0, -9 + probes.START]
    env.close()
    assert start == (1013904223 >> 8) / 2**24  # the first draw of the players' generator
    assert "Time." not in (tmp_path / "Player-0.log").read_text("utf-8")


def test_errors_have_the_official_types(closing, served):
    env = closing(UnityEnvironment(probes.Masked))
    env.reset()
    with pytest.raises(compat.UnityActionException, match=r"Did you mean 'Masked\?team=0'"):
        env.get_steps("Masked?team=1")
    with pytest.raises(compat.UnityActionException, match=r"discrete part has the shape \(2, 2\)"):
        env.set_actions("Masked?team=0", ActionTuple(discrete=np.zeros((2, 1))))
    with pytest.raises(IndexError, match="99"):
        env.set_action_for_agent("Masked?team=0", 99, ActionTuple(discrete=np.zeros((1, 2))))
    env.set_actions("Masked?team=0", ActionTuple(discrete=np.full((2, 2), 7)))
    with pytest.raises(compat.UnityActionException, match="7"):
        env.step()
    env.close()
    with pytest.raises(compat.UnityEnvironmentException, match="closed"):
        env.reset()
    with pytest.raises(compat.UnityEnvironmentException, match="Missing"):
        UnityEnvironment("./Missing")
    with pytest.raises(compat.UnityTimeOutException):
        UnityEnvironment(base_port=free_port(), timeout_wait=0.1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(compat.UnityWorkerInUseException, match=str(port)):
            UnityEnvironment(served("Corridor"), base_port=port - 2, worker_id=2)


def test_the_gym_wrapper_plays_whole_episodes(closing):
    env = closing(UnityToGymWrapper(UnityEnvironment(probes.Mirror), flatten_branched=True))
    assert env.action_space.n == 6 and env.reset() in env.observation_space
    steps = [env.step(5) for _ in range(6)]
    assert [done for _, _, done, _ in steps] == [False] * 5 + [True]
    final, reward, _, info = steps[-1]
    assert final[ECHO:].tolist() == [2, 1] and final[ACTS] == 6 and reward == 5
    assert info["TimeLimit.truncated"] is False and isinstance(info["step"], compat.TerminalSteps)
    with pytest.raises(compat.UnityGymException, match="reset"):
        env.step(0)
    assert env.reset()[probes.DECISIONS] == 0
    with pytest.raises(compat.UnityGymException, match="this has 4"):
        UnityToGymWrapper(closing(UnityEnvironment(probes.Echo)))


def test_the_gym_wrapper_lists_images_and_then_the_vectors(closing):
    scene = UnityEnvironment("GridWorld")
    env = closing(UnityToGymWrapper(scene, uint8_visual=True, allow_multiple_obs=True))
    image, goal = env.reset()
    assert image.shape == (3, 40, 40) and image.max() > 1 and goal.shape == (2,)
    assert (image, goal) in env.observation_space and env.render() is image


INSTALL = """
import importlib.util, sys, types, mla_gym, mla_gym.compat as compat
sys.modules["mlagents_envs"] = types.ModuleType("mlagents_envs")
try:
    compat.install()
except mla_gym.StateError as error:
    print(error)
del sys.modules["mlagents_envs"]
compat.install()
compat.install()
import mlagents_envs.side_channel.raw_bytes_channel
from mlagents_envs.envs.unity_gym_env import UnityToGymWrapper
assert UnityToGymWrapper is compat.UnityToGymWrapper
assert mlagents_envs.environment.UnityEnvironment is compat.UnityEnvironment
assert importlib.util.find_spec("mlagents_envs")
assert not importlib.util.find_spec("mlagents_envs.registry")
"""


def test_install_makes_the_official_imports_work_unless_the_real_package_came_first():
    assert "imported already" in subprocess.check_output([sys.executable, "-c", INSTALL], text=True)


def test_the_specs_can_be_pickled_and_show_behaviors_that_appear_later(closing):
    env = closing(UnityEnvironment("BalanceBall"))
    specs = env.behavior_specs
    env.reset()
    assert dict(pickle.loads(pickle.dumps(specs))) == dict(specs) != {}


def test_the_capabilities_are_those_that_unity_reports(rig, closing):
    env = closing(UnityEnvironment(rig("Echo"), base_port=free_port()))
    assert all(env.academy_capabilities)


def test_a_scene_in_python_has_all_capabilities_but_analytics(closing):
    found = closing(UnityEnvironment("BalanceBall")).academy_capabilities
    assert [name for name, value in found._asdict().items() if not value] == ["trainingAnalytics"]


def test_a_width_without_a_height_raises_the_official_type():
    with pytest.raises(compat.UnitySideChannelException, match="both width and height"):
        compat.EngineConfigurationChannel().set_configuration_parameters(width=80)
