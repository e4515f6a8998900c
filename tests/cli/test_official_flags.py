"""The command lines of `mlagents-learn`, and what becomes of a folder whose name is taken."""

import json
import sys
from pathlib import Path

import games
import pytest

import mla_gym
from mla_gym import OptionError, training
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.request import Request

pytestmark = pytest.mark.filterwarnings("default::mla_gym.MLAGymWarning")
AIM = f"{games.__file__}:Aim"
MODEL = Path("results/x/Aim.onnx")


def run_ids():
    return sorted(path.name for path in Path("results").iterdir())


@pytest.fixture
def learn(cli):
    def run(*flags, steps=32, **how):
        Path("a.yaml").write_text(json.dumps(games.quick(steps=steps)))
        return cli("train", "a.yaml", "--env", AIM, "--eval-episodes=0", *flags, **how)

    return run


@pytest.fixture
def request_of(cli, monkeypatch):
    """Returns what a command line asks for, without carrying that out."""

    def parse(*words):
        def refuse(scene, config, progress, **arguments):
            requests.append(Request(scene, config, arguments))
            raise mla_gym.UsageError

        requests = []
        with monkeypatch.context() as patch:
            patch.setattr(training, "train", refuse)
            cli("train", *words, code=1)
        return requests[0]

    return parse


def test_each_flag_has_its_meaning(request_of):
    flags = (
        "--env Game --width=320 --height 200 --quality-level=2 --target-frame-rate=60 "
        "--capture-frame-rate=0 --time-scale 5 --seed -1 --num-envs 3 --max-lifetime-restarts=-1 "
        "--no-graphics-monitor --deterministic --env-args -map 2 --resume --help"
    )
    request = request_of(*flags.split())
    options = request.scene_options({}, request.settings.seed)
    assert list(options["engine"].values()) == [320, 200, 2, 5, 60, 0]
    assert options["additional_args"] == ["-map", "2", "--resume", "--help"]
    assert options["seed"] is None and options["max_restarts"] == sys.maxsize
    assert options["no_graphics_monitor"] and request.settings.instance_count == 3
    assert request.settings.for_behavior("A").network_settings.deterministic


def test_a_flag_without_effect_is_taken_with_a_warning_and_stays_out_of_the_help(cli, learn):
    flags = ["--train", "--debug", "--torch", "--tensorflow", "--restarts-rate-limit-n=2"]
    printed = learn(*flags, "--resume=gone", code=1)
    help = cli("train", "-h").replace("--torch-device", "")
    for flag in (flag.partition("=")[0] for flag in flags):
        assert f"{flag} has no effect" in printed and flag not in help


@pytest.mark.parametrize("flags", [[], ["--run-id=x"], ["--width=320"]])
def test_a_command_without_a_build_is_for_the_editor(request_of, flags):
    request = request_of(*flags)
    assert (
        request.scene is None
        and request.scene_options({}, request.settings.seed)["engine"]["height"] == 84
    )


def test_a_flag_wins_over_the_files_deterministic(request_of):
    Path("a.yaml").write_text("default_settings: {network_settings: {deterministic: true}}")
    settings = request_of("a.yaml", "--stochastic").settings
    assert not settings.for_behavior("A").network_settings.deterministic


@pytest.mark.parametrize(
    ("flags", "folder"), [(["--results-dir=elsewhere"], "elsewhere/ppo"), ([], "runs/Aim")]
)
def test_a_run_without_an_id_has_a_folder_that_resume_finds(cli, learn, flags, folder):
    learn(*flags)
    cli("train", "--resume", "a.yaml", "--env", AIM, "--steps", 48, *flags)
    assert Path(folder, "checkpoints/48.json").exists()


