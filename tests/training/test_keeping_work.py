"""A run never loses its work: not to a signal, a damaged file, an open file or a failed start."""

import csv
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import games
import pytest
from builds import HELPERS
from games import quick
from processes import free_port

import mla_gym
from mla_gym import MLAGymWarning, UsageError, training
from mla_gym.training.checkpoints.arrays import read_arrays
from mla_gym.training.interrupts import Terminated
from mla_gym.training.reports import plots
from mla_gym.training.state import RunState
from mla_gym.training.updates import Updates

AIM = f"{HELPERS / 'games.py'}:Aim"
RUN = Path("run")
posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no such signal")


def train(config=None, scene=AIM, **options):
    return training.train(scene, config or quick(steps=640), out=RUN, eval_episodes=0, **options)


def resume(**options):
    return training.train(resume=RUN, eval_episodes=0, **options)


def checkpoints():
    return sorted(int(path.stem) for path in RUN.glob("checkpoints/*.json"))


def assert_the_top_model_is_the_newest():
    newest = RUN / f"checkpoints/{checkpoints()[-1]}.onnx"
    assert (RUN / "Aim.onnx").read_bytes() == newest.read_bytes()


def at(steps, function):
    """Return a `progress` that calls a function at one summary."""
    return lambda now: now.is_summary and now.steps == steps and function()


@pytest.mark.parametrize(
    "way", ["ctrl-c", pytest.param("SIGTERM", marks=posix), pytest.param("SIGHUP", marks=posix)]
)
def test_a_stopped_command_leaves_a_model_and_resumes(served, interruptible, way):
    words = ["train", str(served("Corridor")), "--out", "run", "--steps", "9999999"]
    with interruptible(f"from mla_gym.cli import main; main({words!a})", stderr=-1) as process:
        episodes = RUN / "episodes.csv"
        while process.poll() is None and not (episodes.exists() and episodes.stat().st_size > 99):
            time.sleep(0.1)
        process.press_ctrl_c() if way == "ctrl-c" else process.send_signal(signal.Signals[way])
        assert "--resume" in process.communicate(timeout=60)[1]
    assert process.returncode == {"ctrl-c": 130, "SIGTERM": 143, "SIGHUP": 129}[way]
    mla_gym.OnnxPolicy(RUN / "Corridor.onnx")
    (steps,) = checkpoints()
    assert resume(steps=steps + 1).steps == {"Corridor": steps + 16}


def gradient_steps():
    newest = read_arrays(RUN / f"checkpoints/{checkpoints()[-1]}.safetensors")
    return newest.get("optimizer.actor.head.bias.step", 0)


@pytest.mark.parametrize("scene", [games.Steady, f"{HELPERS / 'games.py'}:Steady"])
@pytest.mark.parametrize("cause", [KeyboardInterrupt(), Terminated(15), KeyError()], ids=repr)
def test_the_steps_before_an_interrupt_or_an_error_are_learned_from(scene, cause):
    def fail():
        raise cause

    # All of these 64 steps lie in open trajectories.
    config = quick(steps=9999, summary_freq=64, hyperparameters={"num_epoch": 3})
    with pytest.raises(type(cause)) as caught:
        train(config, scene, instances=2, progress=at(64, fail))
    assert caught.value.run.steps == {"Steady": 64}
    assert checkpoints() == [64] and gradient_steps() == 3


def test_a_second_ctrl_c_skips_the_last_update(monkeypatch):
    def press():
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Updates, "start", lambda *_, **__: press())
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train(quick(summary_freq=128), progress=at(128, press))
    signal.signal(signal.SIGINT, before)
    assert checkpoints() == [128] and gradient_steps() == 0


def test_a_resumed_run_with_a_seed_meets_new_levels_and_always_the_same_ones():
    class Noting(games.Steady):
        def on_episode_begin(self, agents, rows):
            levels.append(self.rng.random())

    sittings = []
    for out in ("a", "b"):
        for steps in (100, 200):
            levels = []
            options = {"out": out, "if_taken": "continue", "eval_episodes": 0}
            training.train(Noting, steps=steps, seed=1, **options)
            sittings.append(set(levels))
    assert sittings[:2] == sittings[2:] and not sittings[0] & sittings[1]


def test_a_second_ctrl_c_does_not_abort_the_saving(monkeypatch):
    def press(*_):
        signal.raise_signal(signal.SIGINT)

    save = RunState.save
    monkeypatch.setattr(RunState, "save", lambda *arguments: press() or save(*arguments))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train(quick(summary_freq=320), progress=at(320, press))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert checkpoints() == [320] and (RUN / "learning_curve.png").exists()
    assert_the_top_model_is_the_newest()


def test_stopping_play_in_the_editor_ends_the_run_well(faulty):
    port = free_port()
    with subprocess.Popen([faulty("quits_late"), "--mlagents-port", str(port), "-logFile", "log"]):
        run = train(scene=None, base_port=port)
    assert run.models["Faulty"].is_file() and 0 < run.steps["Faulty"] < 256
    assert gradient_steps() > 0


def test_the_models_are_exported_before_the_charts_are_drawn(monkeypatch):
    monkeypatch.setattr(plots, "plot", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert_the_top_model_is_the_newest()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-99] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("640.json", lambda path: os.truncate(path, 30)),
        ("640.safetensors", lambda path: os.truncate(path, 300)),
        ("640.safetensors", flip_a_bit),
        ("640.safetensors", Path.unlink),
    ],
    ids=range(4),
)
def test_a_damaged_checkpoint_gives_way_and_its_episodes_are_dropped(file, damage):
    train(quick(steps=640, checkpoint_interval=320))
    damage(RUN / "checkpoints" / file)
    with pytest.warns(MLAGymWarning, match=f"{file}' is damaged"):
        resume(steps=480)
    assert checkpoints() == [320, 480] and (RUN / "checkpoints/640.json.set-aside").exists()
    with (RUN / "episodes.csv").open(newline="") as table:
        steps = [int(row["steps"]) for row in csv.DictReader(table)]
    assert steps == sorted(steps) and len(steps) == 480
    assert_the_top_model_is_the_newest()


