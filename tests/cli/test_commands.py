"""`inspect`, `run`, and what all commands share."""

import functools
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import probes
import pytest
from builds import HELPERS
from PIL import Image
from processes import free_port
from samples import BRAIN, PAIRS, unity_file

import mla_gym
from mla_gym import wrappers
from mla_gym.cli.arguments import policies_from, split_policy
from mla_gym.envs.core.env_core import EnvCore
from mla_gym.files.paths import safe_name
from mla_gym.files.shell import command_line, quoted_for_cmd
from mla_gym.inspection import fit
from mla_gym.protocol.parameters import is_parameter, parameter_as_text, parameter_from

pytestmark = pytest.mark.filterwarnings("default::mla_gym.MLAGymWarning")
PROBES = Path(probes.__file__)


def test_run_records_whole_episodes_with_the_actions_taken(cli):
    words = "--policy", models.noisy("a.onnx"), "--episodes", 6, "--record", "a.demo", "--json"
    (played,) = json.loads(cli("run", f"{PROBES}:Echo", *words))["behaviors"].values()
    episodes = mla_gym.read_demo("a.demo").episodes
    assert sorted(e.total_reward for e in episodes) == pytest.approx(sorted(played["returns"]))
    for episode in episodes:
        after = np.vstack([episode.observations[1:], episode.final_observation])
        np.testing.assert_array_equal(after[:, probes.ECHO :], episode.actions)


def test_inspect_saves_frames_and_warns_of_blank_cameras(cli, faulty):
    report = json.loads(cli("inspect", "GridWorld", "--frames", "frames", "--json"))
    assert Image.open(report["frames"][0]).size == (40, 40) and not report["warnings"]
    assert "'Eye' of 'Faulty?team=0' is blank because of --no-graphics" in cli(
        "inspect", faulty("blank"), "--no-graphics"
    )


def test_names_from_files_stay_text(cli):
    brain = type(BRAIN)(name="[red]../x\x1b[2J:smile:", action_spec=BRAIN.action_spec)
    assert r"[red]../x\x1b[2J:smile:" in cli("inspect", unity_file(Path("a.demo"), brain, PAIRS))
    assert safe_name(brain.name) == "red_x_2J_smile"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inspect", "nowhere/Game"], "No Unity build"),
        (["inspect", "missing.demo"], "Cannot read the recording"),
        (["run", "Arena", "--policy", "Arenna=random"], "the scene has"),
        (["run", "Corridor", "--parameter", "g=1,5"], "NAME=NUMBER"),
        (["run", "Corridor", "--video", "a.mp4"], ".gif"),
        (["serve", "Balance"], "Did you mean 'BalanceBall'"),
        (["train", "--resume", "."], "not a run folder"),
    ],
)
def test_mistakes_get_one_message(cli, words, message):
    assert message in cli(*words, code=1)
    assert not list(Path().iterdir())


def test_policy_arguments_may_hold_equals_signs():
    assert split_policy("Soccer?team=1=lr=3/a.onnx") == ("Soccer?team=1", "lr=3/a.onnx")
    assert split_policy(r"C:\models\a.onnx") == (None, r"C:\models\a.onnx")


def test_options_in_messages_become_flags_and_paths_stay_as_they_are(cli):
    path = Path("sweeps/behavior=Striker/no_graphics=True/model.onnx")
    assert str(path) in cli("inspect", path, code=1)
    assert "--num-areas must be" in cli("run", "Corridor", "--num-areas", 0, code=1)
    assert "--engine must be" in cli("run", "Corridor", "--engine", "width=6.5", code=1)


def test_inspect_applies_unitys_rules_to_a_model(cli):
    models.noisy(Path("bare.onnx"))
    assert "Warning: Unity needs the constant memory_size" in cli("inspect", "bare.onnx")
    report = cli("inspect", "bare.onnx", "--scene", "BalanceBall", code=1)
    assert "Does not fit" in report and "memory_size" in report


def test_inspect_says_whether_a_recording_fits(cli):
    with wrappers.RecordDemo(mla_gym.UnityEnv("BalanceBall", num_areas=1), "a.demo") as env:
        env.reset()
        env.step([0, 0])
    assert "Fits BalanceBall" in cli("inspect", "a.demo", "--scene", "BalanceBall")
    report = cli("inspect", "a.demo", "--scene", "Corridor", code=1)
    assert "recorded (8,), found (6,)" in report and "recorded 2 continuous" in report


def test_sensors_that_changed_places_do_not_fit_a_recording():
    def spec(*names):
        sensors = [mla_gym.ObservationSpec.vector(3, name=name) for name in names]
        return mla_gym.BehaviorSpec(sensors, mla_gym.ActionSpec(1))

    recording_differences = functools.partial(fit.differences, verb="recorded")
    assert recording_differences(spec("a", "b"), spec("a", "c")) == []
    assert len(recording_differences(spec("a", "b"), spec("b", "a"))) == 2
    assert "found none" in recording_differences(spec("a", "b"), spec("a"))[0]
    assert "recorded none" in recording_differences(spec("a"), spec("a", "b"))[0]


def test_a_behavior_with_any_name_can_be_given_a_policy(tmp_path):
    model = str(models.noisy(tmp_path / "lr=3.onnx"))
    assert split_policy(f"a=b?c?team=0={model}") == ("a=b?c?team=0", model)
    assert split_policy("a=b=random") == ("a=b", "random")
    assert split_policy(model) == (None, model)


@pytest.mark.parametrize(
    "text", ["3", "-0.5", "uniform:0.0,4.0", "multirangeuniform:1.0,2.0,5.0,6.0"]
)
def test_a_parameter_is_printed_as_it_is_typed(text):
    assert is_parameter(parameter_from(text))
    assert parameter_as_text(parameter_from(text)) == text


