import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import models
import numpy as np
import probes
import pytest
from PIL import Image
from test_demos import BRAIN, PAIRS, unity_file

import mla_gym
from mla_gym import wrappers
from mla_gym.cli import main
from mla_gym.cli.arguments import split_policy
from mla_gym.inspection.fit import recording_differences

pytestmark = pytest.mark.filterwarnings("default::mla_gym.MLAGymWarning")
PROBES = Path(probes.__file__)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns stdout, or all output if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == code, err
        return out + err if code else out

    return run


@pytest.fixture
def train(cli):
    pytest.importorskip("stable_baselines3")
    return lambda *words, **how: cli("train", "--steps", 64, "--eval-episodes", 2, *words, **how)


def test_from_a_scene_to_a_played_model(cli, train):
    assert "mla-gym train BalanceBall" in cli("inspect", "BalanceBall")
    assert "Mean return: " in train("BalanceBall")
    folder = Path("runs/BalanceBall")
    events = [
        json.loads(line)["event"] for line in (folder / "analytics.jsonl").read_text().splitlines()
    ]
    assert events == ["BehaviorConnected", "TrainingEnvironmentStarted", "TrainingBehaviorStarted"]
    assert Image.open(folder / "learning_curve.png").width > 500
    assert "Fits BalanceBall" in cli(
        "inspect", folder / "BalanceBall.onnx", "--scene", "BalanceBall"
    )
    assert "expected (8,), found (6,)" in cli("inspect", folder, "--scene", "Corridor", code=1)
    played = json.loads(
        cli(
            "run",
            "BalanceBall",
            "--policy",
            folder,
            "--num-areas",
            2,
            "--episodes",
            3,
            "--video",
            "a.gif",
            "--json",
        )
    )
    assert len(played["behaviors"]["BalanceBall?team=0"]["returns"]) == 3
    assert Image.open("a.gif").n_frames > 5

    first = (folder / "model.zip").read_bytes()
    train("BalanceBall")
    assert (folder / "model.zip").read_bytes() == first and Path(
        "runs/BalanceBall-2/model.zip"
    ).exists()
    assert "higher --steps" in train("--resume", folder, code=1)
    assert "keeps its stack" in train("--resume", folder, "--stack", 2, code=1)
    train("--resume", folder, "--steps", 3000)
    assert sorted(path.stem for path in folder.glob("checkpoints/*.zip")) == ["2016", "4032"]


@pytest.mark.parametrize(
    ("words", "algorithm"),
    [
        (["GridWorld"], "maskable-ppo"),
        (["Corridor", "--stack", 3], "ppo"),
        (["Corridor", "--algorithm", "dqn", "--steps", 1100], "dqn"),
        (["Corridor", "--algorithm", "sac", "--steps", 1100], "sac"),
        ([f"{PROBES}:Cameras"], "ppo"),
        (["Arena", "--self-play"], "ppo"),
        (["TicTacToe", "--num-areas", 16, "--opponent", "TicTacToe?team=1=random"], "maskable-ppo"),
    ],
)
def test_train_suits_the_spaces_and_its_export_runs(cli, train, words, algorithm):
    train(*words, "--out", "run")
    assert json.loads(Path("run/run.json").read_text())["settings"]["algorithm"] == algorithm
    assert Path("run/elo.png").exists() == ("--self-play" in words)
    assert "±" in cli("run", words[0], "--policy", "run", "--episodes", 2)


def test_a_stack_that_unity_cannot_make_is_refused_before_training(train):
    assert "stacked already" in train(f"{PROBES}:Cameras", "--stack", 2, code=1)
    assert not list(Path("runs").iterdir())


def test_a_timed_dqn_run_stops_exploring(cli, train):
    cli("train", "Corridor", "--algorithm", "dqn", "--minutes", 0.03, "--eval-episodes", 0)
    from stable_baselines3 import DQN

    # However far it got, it is on the line from 1 to 0.05 over the first 30,000 steps.
    model = DQN.load("runs/Corridor/model.zip")
    expected = max(0.05, 1 - 0.95 * model.num_timesteps / 30_000)
    assert model.num_timesteps > 300
    assert model.exploration_rate == pytest.approx(expected, abs=0.002)


def test_training_learns_what_chance_cannot(cli, train):
    """Without a memory of the sign, half of Corridor's turns are wrong and earn -1."""
    train("Corridor", "--stack", 3, "--steps", 12_000, "--seed", 0, "--out", "run")
    words = ["--policy", "run", "--episodes", 64, "--seed", 0, "--json"]
    (played,) = json.loads(cli("run", "Corridor", *words))["behaviors"].values()
    assert played["mean_return"] > 0.9


def test_the_three_commands_on_unity(rig, cli, train):
    report = json.loads(cli("inspect", rig("Teams"), "--json"))["behaviors"]
    assert {name: (each["agents"], each["aligned"]) for name, each in report.items()} == {
        "Goalie?team=1": (2, True),
        "Referee?team=0": (1, True),
        "Striker?team=0": (3, False),
    }
    assert report["Striker?team=0"]["train"].endswith("--unaligned pad")
    assert "--behavior" in train(rig("Teams"), code=1)
    train(rig("Teams"), "--behavior", "Striker", "--unaligned", "pad", "--out", "run")
    played = json.loads(cli("run", rig("Teams"), "--policy", "run/Striker.onnx", "--json"))
    assert list(played["behaviors"]) == ["Striker?team=0"]


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")
def test_ctrl_c_saves_a_checkpoint_to_resume(train, served, interruptible):
    command = [
        sys.executable,
        "-m",
        "mla_gym",
        "train",
        served("Corridor"),
        "--out",
        "run",
        "--steps",
        "9999999",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not Path("run/episodes.csv").exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    (checkpoint,) = Path("run/checkpoints").glob("*.zip")
    assert "Mean return" in train("--resume", "run", "--steps", int(checkpoint.stem) + 1)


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
        "inspect", faulty("none"), "--no-graphics"
    )


def test_names_from_files_stay_text(cli):
    brain = type(BRAIN)(name="[red]../x\x1b[2J:smile:", action_spec=BRAIN.action_spec)
    assert r"[red]../x\x1b[2J:smile:" in cli("inspect", unity_file(Path("a.demo"), brain, PAIRS))
    assert mla_gym.files.safe_name(brain.name) == "red_x_2J_smile"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inspect", "nowhere/Game"], "No Unity build"),
        (["inspect", "missing.demo"], "Cannot read the recording"),
        (["run", "Arena", "--policy", "Arenna=random"], "the scene has"),
        (["run", "Corridor", "--parameter", "g=1,5"], "NAME=NUMBER"),
        (["run", "Corridor", "--video", "a.mp4"], ".gif"),
        (["serve", "Balance"], "Did you mean 'BalanceBall'"),
        (["train"], "Give a SCENE"),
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

    assert recording_differences(spec("a", "b"), spec("a", "c")) == []
    assert len(recording_differences(spec("a", "b"), spec("b", "a"))) == 2
    assert "found none" in recording_differences(spec("a", "b"), spec("a"))[0]
    assert "recorded none" in recording_differences(spec("a"), spec("a", "b"))[0]
