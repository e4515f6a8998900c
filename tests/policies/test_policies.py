import copy
import dataclasses
import json
import pickle

import models
import numpy as np
import onnxruntime
import probes
import pytest

import mla_gym
from mla_gym import ActionSpec, BehaviorSpec, ModelError, ObservationSpec, OnnxPolicy, analytics
from mla_gym.policies.onnx.runner import Runner

ZEROS = np.zeros(8, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_sampling_is_seeded_and_can_be_turned_off(path):
    def draws(**settings):
        policy = OnnxPolicy(path, **settings)
        return np.array([policy(ZEROS) for _ in range(500)])

    models.noisy(path)
    assert (draws(deterministic=True) == 1).all()
    assert (draws(seed=1) == draws(seed=1)).all() and (draws(seed=1) != draws(seed=2)).all()
    assert (draws() != draws()).any()
    assert [draws(seed=1).mean(), draws(seed=1).std()] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("version", [2, 3])
def test_discrete_sampling_follows_the_odds_and_never_takes_a_masked_action(path, version):
    spec = BehaviorSpec([ObservationSpec.vector(4)], ActionSpec(0, (4,)))
    policy, odds = (
        OnnxPolicy(models.choosing(path, version, [[4]]), spec, seed=0),
        [0.1, 0.2, 0.6, 0.1],
    )
    counts = np.bincount([policy(np.log(odds)) for _ in range(2000)])
    assert counts / 2000 == pytest.approx(odds, abs=0.035)
    assert {policy(np.log(odds), mask=np.array([0, 1, 0, 1])) for _ in range(200)} == {1, 3}
    assert OnnxPolicy(path, spec, deterministic=True)(np.log(odds)) == 2


def test_an_ambiguous_model_asks_for_a_spec(path):
    models.choosing(path, 2, [4])
    with pytest.raises(ModelError, match="spec="):
        OnnxPolicy(path)(ZEROS[:4])
    sensors = [ObservationSpec.vector(1, name="b"), ObservationSpec.vector(3, name="a")]
    policy = OnnxPolicy(path, BehaviorSpec(sensors, ActionSpec(0, (2, 2))), deterministic=True)
    observation = {"a": np.array([0, 0, 5]), "b": np.array([5])}
    assert (
        policy(observation).tolist()
        == policy((observation["b"], observation["a"])).tolist()
        == [0, 1]
    )
    with pytest.raises(ModelError, match="Dict observation is ambiguous"):
        OnnxPolicy(models.choosing(path, 2, [[2, 2]]))(observation)


@pytest.mark.parametrize(
    ("tensorflow", "order"), [(True, [0, 1, 2, 3, 4, 5]), (False, [0, 3, 1, 4, 2, 5])]
)
def test_images_go_in_scaled_and_in_the_models_layout(path, tensorflow, order):
    policy, image = (
        OnnxPolicy(models.looking(path, tensorflow)),
        np.arange(6, dtype=np.uint8).reshape(1, 2, 3),
    )
    assert 255 * policy(image) == pytest.approx(order)
    assert 255 * policy(image / 255) == pytest.approx(order)


def test_memory_is_kept_until_reset_and_copies_start_afresh(path):
    policy = OnnxPolicy(models.counting(path))
    assert [policy(ZEROS)[0] for _ in range(3)] == [1, 2, 3]
    assert copy.deepcopy(policy)(ZEROS)[0] == pickle.loads(pickle.dumps(policy))(ZEROS)[0] == 1
    policy.reset()
    assert policy(ZEROS)[0] == 1


class Watched(probes.Echo):
    """Notes what its agents are told to do."""

    def on_action(self, agents, rows, actions):
        told = zip(self.state[rows], self.observed[rows], actions.continuous, strict=True)
        self.told += [(s[probes.DECISIONS], a[0]) for s, fresh, a in told if fresh and s[0]]
        super().on_action(agents, rows, actions)


def told_by(fallback, seed=None, steps=40):
    Watched.told = []
    with mla_gym.UnityEnv(Watched, fallback=fallback) as env:
        env.reset(seed=seed)
        Watched.told.clear()
        for _ in range(steps):
            if any(env.step([0, 0])[2:4]):
                env.reset()
    return Watched.told


def test_each_agent_has_its_own_memory_which_ends_with_its_episode(path):
    told = told_by(models.counting(path))
    assert len(told) > 100 and all(action == decisions + 1 for decisions, action in told)


def test_a_seeded_reset_seeds_the_policies(path):
    policy = OnnxPolicy(models.noisy(path))
    assert told_by(policy, seed=1) == told_by(policy, seed=1) != told_by(policy, seed=2)


def test_the_envs_seed_seeds_policies_and_one_set_again_does_not_repeat_itself(path):
    def rounds():
        with mla_gym.UnityEnv(Watched, seed=3) as env:
            for _ in range(2):
                env.set_fallback(models.noisy(path))
                env.reset()
                Watched.told.clear()
                env.step([0, 0])
                yield list(Watched.told)

    Watched.told = []
    first, second = rounds()
    assert first != second and [first, second] == list(rounds())


def test_slips_in_a_direct_call_are_named(path):
    with pytest.raises(mla_gym.UsageError, match="path"):
        OnnxPolicy(None)
    with pytest.raises(mla_gym.UsageError, match=r"reset\(\) returns"):
        OnnxPolicy(models.noisy(path))((ZEROS, {}))


@pytest.mark.filterwarnings("ignore:The env has")
def test_one_batch_serves_all_instances(path, closing, monkeypatch):
    env = closing(
        mla_gym.UnityVectorEnv(probes.Echo, 3, agents_per_instance=1, fallback=models.noisy(path))
    )
    env.reset()
    batches, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda self, feeds, n: batches.append(n) or run(self, feeds, n)
    )
    env.step(np.zeros((3, 2)))
    assert batches == [9]
    assert OnnxPolicy(path)._runner is OnnxPolicy(path, deterministic=True, device="burst")._runner