@pytest.mark.filterwarnings("ignore:A checkpoint is passed over")
@pytest.mark.parametrize("lost", ["*.safetensors", "*"])
def test_a_trained_model_without_a_checkpoint_is_never_trained_over(lost):
    train()
    for file in RUN.glob(f"checkpoints/{lost}"):
        file.unlink()
    with pytest.raises(UsageError, match="no checkpoint that loads"):
        resume(steps=1280)


def test_a_folder_takes_one_trainer_and_a_killed_one_resumes_from_step_0():
    hold = "lambda now: now.steps and print(flush=True) or now.steps and input()"
    # Progress is reported by the clock, so an early checkpoint could come ahead of it.
    arguments = f"'Corridor', out='run', checkpoint_every=99_999, progress={hold}"
    code = f"from mla_gym import training; training.train({arguments})"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        with pytest.raises(UsageError, match="Another trainer is at work"):
            resume()
        process.kill()
    assert checkpoints() == [] and resume(steps=32).steps == {"Corridor": 32}


@pytest.mark.parametrize("name", ["Aim.onnx", "learning_curve.png", "episodes.csv"])
def test_a_file_that_another_program_holds_costs_only_a_warning(monkeypatch, name):
    train()
    old = (RUN / "Aim.onnx").read_bytes()
    real_open, real_replace = Path.open, Path.replace

    def unless_held(path):
        if Path(path).name == name:
            raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "open", lambda p, *a, **k: unless_held(p) or real_open(p, *a, **k))
    monkeypatch.setattr(Path, "replace", lambda p, to: unless_held(to) or real_replace(p, to))
    with pytest.warns(MLAGymWarning, match=f"{name}' is open in another program|newest model"):
        run = resume(steps=1280)
    assert run.models["Aim"].read_bytes() == (RUN / "checkpoints/1280.onnx").read_bytes() != old


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_files_that_are_open_for_reading_are_brought_up_to_date():
    train()
    with (
        (RUN / "Aim.onnx").open("rb"),
        (RUN / "learning_curve.png").open("rb"),
        pytest.warns(MLAGymWarning, match="open in another program"),
    ):
        resume(steps=1280)
    assert_the_top_model_is_the_newest()


def test_a_failed_start_leaves_no_folder_and_removes_none_of_the_users(faulty):
    Path("mine").mkdir()
    for out in ("mine", "mine/a/b", "new/run"):
        with pytest.raises(mla_gym.BuildNotFoundError):
            training.train("NoSuchScene", out=out)
    assert [path.name for path in Path().rglob("*")] == ["mine"]
    with pytest.raises(mla_gym.PlayerExitedError), pytest.warns(MLAGymWarning, match="logs are"):
        training.train(faulty("exits_early"), out=RUN)
    assert not RUN.exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("run.json", '"stack": 1', '"stack": "two"', r"settings\.stack: .*'two'"),
        ("run.json", '"format": 4', '"format": 5', "Upgrade mla_gym"),
        ("run.json", '"model": "Left', '"model": "../Left', r"behaviors\.Left\.model"),
        ("run.json", "{", "", "run.json' is damaged"),
        ("run.json", '"folder": "behaviors/Left', '"folder": "behaviors/..', r"Left\.folder"),
        ("run.json", '"hidden_units": 32', '"hidden_units": 8', "does not fit what run.json says"),
    ],
)
def test_a_wrong_value_in_a_stored_file_gets_a_message(file, old, new, words):
    train(quick(steps=16), f"{HELPERS / 'games.py'}:Duel", self_play=True)
    (RUN / file).write_text((RUN / file).read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        resume(steps=32)


def test_a_run_that_diverges_stops_and_keeps_its_last_good_model(rounds):
    with pytest.raises(mla_gym.TrainingError, match=r"NaN or infinity in its .*loss"):
        for loop in rounds(AIM, quick(steps=2000, checkpoint_interval=320), out=RUN):
            if loop.state.learners["Aim"].steps >= 320:
                loop.state.learners["Aim"].critic.heads["extrinsic"].bias.data[:] = float("nan")
    assert checkpoints() == [320]
    assert_the_top_model_is_the_newest()


def test_a_lack_of_memory_gets_a_message():
    with pytest.raises(UsageError, match="more memory than there is"):
        train(stack=10**15)
    assert not RUN.exists()


@pytest.mark.skipif(os.name != "nt", reason="only Windows ends a process with its console")
def test_a_closing_console_waits_until_the_run_is_saved(monkeypatch):
    handlers, saved = [], []
    kernel = ctypes.windll.kernel32
    monkeypatch.setattr(
        kernel, "SetConsoleCtrlHandler", lambda handler, _: handlers.append(handler)
    )

    def as_windows_does():
        handlers[0](2)  # the process would end as soon as this returns
        saved.append((RUN / "Aim.onnx").is_file())

    closer = threading.Thread(target=as_windows_does)
    with pytest.raises(KeyboardInterrupt):
        train(quick(steps=10**6, summary_freq=320), progress=at(320, closer.start))
    closer.join()
    assert saved == [True]
