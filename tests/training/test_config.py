"""Trainer files: what they mean, and what a mistake in one is answered with."""

import json
import os
from pathlib import Path

import pytest

from mla_gym import MLAGymWarning, UsageError
from mla_gym.training import Config, load_config
from mla_gym.training.config.loading import usage_of
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.scene_options import scene_options
from mla_gym.training.request import Request

CORPUS = Path(os.environ.get("MLA_GYM_CORPUS", "none"), "configs")
MANIFEST = json.loads((CORPUS / "manifest.json").read_bytes()) if CORPUS.exists() else {}
ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(
    f"a{level}: &a{level} [{f'*a{level - 1},' * 9}]\n" for level in range(1, 30)
)


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "a.yaml")

    return write_and_load


def settings(config, **flags):
    return RunSettings(config=Config(**config).model_dump(exclude_unset=True), **flags)


@pytest.mark.filterwarnings("ignore::mla_gym.MLAGymWarning")
@pytest.mark.parametrize("name", MANIFEST)
def test_a_real_file_is_valid_unless_it_is_faulty(name):
    if name.startswith("faulty/"):
        with pytest.raises(UsageError, match=r"linear_decay|env_settings\.seed"):
            load_config(CORPUS / name)
    else:
        config = load_config(CORPUS / name)
        assert Config(**json.loads(config.model_dump_json(exclude_unset=True))) == config


FLAT = """
default:
    trainer: ppo
    batch_size: 64
    beta: 0.2
    max_steps: 5.0e4
    use_recurrent: false
    memory_size: 32
    sequence_length: 8
    reward_signals: {extrinsic: {gamma: 0.9}}
Remembering: {use_recurrent: true, hidden_units: 16, pretraining: {demo_path: a.demo}}
Imitating: {beta: 0.1, reward_signals: {gail: {demo_path: a.demo}}}
Soft: {trainer: sac, train_interval: 6, num_update: 2, beta: 0.1}
"""


def test_a_flat_file_means_what_it_did_before_release_3(load):
    assert load(FLAT).default_settings.hyperparameters.beta == 0.2
    behaviors = load(FLAT).behaviors
    remembering, imitating, soft = behaviors.values()
    network = remembering.network_settings
    assert (network.hidden_units, network.memory.memory_size) == (16, 32)
    assert remembering.behavioral_cloning.demo_path == "a.demo"
    assert remembering.reward_signals.extrinsic.gamma == 0.9
    assert imitating.network_settings.memory is None and imitating.hyperparameters.beta == 0.1
    assert [each.strength for each in imitating.reward_signals.in_use.values()] == [0, 1]
    assert (soft.trainer_type, soft.hyperparameters.steps_per_update) == ("sac", 3)
    assert {(each.max_steps, each.hyperparameters.batch_size) for each in behaviors.values()} == {
        (50_000, 64)
    }


def test_the_oldest_files_have_their_signals_among_the_other_keys(load):
    text = "default: {trainer: ppo, gamma: 0.9, use_curiosity: true, curiosity_enc_size: 16}"
    signals = load(text).default_settings.reward_signals
    assert (signals.extrinsic.gamma, signals.curiosity.network.hidden_units) == (0.9, 16)


def test_a_python_tag_gives_its_plain_content(load):
    text = """
behaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict
  args:
  - !!python/name:mlagents.trainers.settings.TrainerSettings ''
  dictitems:
    A:
      trainer_type: !!python/object/apply:mlagents.trainers.settings.TrainerType [sac]
      network_settings: !!python/object:mlagents.trainers.settings.NetworkSettings {num_layers: 5}
env_settings: !!python/object/apply:collections.OrderedDict
- - [env_args, !!python/tuple [-a]]
"""
    config = load(text)
    behavior = config.behaviors["A"]
    assert (behavior.trainer_type, behavior.network_settings.num_layers) == ("sac", 5)
    assert config.env_settings.env_args == ["-a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "behaviors: {memory: {network_settings: {vis_encoder_type: resnet}}}",
            r"behaviors\.memory\.network_settings\.vis_encoder_type is ignored.*'vis_encode_type'",
        ),
        ("default_settings: {self_play: {max_steps: 1}}", "directly under a behavior's name"),
        ("default: {trainer: ppo, hiden_units: 8}\nA: {}", r"default\.hiden_units.*'hidden_units'"),
        (
            "environment_parameters: {g: {sampler_type: uniform, sampler_parameters: {}, seed: 1}}",
            r"environment_parameters\.g\.seed is ignored.*sampler_parameters",
        ),
    ],
    ids=range(4),
)
def test_a_key_that_mlagents_learn_passes_over_draws_one_warning(load, text, words):
    with pytest.warns(MLAGymWarning, match=words) as caught:
        Request("Corridor", load(text), {})
    assert len(caught) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(load, encoding):
    text = "behaviors:\r\n  Bär:\r\n    max_steps: 5e5\r\n    threaded: no\r\n  7:\r\n"
    behaviors = load(text, encoding).behaviors
    assert (behaviors["Bär"].max_steps, behaviors["Bär"].threaded) == (500_000, False)
    assert behaviors["7"].time_horizon == 64