def test_a_resumed_runs_flags_stay_until_they_are_turned_off(request_of, train):
    on = ["--no-graphics", "--no-graphics-monitor", "--deterministic", "--self-play", "--seed=1"]
    train(f"{games.__file__}:Duel", "--out", "run", *on, "--width=9", "--env-args", "-a")

    def states(*flags):
        request = request_of("--resume", "run", *flags)
        options, own = (
            request.scene_options({}, request.settings.seed),
            request.settings.for_behavior("Left"),
        )
        names = ("no_graphics", "no_graphics_monitor", "seed", "additional_args")
        assert options["engine"]["width"] == 9
        return [*map(options.get, names), own.self_play, own.network_settings.deterministic]

    assert all(states("--height=5"))
    off = ["--graphics", "--graphics-for-all", "--stochastic", "--no-self-play", "--seed=-1"]
    assert not any(states(*off, "--env-args"))
    train("--resume", "run", *off, "--steps", 128)


def test_only_the_first_instance_has_graphics_with_the_monitor(cli, faulty):
    flags = ["--num-envs=2", "--no-graphics-monitor", "--steps=16", "--eval-episodes=0"]
    cli("train", faulty("tells_its_arguments"), *flags, "--out=run")
    is_headless = {log.name: "-nographics" in log.read_text() for log in Path("run/logs").iterdir()}
    assert is_headless == {"Player-0.log": False, "Player-1.log": True}


def test_force_gives_the_name_to_the_new_run_and_loses_nothing(learn):
    models = []
    for seed in range(3):
        learn("--run-id=x", f"--seed={seed}", "--force")
        models.append(MODEL.read_bytes())
    kept = [Path("results", name, "Aim.onnx") for name in ("x.old-1", "x.old-2", "x")]
    assert [path.read_bytes() for path in kept] == models and len(set(models)) == 3


def test_force_puts_the_old_run_back_if_the_new_one_does_not_start(learn):
    learn("--run-id=x")
    old = MODEL.read_bytes()
    learn("--run-id=x", "--force", "--behavior=Gone", code=1)
    assert run_ids() == ["x"] and MODEL.read_bytes() == old


def test_force_moves_no_run_that_is_under_way_and_no_other_folder(learn):
    learn("--run-id=x")
    with RunFolder.open(MODEL.parent).locked():
        assert "Another trainer" in learn("--run-id=x", "--force", code=1)
    Path("results/notes/a").mkdir(parents=True)
    learn("--run-id=notes", "--force")
    assert run_ids() == ["notes", "notes-2", "x"]


def test_one_command_starts_continues_and_finds_a_job_done(learn):
    learn("--run-id=source")
    for steps in (32, 64, 64):
        learn("--run-id=x", "--continue", "--initialize-from=source", steps=steps)
    assert run_ids() == ["source", "x"]
    assert sorted(path.stem for path in MODEL.parent.glob("checkpoints/*.json")) == ["32", "64"]


def test_continue_takes_a_folder_that_a_killed_start_has_left_and_no_other(learn):
    Path("results/x/logs").mkdir(parents=True)
    assert "not the run to continue" in learn("--run-id=x", "--continue", code=1)
    Path("results/x/.lock").touch()
    learn("--run-id=x", "--continue")
    assert MODEL.exists()
    assert "only one" in learn("--continue", "--force", code=1)
    with pytest.raises(OptionError, match="if_taken"):
        training.train(AIM, if_taken="overwrite")


@pytest.mark.parametrize("source", [["--resume", "--run-id=x"], ["--initialize-from=x"]])
def test_inference_plays_the_trained_model_and_writes_nothing(learn, source):
    learn("--run-id=x", "--seed=0", steps=2000)
    before = {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")}
    printed = learn(*source, "--inference", "--deterministic", steps=48)
    assert float(printed.split()[2]) > 0.9 and "over 48 episodes" in printed
    assert {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")} == before
    assert not Path("runs").exists()


def test_inference_of_a_job_that_has_not_started_gets_a_message(learn):
    assert "not a run folder" in learn("--run-id=x", "--continue", "--inference", code=1)