def test_run_keeps_its_table_and_its_video_on_ctrl_c(cli, monkeypatch):
    calls = itertools.count()
    step = EnvCore.step

    def interrupted(core, actions):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return step(core, actions)

    monkeypatch.setattr(EnvCore, "step", interrupted)
    printed = cli("run", "Corridor", "--episodes", 9999, "--video", "a.gif", code=130)
    assert "95% interval" in printed and Image.open("a.gif").n_frames > 1


@pytest.mark.parametrize("flag", ["--video", "--record"])
def test_run_checks_its_output_paths_before_it_launches(cli, flag):
    Path("file").touch()
    assert "Cannot write" in cli("run", "NoSuchScene", flag, "file/a.gif", code=1)


def test_inspect_on_unity_recommends_one_command_for_all_behaviors(rig, cli):
    report = json.loads(cli("inspect", rig("Teams"), "--json"))["behaviors"]
    assert {name: (each["agents"], each["aligned"]) for name, each in report.items()} == {
        "Goalie?team=1": (2, True),
        "Referee?team=0": (1, True),
        "Striker?team=0": (3, False),
    }
    assert report["Striker?team=0"]["train"].endswith("Teams --self-play")


def test_a_wildcard_in_a_name_stays_as_it_is(tmp_path):
    models.noisy(tmp_path / "Game1.onnx")
    command = [sys.executable, "-m", "mla_gym", "inspect", "Game[1].onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Game[1].onnx" in done.stderr


def test_a_path_in_any_script_is_printed_whole_under_a_legacy_code_page(tmp_path):
    models.noisy(tmp_path / "игра.onnx")
    command = [sys.executable, "-m", "mla_gym", "inspect", "игра.onnx"]
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "игра.onnx" in subprocess.check_output(command, cwd=tmp_path, env=legacy).decode()


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\Games\Ball.exe", r"C:\Games\Ball.exe"),
        (r"C:\R&D\Game", r'"C:\R&D\Game"'),
        ("C:\\My Game\\", '"C:\\My Game\\\\"'),
        ("g=uniform:1,2", '"g=uniform:1,2"'),
    ],
)
def test_words_are_quoted_for_cmd(word, quoted):
    assert quoted_for_cmd(word) == quoted


@pytest.mark.skipif(os.name != "nt", reason="needs cmd")
def test_cmd_runs_a_printed_command(tmp_path):
    (tmp_path / "R&D (1)").mkdir()
    model = models.noisy(tmp_path / "R&D (1)" / "a.onnx")
    line = command_line("inspect", model).replace("mla-gym", f'"{sys.executable}" -m mla_gym', 1)
    assert str(model) in subprocess.check_output(line, shell=True, text=True)


@pytest.mark.parametrize("command", ["inspect", "run", "export", "serve"])
def test_a_missing_argument_is_named(cli, command):
    assert "Missing argument" in cli(command, code=2)


def test_a_model_must_fit_its_own_behavior_and_not_just_some_other(cli, train):
    Path("game.py").write_text(
        "import numpy as np\n"
        "from games import ActionSpec, Steady, VectorSensor\n"
        "class Before(Steady):\n"
        "    sizes = {'Guard': 2, 'Thief': 2}\n"
        "    def build(self):\n"
        "        for name, size in self.sizes.items():\n"
        "            sensor = VectorSensor(size, lambda rows, n=size: np.ones((len(rows), n)))\n"
        "            self.add_agents(name, 4, [sensor], ActionSpec(1), max_step=2)\n"
        "class After(Before):\n"
        "    sizes = {'Guard': 3, 'Thief': 2}\n"
    )
    train("game.py:Before", "--out", "run")
    cli("export", "run", "--step", "best", "--out", "models")
    guards = [
        "run",
        "run/Guard.onnx",
        "run/behaviors/Guard/checkpoints/64.onnx",
        "models/Guard-64.onnx",
    ]
    for target in guards:
        cli("inspect", target, "--scene", "game.py:Before")
        assert "Does not fit Guard" in cli("inspect", target, "--scene", "game.py:After", code=1)
    cli("inspect", "run/Thief.onnx", "--scene", "game.py:After")
    Path("models/Guard-64.onnx").rename("unknown.onnx")
    cli("inspect", "unknown.onnx", "--scene", "game.py:After")


@pytest.mark.parametrize("command", [[], ["train"], ["inspect"], ["export"]])
def test_the_help_shows_no_value_after_a_switch(cli, command):
    shown = cli(*command, "--help")
    assert "--help" in shown and "bool" not in shown.lower()


def test_run_takes_a_checkpoint_as_compare_does(cli, train):
    scene = f"{HELPERS / 'games.py'}:Duel"
    train(scene, "--checkpoint-every", 32, "--out", "lr=1@home", "--seed", 0)
    own = {name: f"lr=1@home/behaviors/{name}/checkpoints/32.onnx" for name in ("Left", "Right")}
    assert policies_from(["lr=1@home@32"]) == {
        name: str(Path(path).absolute()) for name, path in own.items()
    }
    assert policies_from(["Left=random", "lr=1@home@32"])["Left"] == "random"
    assert list(policies_from(["Right?team=1=lr=1@home@best"])) == ["Right?team=1"]
    assert policies_from(["lr=1@home"]) == {None: "lr=1@home"}
    assert "Right?team=1" in cli("run", scene, "--policy", "lr=1@home@best")
    assert "several models" in cli("run", scene, "--policy", "lr=1@home@all", code=1)
    assert "one of [32, 64]" in cli("run", scene, "--policy", "lr=1@home@5", code=1)


def test_the_command_to_play_keeps_the_port(served, train):
    port = free_port()
    assert f"--base-port {port}" in train(served("Corridor"), "--base-port", port)