def test_defaults_are_merged_at_every_depth_and_flags_win():
    config = {
        "default_settings": {
            "trainer_type": "sac",
            "hyperparameters": {"tau": 0.1},
            "max_steps": 5,
        },
        "behaviors": {"A": {"hyperparameters": {"batch_size": 7}}},
    }
    given = settings(config).for_behavior("A").hyperparameters
    assert (given.tau, given.batch_size, given.buffer_size) == (0.1, 7, 50_000)
    assert settings(config).for_behavior("Other").max_steps == 5
    assert settings(config, steps=9).for_behavior("A").max_steps == 9


@pytest.mark.parametrize(
    ("defaults", "own", "expected"),
    [
        (None, {}, "linear"),
        (None, {"learning_rate_schedule": "constant"}, "constant"),
        ({}, {"learning_rate_schedule": "constant"}, "linear"),
        ({"learning_rate_schedule": "constant"}, {"learning_rate_schedule": "linear"}, "constant"),
        ({}, {"beta_schedule": "constant", "epsilon_schedule": "constant"}, "constant"),
    ],
)
def test_a_schedule_left_out_is_as_mlagents_learn_has_it(defaults, own, expected):
    config = {"behaviors": {"A": {"hyperparameters": own}}}
    if defaults is not None:
        config["default_settings"] = {"hyperparameters": defaults}
    given = settings(config).for_behavior("A").hyperparameters
    assert given.beta_schedule == given.epsilon_schedule == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("behaviors: {A: {max_step: 1}}", r"behaviors\.A: 'max_step' .* Did you mean 'max_steps'"),
        ("behaviors: {A: {batch_size: 8}}", "It belongs in the hyperparameters"),
        ("behaviors: {A: {hyperparameters: {tau: 1}}}", "hyperparameters of sac"),
        ("behaviors: {A: {max_steps: '500,000'}}", r"A\.max_steps: .* got '500,000'"),
        ("behaviors: {A: {network_settings: {memory: {memory_size: 5}}}}", "multiple of 2"),
        ("behaviors: {A: {self_play: true}}", "should be a section"),
        ("behaviors: {A: {max_steps: }}", r"A\.max_steps: Input should be a valid integer"),
        ("behaviours: {A: {}}", "Did you mean 'behaviors'"),
        ("debug: !!python/object/apply:os.mkdir [a]", "run the Python code 'os.mkdir'"),
        ("A: {max_steps: 5, hyperparameters: {}}", "'A' is no setting here"),
        ("behaviors:\n\tA: {}", "indented with spaces"),
        ("# nothing", "holds no settings"),
        ("#" * 2**19, "limit of 256 KiB"),
        ("environment_parameters: {g: .nan}", r"environment_parameters\.g: Give a number"),
        ("environment_parameters: {g: {curriculum: [&a {name: a, value: 1}, *a]}}", "criteria"),
        (ALIAS_BOMB, "Nest fewer aliases"),
        ("default_settings: &a {self_play: *a}", "not valid YAML"),
        ("default_settings: {network_settings: {hidden_units: 1e6}}", "hidden_units: .* 8192"),
        ("default_settings: {network_settings: {hidden_units: 8192, num_layers: 5}}", "weights"),
    ],
    ids=range(19),
)
def test_a_mistake_gets_its_path_and_its_cause(load, text, words):
    with pytest.raises(UsageError, match=words):
        load(text)


def test_the_last_of_two_values_wins_with_a_warning(load):
    with pytest.warns(MLAGymWarning, match="'max_steps' is set again on line 3"):
        config = load("default_settings:\n  max_steps: 1\n  max_steps: 2")
    assert config.default_settings.max_steps == 2


