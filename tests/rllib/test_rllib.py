import subprocess
import sys

import pytest
from builds import HELPERS

import mla_gym

rllib = pytest.importorskip("mla_gym.rllib", exc_type=ImportError)


@pytest.mark.ray
def test_two_runners_train_and_one_recovers_from_a_dead_player(served):
    script = HELPERS / "ray_recovery.py"
    done = subprocess.run(
        [sys.executable, script, served("Arena")], capture_output=True, text=True, timeout=220
    )
    assert "recovered" in done.stdout, done.stderr[-3000:]


def test_a_player_that_keeps_failing_is_given_up_on(faulty, closing):
    env = closing(
        rllib.UnityMultiAgentEnv(
            {"scene": faulty("crashes_late"), "max_restarts": 1, "flatten": True}
        )
    )
    observations, cuts = env.reset()[0], []
    with (
        pytest.warns(mla_gym.MLAGymWarning, match="code 9"),
        pytest.raises(mla_gym.PlayerExitedError),
    ):
        for _ in range(300):
            observations, _, _, truncated, _ = env.step({agent: [0] for agent in observations})
            assert all(
                observations[agent] in env.observation_spaces[agent] for agent in observations
            )
            if truncated["__all__"]:
                cuts.append(truncated)
                observations = env.reset()[0]
    assert cuts == [{"Faulty?team=0_0": True, "Faulty?team=0_1": True, "__all__": True}]


@pytest.mark.ray
def test_default_modules_export(tmp_path):
    command = [sys.executable, HELPERS / "ray_export.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=220)
    assert "exported" in done.stdout, done.stderr[-3000:]
