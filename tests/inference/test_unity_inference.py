"""Exports in ML-Agents' own model check, ModelRunner and CPU kernels. `make inference` runs this.

MLA_GYM_INFER is the folder of the tool that lists a model's layers for packages 3.0 and later.
"""

import functools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import exports
import numpy as np
import onnx
import pytest
import torch
from builds import HELPERS

import mla_gym
from mla_gym import training
from mla_gym.export.sensor_order import sort_key

PACKAGES = ["2.0.1", "3.0.0", "4.0.0"]
NO_WARNING = re.compile(r"Act:|Registered Comm|Warning: Found unreferenced")


@pytest.fixture
def unity(rig):
    if not os.environ.get("MLA_GYM_INFER"):
        pytest.skip("MLA_GYM_INFER is not set")
    listing = runpy.run_path(str(Path(os.environ["MLA_GYM_INFER"], "layers.py")))["listing"]
    return functools.partial(run_in_unity, rig, listing)


def run_in_unity(rig, listing, path, package, spec, decisions):
    """Return Unity's actions, and fail on anything else that it says."""
    if not package.startswith("2"):
        layers = listing(onnx.load(path))
        path = path.with_suffix(".txt")
        path.write_text(layers)
    rows = []
    for sensors, masks in decisions:
        parts = [values / 255 if values.dtype == np.uint8 else values for values in sensors]
        rows.append(np.hstack([part.reshape(len(masks), -1) for part in parts] + [masks]))
    actions = spec.action_spec
    branches = ",".join(map(str, actions.discrete_branches)) or "-"
    shapes = "/".join(",".join(map(str, sensor.shape)) for sensor in spec.observation_specs)
    arguments = [path, "Default", actions.continuous_size, branches, shapes, exports.AGENTS]
    command = ["mono", rig("Infer.exe", f"infer-{package}"), *map(str, arguments)]
    data = np.vstack(rows).astype(np.float32).tobytes()
    done = subprocess.run(command, input=data, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = done.stdout.decode().splitlines()
    assert [line for line in lines if line and not NO_WARNING.match(line)] == []
    return np.array([line.split()[1:] for line in lines if line.startswith("Act:")], float)


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("name", exports.CASES)
def test_unity_gives_the_python_policys_actions(unity, tmp_path, name, package):
    path = tmp_path / "a.onnx"
    spec, decisions, expected = exports.play(exports.CASES[name], path, package)
    np.testing.assert_allclose(unity(path, package, spec, decisions), expected, atol=1e-3)


@pytest.mark.parametrize(("made_for", "run_on"), [("4.0.0", "2.0.1"), ("2.0.1", "4.0.0")])
def test_a_buffer_made_for_the_other_engine_would_act_wrongly(unity, tmp_path, made_for, run_on):
    path = tmp_path / "a.onnx"
    spec, decisions, expected = exports.play(exports.CASES["PPO, buffer"], path, made_for)
    assert np.abs(unity(path, run_on, spec, decisions) - expected).max() > 0.1


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize(
    "name", ["MaskablePPO", "PPO, hybrid", "trainer, all sensors", "trainer, SAC"]
)
def test_a_stochastic_export_obeys_masks(unity, tmp_path, name, package):
    path = tmp_path / "a.onnx"
    spec, _ = exports.CASES[name](path, package, stochastic=True)
    decisions = list(exports.decisions(spec))
    chosen = unity(path, package, spec, decisions)[:, -2:].astype(int) + np.array([0, 3])
    masks = np.vstack([masks for _, masks in decisions])
    assert np.take_along_axis(masks, chosen, 1).all()


SORTER = """
using System;
class Sorter {
    static void Main(string[] names) {
        Array.Sort(names, (a, b) => string.Compare(a, b, StringComparison.InvariantCulture));
        Console.Write(string.Join("\\n", names));
    }
}
"""


@pytest.mark.usefixtures("unity")
def test_sensors_are_sorted_as_mono_sorts_them(tmp_path):
    (tmp_path / "Sorter.cs").write_text(SORTER)
    subprocess.run(["mcs", "Sorter.cs"], cwd=tmp_path, check=True)
    rng = np.random.default_rng(0)
    signs = list("aAbBzZ019 _-.:()+éÉä")
    names = sorted({"R" + "".join(rng.choice(signs, rng.integers(6))) for _ in range(1000)})
    command = ["mono", tmp_path / "Sorter.exe", *names]
    theirs = subprocess.check_output(command, env=os.environ | {"LC_ALL": "C.UTF-8"})
    keys = list(map(sort_key, theirs.decode().split("\n")))
    assert keys == sorted(keys) and len(set(map(tuple, keys))) > 400


def test_rllibs_default_modules_act_alike_in_unity(unity, tmp_path):
    script = HELPERS / "ray_export.py"
    subprocess.run([sys.executable, script, tmp_path], check=True, capture_output=True)
    spec = mla_gym.survey("BalanceBall").behaviors["BalanceBall?team=0"].spec
    decisions = list(exports.decisions(spec))
    for path in [tmp_path / f"{name}.onnx" for name in ("plain", "memory", "sac")]:
        agents = [mla_gym.OnnxPolicy(path) for _ in range(exports.AGENTS)]
        expected = [a(row) for (rows,), _ in decisions for a, row in zip(agents, rows, strict=True)]
        for package in PACKAGES:
            np.testing.assert_allclose(unity(path, package, spec, decisions), expected, atol=1e-3)


class NormedResidual(torch.nn.Module):
    def __init__(self, sensors, hidden_units):
        super().__init__()
        self.first = torch.nn.Linear(sensors[0].shape[0], hidden_units)
        self.block = torch.nn.Sequential(
            torch.nn.LayerNorm(hidden_units),
            torch.nn.Linear(hidden_units, hidden_units),
            torch.nn.GELU(),
        )

    def forward(self, observations):
        features = self.first(observations[0])
        return features + self.block(features)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_users_encoder_acts_alike_in_unity(unity, tmp_path, package):
    training.register_encoder("normed", NormedResidual)
    overrides = {"network_settings.encoder": "normed"}
    options = {"steps": 2048, "seed": 0, "eval_episodes": 0, "out": tmp_path / "run"}
    training.train("BalanceBall", overrides=overrides, **options)
    (path,) = training.export_run(tmp_path / "run", package=package, samples=False)
    spec = mla_gym.survey("BalanceBall").behaviors["BalanceBall?team=0"].spec
    decisions = list(exports.decisions(spec))
    policy = mla_gym.OnnxPolicy(path)
    expected = [policy(row) for (rows,), _ in decisions for row in rows]
    assert np.std(expected) > 0.01
    np.testing.assert_allclose(unity(path, package, spec, decisions), expected, atol=1e-3)