def test_no_setting_is_ignored_in_silence():
    rnd = {"network_settings": {"memory": {}}}
    behavior = {"threaded": True, "max_steps": 5, "reward_signals": {"rnd": rnd}}
    config = {"behaviors": {"A": behavior}, "debug": False}
    used, ignored = usage_of(Config(**config))
    assert used == {"behaviors.A.max_steps": 5, "debug": False}
    assert [path.rpartition(".")[2] for path in ignored] == ["memory", "threaded"]
    with pytest.warns(MLAGymWarning) as caught:
        Request("Corridor", config, {})
    assert [str(each.message).split()[0] for each in caught] == list(ignored)


@pytest.mark.parametrize(
    ("defaults", "own", "expected"),
    [
        (None, None, ["extrinsic"]),
        (None, {}, ["extrinsic"]),
        (None, {"rnd": None}, ["rnd"]),
        (None, {"rnd": {}, "extrinsic": None}, ["extrinsic", "rnd"]),
        ({"max_steps": 5}, {"rnd": {}}, ["extrinsic", "rnd"]),
        ({"reward_signals": {"curiosity": {}}}, {"rnd": {}}, ["curiosity", "rnd"]),
    ],
)
def test_the_signals_are_those_named_and_those_of_default_settings(defaults, own, expected):
    config = {"default_settings": defaults, "behaviors": {"A": {"reward_signals": own}}}
    assert list(settings(config).for_behavior("A").reward_signals.in_use) == expected


def test_a_behavior_can_turn_off_what_default_settings_turn_on():
    defaults = {"self_play": {}, "behavioral_cloning": {"demo_path": "a"}}
    config = {"default_settings": defaults, "behaviors": {"A": dict.fromkeys(defaults)}}
    own = settings(config).for_behavior("A")
    assert own.self_play is None and own.behavioral_cloning is None


@pytest.mark.parametrize(("more", "units"), [({}, 16), ({"network_settings": {}}, 128)])
def test_encoding_size_counts_only_without_network_settings(more, units):
    signals = {"curiosity": {"encoding_size": 16, **more}}
    own = settings({"default_settings": {"reward_signals": signals}}).for_behavior("A")
    assert own.reward_signals.curiosity.network.hidden_units == units


def test_dqn_refuses_other_signals_also_as_a_flag():
    config = {"default_settings": {"trainer_type": "sac", "reward_signals": {"rnd": {}}}}
    with pytest.raises(UsageError, match="Use ppo or sac"):
        settings(config, algorithm="dqn").for_behavior("A")


def test_the_scene_gets_the_files_settings_unless_a_flag_differs():
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"max_value": 3}}
    config = {
        "env_settings": {"seed": 4, "env_args": ["-x"], "max_lifetime_restarts": 2},
        "engine_settings": {"width": 640, "no_graphics": True},
        "environment_parameters": {"a": 1, "b": sampler},
    }
    options = scene_options(settings(config, options={"seed": 5, "parameters": {"a": 2}}), False)
    names = ("seed", "additional_args", "max_restarts", "no_graphics")
    assert [options[name] for name in names] == [5, ["-x"], 2, True]
    assert options["parameters"]["a"] == 2
    assert options["parameters"]["b"]["sampler_parameters"] == {"min_value": 0, "max_value": 3}
    assert list(options["engine"].values()) == [640, 84, 5, 20, -1, 60]
    in_real_time = scene_options(settings({}, options={"time_scale": 1}), True)["engine"]
    assert in_real_time["time_scale"] == 1 and "capture_frame_rate" not in in_real_time


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "line",
    [
        "  max_steps:\u00a05",
        "  max_steps\u00a0: 5",
        "\u00a0\u00a0max_steps: 5",
        "  self_play: {window:\u00a05}",
    ],
    ids=range(4),
)
def test_a_no_break_space_is_named_with_its_line(line, encoding):
    harmless = "# a comment:\u00a0fine\ndefault_settings:\n  init_path: 'a:\u00a0b'\n"
    Path("a.yaml").write_text(harmless, encoding)
    assert load_config("a.yaml").default_settings.init_path == "a:\u00a0b"
    Path("a.yaml").write_text(harmless + line, encoding)
    with pytest.raises(UsageError, match=r"Line 4 .* no-break space \(U\+00A0\)"):
        load_config("a.yaml")


def test_the_empty_behaviors_of_mlagents_0_25_are_read():
    tag = "mlagents.trainers.settings"
    Path("a.yaml").write_text(
        f"behaviors: !!python/object/apply:{tag}.DefaultTrainerDict\n"
        f"- !!python/name:{tag}.TrainerSettings ''\n"
    )
    assert load_config("a.yaml").behaviors == {}