def test_a_mismatch_lists_every_difference_before_the_first_step(path):
    with pytest.raises(ModelError) as caught:
        mla_gym.UnityEnv("GridWorld", fallback=models.noisy(path))
    for words in (
        "'CameraSensor' (obs_0): expected (8,), found (40, 40, 3)",
        "'Goal'",
        "expected 2 continuous; found branches [4]",
    ):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"fileFormatVersion: 2\nguid: 0\n", r"\.meta"),
        ((16).to_bytes(8, "little") + b"\1\0\0\0", "Barracuda"),
        (b"PK\x03\x04", "export_onnx"),
        (b"", "empty"),
        (b"hello", "not an ONNX model"),
        (None, "Cannot read"),
    ],
)
def test_other_files_are_named_for_what_they_are(path, content, words):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=words):
        OnnxPolicy(path)


def test_a_foreign_model_is_named(path):
    models.save(path, {"pixels": [3]}, [models.node("Relu", ["pixels"], ["logits"])], ["logits"])
    with pytest.raises(ModelError, match=r"not an ML-Agents one.*'pixels'"):
        OnnxPolicy(path)


def test_a_missing_gpu_is_an_error(path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(mla_gym.DeviceError, match="onnxruntime-gpu"):
        OnnxPolicy(models.noisy(path), device=mla_gym.InferenceDevice.GPU)


def test_analytics_go_once_to_subscribers_only(path, closing):
    records = []
    with analytics.subscribe(records.append):
        closing(mla_gym.UnityVectorEnv(probes.Echo, 8, fallback=models.noisy(path))).reset(seed=0)
    closing(mla_gym.UnityEnv("Corridor"))
    connected, model_set = [json.loads(record.to_json()) for record in records]
    assert (connected["event"], model_set["event"]) == ("BehaviorConnected", "InferenceModelSet")
    assert (model_set["weight_bytes"], model_set["action_spec"]["continuous_size"]) == (72, 2)
    assert connected["behavior_hash"] == analytics.hash_name("Echo")
    assert (
        analytics.hash_name("3DBall?team=1")
        == "7fb08c31c9c1eb51cb6e40d0b764d4a18e77d367627c0a6072d9d128fd5e3b6b"
    )


class Remembering(mla_gym.Policy):
    """Answers with the number of each agent's decisions in its episode, and can be told to fail."""

    def __init__(self):
        self.memory = {}
        self.batches = []
        self.fails = False

    def act(self, decisions):
        if self.fails:
            raise ZeroDivisionError
        self.batches.append(decisions.agent_ids.tolist())
        for agent, starts in zip(self.batches[-1], decisions.episode_starts, strict=True):
            self.memory[agent] = 1 if starts else self.memory[agent] + 1
        counts = [self.memory[agent] for agent in self.batches[-1]]
        return np.outer(counts, np.ones(decisions.spec.action_spec.continuous_size))


def test_a_users_recurrent_policy_is_told_ids_and_episode_starts():
    told = told_by(Remembering())
    assert len(told) > 100 and all(action == decisions + 1 for decisions, action in told)


@pytest.mark.filterwarnings("ignore:The env has")
def test_a_policy_that_joins_in_mid_episode_meets_distinct_new_agents(closing):
    env = closing(mla_gym.UnityVectorEnv(probes.Echo, 2, agents_per_instance=1))
    env.reset()
    env.step(np.zeros((2, 2)))
    env.set_fallback(policy := Remembering())
    env.step(np.zeros((2, 2)))
    assert [len(set(ids)) for ids in policy.batches] == [6]
    assert set(policy.memory.values()) == {1}


def test_a_retried_step_asks_no_policy_twice(closing):
    steady, failing = Remembering(), Remembering()
    with pytest.warns(mla_gym.MLAGymWarning, match="matches no behavior"):
        env = closing(mla_gym.UnityEnv(probes.Late, policies={"Boss": failing, "No": print}))
    env.set_fallback(steady)
    env.reset(options={"parameters": {"start": 0}})
    while not failing.batches:
        if env.step([0, 0])[2]:
            env.reset()
    failing.fails = True
    before = len(steady.batches)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            env.step([0, 0])
    assert len(steady.batches) == before + 1
    failing.fails = False
    env.step([0, 0])


def test_a_policy_that_is_set_again_keeps_its_memory_unless_its_file_changed(path, closing):
    def next_actions():
        Watched.told.clear()
        env.step([0, 0])
        return {action for _, action in Watched.told}

    Watched.told = []
    env = closing(mla_gym.UnityEnv(Watched, fallback=models.counting(path)))
    env.reset()
    assert next_actions() == {1}
    path.unlink()
    env.set_policies({})
    env.set_fallback(str(path))
    assert next_actions() == {2}
    env.set_fallback(models.noisy(path))
    assert not next_actions() & {1, 3}


def test_an_error_names_its_own_file_and_not_one_with_the_same_bytes(path):
    first = OnnxPolicy(models.noisy(path))
    second = OnnxPolicy(models.noisy(path.with_name("second.onnx")))
    with pytest.raises(ModelError, match=r"second\.onnx"):
        second(ZEROS[:3])
    assert first._runner is second._runner


def test_the_random_policy_is_uniform_over_what_is_allowed_and_follows_the_seed():
    def first_moves(seed):
        opponent = {"TicTacToe?team=1": mla_gym.RandomPolicy()}
        with mla_gym.UnityVectorEnv("TicTacToe", num_areas=800, policies=opponent) as env:
            env.reset(seed=seed)
            return env.step(np.full(800, 4))[0][:, 9:].argmax(axis=1)

    counts = np.bincount(first_moves(0))
    assert counts[4] == 0 and np.delete(counts, 4).min() > 70
    assert (first_moves(0) == first_moves(0)).all() and (first_moves(0) != first_moves(1)).any()


def test_an_equal_policy_that_is_another_object_takes_over(closing):
    @dataclasses.dataclass
    class Snapshot:
        weights: np.ndarray
        square: int = dataclasses.field(compare=False)

        def __call__(self, observation):
            return self.square

    env = closing(mla_gym.UnityEnv("TicTacToe", fallback=Snapshot(np.zeros(2), 8)))
    env.set_fallback(Snapshot(np.zeros(2), 3))
    env.reset()
    assert env.step(4)[0].nonzero()[0].tolist() == [4, 9 + 3]


def test_a_subclass_of_the_random_policy_is_the_one_that_plays():
    class Still(mla_gym.RandomPolicy):
        def act(self, decisions):
            return np.full((len(decisions), 2), 0.5)

    assert {action for _, action in told_by(Still())} == {0.5}


def test_a_device_has_the_meaning_of_its_package():
    devices = mla_gym.InferenceDevice
    meanings = [devices.from_unity(3, package) for package in ("2.0.1", "3.0.0-exp.1", "4.0.0")]
    assert meanings == [devices.CPU, devices.PIXEL_SHADER, devices.PIXEL_SHADER]
    assert devices.from_unity(0, "1.9.1") is devices.CPU
    assert devices.parse("ComputeShader") is devices.from_unity(1, "4.0.0") is devices.GPU
    with pytest.raises(mla_gym.DeviceError):
        devices.parse("pixel_shader").provider(["CPUExecutionProvider"])
    with pytest.raises(mla_gym.OptionError, match="no inference device 3"):
        devices.from_unity(3, "1.9.1")
