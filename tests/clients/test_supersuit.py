"""SuperSuit's vector envs over a fixed population, and PettingZoo's recipe for SB3."""

import runpy
import sys
from pathlib import Path

import numpy as np
import probes
import supersuit
from probes import ACTS, ECHO, EPISODE

import mla_gym


def test_each_copy_plays_and_gives_its_agents_final_observations(closing):
    env = closing(mla_gym.parallel_env(probes.Echo, population="fixed"))
    venv = supersuit.pettingzoo_env_to_vec_env_v1(env)
    venv = closing(supersuit.concat_vec_envs_v1(venv, 2, base_class="stable_baselines3"))
    venv.reset()
    actions = np.arange(16, dtype=np.float32).reshape(8, 2) / 16
    steps = [venv.step(actions) for _ in range(7)]
    np.testing.assert_array_equal(steps[0][0][:, ECHO:], actions)
    assert [dones.all() for _, _, dones, _ in steps] == [False] * 6 + [True]
    observations, _, _, infos = steps[-1]
    finals = np.array([info["terminal_observation"] for info in infos])
    assert finals[:, ACTS].tolist() == [12, 23, 17, 31] * 2 and (observations[:, EPISODE] > 1).all()
    np.testing.assert_array_equal(sum(step[1] for step in steps), finals[:, probes.TOTAL])


def test_the_example_trains(monkeypatch, capsys):
    script = str(Path(__file__).parents[2] / "examples/supersuit_ppo.py")
    monkeypatch.setattr(sys, "argv", [script, "--steps", "1"])
    runpy.run_path(script, run_name="__main__")
    assert "An agent earns" in capsys.readouterr().out
