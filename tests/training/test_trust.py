"""A run folder launches nothing that this user has not given."""

import json
import shutil
import warnings
from pathlib import Path

import platformdirs
import pytest
import torch

from mla_gym import DeviceError, MLAGymWarning, UsageError, training

OFFICIAL = Path(__file__).with_name("official")
SCENE = "game.py:Game"


@pytest.fixture(autouse=True)
def become(monkeypatch, in_an_empty_folder):
    """Takes a user's name, and gives the test that user's data folder. It begins as the author."""

    def become(user):
        monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: Path(user).absolute())

    Path("game.py").write_text("open('launched', 'w').close()\nfrom games import Aim as Game\n")
    become("author")
    return become


def train(scene=None, steps=16, **options):
    return training.train(scene, steps=steps, eval_episodes=0, **options)


def edit(**changes):
    stored = json.loads(Path("run/run.json").read_bytes())
    stored["settings"] |= changes
    Path("run/run.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("flags", [[], ["--inference"]])
def test_a_stored_program_is_launched_only_for_a_user_who_has_given_it(cli, become, flags):
    train(SCENE, out="run")
    train(resume="run", steps=32)
    Path("launched").unlink()
    become("reader")
    assert SCENE in cli("train", "--resume", "run", "--steps", 48, *flags, code=1)
    assert not Path("launched").exists()
    train(SCENE, resume="run", steps=48)
    assert train(resume="run", steps=64).steps == {"Aim": 64}


@pytest.mark.parametrize(
    "stored",
    [
        {"options": {"additional_args": ["-logFile", "precious"]}},
        {"config": {"env_settings": {"env_args": ["-logFile", "precious"]}}},
        {"options": {"log_folder": "precious"}},
    ],
)
def test_a_strangers_arguments_do_not_reach_the_users_own_build(stored):
    train(SCENE, out="run")
    edit(**stored)
    with pytest.raises(UsageError, match="precious"):
        train(SCENE, resume="run", steps=32)


def test_the_users_own_arguments_go_along_to_a_new_build():
    train(SCENE, out="run", additional_args=["-map", "2"])
    shutil.copy("game.py", "new.py")
    assert train("new.py:Game", resume="run", steps=32).steps == {"Aim": 32}


def test_an_option_that_no_run_stores_is_not_taken_from_a_folder():
    train("Corridor", out="run")
    edit(options={"file_name": SCENE, "host": "0.0.0.0"})
    train(resume="run", steps=32)
    assert not Path("launched").exists() and "0.0.0.0" not in Path("run/run.json").read_text()


def test_the_configuration_of_an_official_run_launches_nothing_either():
    shutil.copytree(OFFICIAL, "results/zoo")
    Path("results/zoo/configuration.yaml").write_text(f"env_settings: {{env_path: {SCENE}}}")
    with pytest.raises(UsageError, match=SCENE):
        train(resume="results/zoo")
    assert not Path("launched").exists() and not Path("results/zoo-continued").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    "stored", [{"device": "cuda"}, {"config": {"torch_settings": {"device": "cuda"}}}]
)
def test_a_stored_device_that_is_missing_gives_way_and_a_given_one_does_not(stored):
    train("Corridor", out="run")
    edit(**stored)
    with pytest.warns(MLAGymWarning) as caught:
        assert train(resume="run", steps=32).steps == {"Corridor": 32}
    assert any("goes on without it" in str(each.message) for each in caught)
    with pytest.raises(DeviceError), warnings.catch_warnings(action="ignore"):
        train(resume="run", steps=48, device="cuda")
