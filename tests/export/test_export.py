"""Exports against their Python policies, and what is refused. `make inference` asks Unity too."""

import doctest
import json

import numpy as np
import onnx
import pytest

import mla_gym
from mla_gym import ActionSpec, BehaviorSpec, ExportError, MLAGymWarning, ObservationSpec

sb3 = pytest.importorskip("mla_gym.sb3", exc_type=ImportError)
import exports  # noqa: E402
import torch  # noqa: E402
from stable_baselines3 import PPO  # noqa: E402
from stable_baselines3.common.policies import ActorCriticPolicy  # noqa: E402

from mla_gym.export import from_torch  # noqa: E402

SPEC = BehaviorSpec([exports.VECTOR], ActionSpec(6))
WITH_BUFFERS = ["attention", "PPO, buffer", "PPO, sensors="]


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.onnx"


@pytest.mark.parametrize(
    ("name", "package"),
    [*[(name, "4.0.0") for name in exports.CASES], *[(name, "2.0.1") for name in WITH_BUFFERS]],
)
def test_onnx_policy_gives_the_python_policys_actions(path, name, package):
    spec, decisions, expected = exports.play(exports.CASES[name], path, package)
    agents = [mla_gym.OnnxPolicy(path, spec) for _ in range(exports.AGENTS)]
    found = []
    for sensors, masks in decisions:
        for row, agent in enumerate(agents):
            action = agent([values[row] for values in sensors], masks[row])
            found.append(np.hstack(list(action.values()) if isinstance(action, dict) else [action]))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert len(np.unique(expected, axis=0)) > 1


def test_a_cnn_has_no_transposes(path):
    exports.CASES["PPO, CNN"](path, "2.0.1")
    assert "Transpose" not in [node.op_type for node in onnx.load(path).graph.node]


def test_the_example_in_the_docstring_runs():
    names = vars(mla_gym) | {"from_torch": from_torch}
    (example,) = doctest.DocTestFinder().find(from_torch, globs=names)
    assert doctest.DocTestRunner().run(example) == (0, 3)


def test_a_module_may_return_indices_and_masks_still_hold(path):
    spec = BehaviorSpec([exports.VECTOR], ActionSpec(0, (6,)))
    policy = mla_gym.OnnxPolicy(from_torch(Calling(lambda x: x.argmax(1)), spec, path))
    assert policy(np.eye(6)[4]) == 4
    assert policy(np.eye(6)[4], np.array([1, 0, 0, 1, 0, 0])) == 3


def test_a_module_gets_only_the_sensors_that_its_env_shows(path, closing):
    env = closing(mla_gym.UnityVectorEnv("GridWorld", sensors=["Goal"]))
    from_torch(Calling(lambda goal: goal @ torch.eye(2, 4).flip(1)), env.behavior_spec, path)
    whole = env.behavior_specs[env.behavior]
    image = np.zeros(whole.observation_specs[0].shape, np.uint8)
    assert [mla_gym.OnnxPolicy(path, whole)([image, goal]) for goal in np.eye(2)] == [3, 2]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x[:, :2], r"must return continuous actions of the shape \(2, 6\)"),
        (lambda x: x @ torch.ones(7), r"failed on observations of the shape \(2, 6\)"),
        (lambda x: x.cumsum(1).sort(1)[0].asinh().lgamma(), "cumsum"),
        (lambda x: x @ torch.eye(x.shape[1]), "EyeLike"),
        (lambda x: x if x.min() > 0 else -x, "must not branch"),
        (lambda x: x + torch.randn_like(x), "draw random numbers"),
        (lambda x: x.reshape(len(x), 6), "reshape with -1"),
        (lambda x: x.double(), "float32"),
        (lambda x: x * torch.nan, "NaN"),
    ],
)
def test_what_unity_would_not_do_alike_is_refused_and_the_old_file_stays(path, function, words):
    path.write_text("old")
    with pytest.raises(ExportError, match=words):
        from_torch(Calling(function), SPEC, path)
    assert path.read_text() == "old"


def test_an_operator_that_only_barracuda_lacks(path):
    module = Calling(lambda x: x / x.norm(dim=1, keepdim=True))
    from_torch(module, SPEC, path, package="4.0.0")
    with pytest.warns(MLAGymWarning, match=r"3\.0 or later, for the operator ReduceL2"):
        from_torch(module, SPEC, path)
    with pytest.raises(ExportError, match=r"ReduceL2, which ML-Agents 2\.0\.1 cannot"):
        from_torch(module, SPEC, path, package="2.0.1")


def test_exporting_leaves_the_module_and_the_generator_as_they_were(path):
    module = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Dropout())
    before = torch.get_rng_state()
    from_torch(module, SPEC, path, stochastic=True)
    assert module[1].training and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("stochastic", [False, True])
def test_inspect_says_whether_a_model_samples(cli, path, stochastic):
    spec = BehaviorSpec([exports.VECTOR], ActionSpec(0, (6,)))
    from_torch(torch.nn.Linear(6, 6), spec, path, stochastic=stochastic)
    assert json.loads(cli("inspect", path, "--json"))["samples"] is stochastic


def test_a_buffer_needs_to_know_its_package(path):
    spec = BehaviorSpec([exports.BUFFER], ActionSpec(20))
    with pytest.warns(MLAGymWarning, match='package="2.0.1"'):
        from_torch(torch.nn.Flatten(), spec, path)
    with pytest.warns(MLAGymWarning, match=r"needs ML-Agents 2\.0 or later"):
        from_torch(torch.nn.Flatten(), spec, path, package="1.9.1")
    with pytest.raises(mla_gym.OptionError, match="package="):
        from_torch(torch.nn.Flatten(), spec, path, package="latest")


@pytest.mark.parametrize("version", ["2.0.1", "4.0.0"])
def test_the_package_is_the_one_that_the_scene_reported(rig, closing, path, version):
    env = closing(sb3.make_vec_env(rig("Sorter", version)))
    model = onnx.load(sb3.export_onnx(exports.untrained(PPO, env), path))
    assert [entry.value for entry in model.metadata_props] == [version]


def test_a_policy_whose_predict_does_more_is_refused(path, closing):
    class Contrary(ActorCriticPolicy):
        def _predict(self, observation, deterministic=False):
            return 0.5 - super()._predict(observation, deterministic)

    with pytest.raises(ExportError, match="predict"):
        sb3.export_onnx(PPO(Contrary, closing(sb3.make_vec_env("BalanceBall"))), path)


@pytest.mark.filterwarnings("ignore:.*expects stacked frames")
def test_a_partial_stack_gives_the_inputs_in_unitys_new_order(path, closing):
    names = ["Eye", "Ray_Down", "Ray2"]  # as Unity sorts them
    sensors = [ObservationSpec.vector(size, name=n) for size, n in enumerate(names, 3)]
    inner = mla_gym.UnityVectorEnv(exports.scene_of(sensors, ActionSpec(1)))
    env = closing(sb3.UnityVecEnv(exports.wrappers.VectorFrameStack(inner, 2, ["Eye"])))
    model = onnx.load(sb3.export_onnx(exports.untrained(PPO, env), path))
    assert [each.type.tensor_type.shape.dim[1].dim_value for each in model.graph.input] == [4, 5, 6]
