"""Each example with a small budget, and each Python block of the manual."""

import doctest
import importlib.util
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mla_gym
from mla_gym.training.config.section import all_sections

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    "cleanrl_ppo": (["--steps", "1"], "torch", "episodes earned"),
    "custom_scene": ([], None, "arrived"),
    "frame_stacking": (["--steps", "1"], "stable_baselines3", "Stack of 3"),
    "learn_nim": (["--games", "3000"], None, "winning move in 100%"),
    "maskable_ppo": (["--steps", "1"], "stable_baselines3", "right target"),
    "rllib_ppo": (["--iterations", "1", "--runners", "0"], "ray", "Iteration 1"),
    "scripted_opponent": (["--games", "2"], None, "averages"),
    "self_play": (["--steps", "1"], "stable_baselines3", "Elo"),
    "side_channel": ([], None, "Got 'again' on tick 5"),
    "train_sb3": (["--steps", "1"], "stable_baselines3", "earned"),
}
EXTRAS = ("stable_baselines3", "sb3_contrib", "torch", "ray")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_every_example_is_listed():
    run_elsewhere = {"supersuit_ppo"}
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*EXAMPLES, *run_elsewhere}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.ray] if needs == "ray" else [])
        for name, (_, needs, _) in EXAMPLES.items()
    ],
)
def test_example(name, tmp_path, monkeypatch, capsys):
    (arguments, needs, words), script = EXAMPLES[name], str(ROOT / f"examples/{name}.py")
    if needs and not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    monkeypatch.chdir(tmp_path)
    if needs == "ray":  # which must be set up before it is imported
        print(subprocess.check_output([sys.executable, script, *arguments], text=True, timeout=220))
    else:
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(script, run_name="__main__")
    assert words in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_manual(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"(?s)```python\n(.*?)```", text):
        try:
            exec(re.sub(r"learn\([\d_]+", "learn(1", block), names)
        except ImportError as error:
            missing = error.__cause__ if isinstance(error, mla_gym.MissingExtraError) else error
            if missing.name not in EXTRAS or importlib.util.find_spec(missing.name):
                raise
            pytest.skip(f"needs {missing.name}")
    for block in re.findall(r"(?s)```yaml\n(.*?)```", text):  # which may name those blocks' parts
        Path("block.yaml").write_text(block, "utf-8")
        assert mla_gym.training.load_config("block.yaml").behaviors


@pytest.mark.parametrize(
    "name", ["collect", "connect", "parallel_env", "aec_env", "evaluate", "survey", "Policy"]
)
def test_docstring_examples(name):
    names = {each: getattr(mla_gym, each) for each in mla_gym.__all__} | {"np": np}
    (example,) = doctest.DocTestFinder(recurse=False).find(names[name], globs=names)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", ["Config", "train"])
def test_docstring_examples_of_the_trainer(name):
    names = dict(vars(mla_gym.training))
    (example,) = doctest.DocTestFinder(recurse=False).find(names[name], globs=names)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_manual_has_every_setting_of_a_trainer_file():
    page = (ROOT / "docs/config.md").read_text("utf-8")
    sections = [section for section in all_sections() if section.__module__.startswith("mla_gym.")]
    keys = {key for section in sections for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", page)} == set()


def test_the_reference_has_every_public_name():
    listed = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    names = [name for name in mla_gym.__all__ if not name.endswith(("Error", "__"))]
    assert "::: mla_gym.scenes\n" in listed
    names = [name for name in names if name not in mla_gym.scenes.__all__]
    assert [name for name in names if f"::: mla_gym.{name}\n" not in listed] == []


@pytest.mark.skipif(os.name == "nt", reason="a script for bash")
def test_the_slurm_script_saves_requeues_and_continues(tmp_path):
    """A script that notes its arguments stands in for Slurm's `scontrol`."""
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    (tmp_path / "scontrol").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"SLURM_CPUS_PER_TASK": "2", "SLURM_JOB_ID": "7", "PATH": path}
    command = ["bash", ROOT / "examples/train.slurm", "Corridor", "--out=run", "--eval-episodes=0"]
    how = {"cwd": tmp_path, "env": os.environ | slurm, "stderr": -1, "text": True}
    with subprocess.Popen([*command, "--steps=9999999"], **how) as job:
        assert any("mean return" in line for line in job.stderr)
        job.send_signal(signal.SIGUSR1)
        job.communicate(timeout=60)
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
    again = subprocess.run([*command, "--steps=16"], check=True, **how)
    assert "This run has done its" in again.stderr
