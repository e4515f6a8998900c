"""A study's trials, leaders and files. Most tests train in this process, to save its start."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import games
import psutil
import pytest
from builds import HELPERS
from games import quick
from PIL import Image

from mla_gym import MLAGymError, MLAGymWarning, UsageError, training
from mla_gym.evaluation.ranking import Score
from mla_gym.experiments.tuning.process import start_process, train_in

pytest.importorskip("optuna")

GAMES = f"{HELPERS / 'games.py'}:"
RATE = "hyperparameters.learning_rate"
FOLDER = Path("100% a#study")


@pytest.fixture
def tune(monkeypatch):
    def train_here(process, arguments, should_go_on, warn):
        def ask(now):
            if not should_go_on(now):
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            training.train(**arguments, progress=ask)

    monkeypatch.setattr("mla_gym.experiments.tuning.runner.train_in", train_here)
    monkeypatch.setattr("mla_gym.experiments.tuning.runner.start_process", mock.Mock())
    common = {"out": FOLDER, "jobs": 1, "leaders": 1, "fresh_seeds": 1, "eval_episodes": 16}
    return lambda scene, config, **more: training.tune(GAMES + scene, config, **common | more)


def test_a_study_prunes_what_does_not_learn_and_leaves_a_file_that_does(tune):
    config = quick(steps=1536, summary_freq=128, hyperparameters={"learning_rate": 1e-9})
    search = {RATE: "log:1e-5,1e-2", "keep_checkpoints": "int:1,9"}
    study = tune("Aim", config, search=search, trials=8, leaders=2)
    pruned = [each for each in study.trials if each.state == "pruned"]
    assert pruned and all(each.settings[RATE] < study.best_settings[RATE] for each in pruned)
    assert all(training.summarize_run(each.folder).behaviors["Aim"].steps < 1400 for each in pruned)
    assert next(iter(study.importances)) == RATE and Image.open(study.plot).width > 500

    first, second = study.leaders
    assert first.merits[0].mean_return >= second.merits[0].mean_return
    trial_seeds = {training.summarize_run(each.folder).seed for each in study.trials}
    best = training.summarize_run(study.best_run)
    assert len(trial_seeds) == 8 and best.seed not in trial_seeds
    again = training.train(config=study.best_file, seed=best.seed)
    assert again.models["Aim"].read_bytes() == (study.best_run / "Aim.onnx").read_bytes()
    assert again.scores["Aim?team=0"].mean_return > 0.75


def test_a_trial_that_diverges_or_cannot_be_built_is_only_a_bad_one(tune):
    config = quick(steps=512, network={"memory": {"sequence_length": 8, "memory_size": 4}})
    search = {
        RATE: "choice:1e-3,1e30",
        "hyperparameters.batch_size": "choice:8,64",
        "network_settings.memory.sequence_length": "choice:2,16",
    }
    study = tune("Aim", config, search=search, trials=7)
    for trial in study.trials:
        rate, batch_size, sequence_length = map(trial.settings.get, search)
        expected = "failed" if sequence_length > batch_size else "diverged" if rate > 1 else None
        assert trial.state == expected or (not expected and trial.state in ("complete", "pruned"))
    assert {"failed", "diverged", "complete"} <= {each.state for each in study.trials}
    with pytest.raises(MLAGymError, match="No trial is complete"):
        tune("Aim", quick(steps=1024), search={RATE: "log:1e30,1e31"}, trials=1, out="other")


def test_a_study_is_extended_with_new_settings_and_overwrites_no_work(tune):
    how = {"search": {RATE: "log:1e-5,1e-2"}, "steps": 16}
    first = tune("Aim", None, trials=2, **how)
    first.best_file.write_text("# mine")
    training.train(resume=first.best_run, steps=32, eval_episodes=0)
    second = tune("Aim", None, trials=4, timeout_wait=99, **how)
    assert second.trials[:2] == first.trials
    assert len({each.settings[RATE] for each in second.trials}) == 4
    assert (FOLDER / "best.yaml.set-aside").read_text() == "# mine"
    assert training.summarize_run(FOLDER / "best.old-1").behaviors["Aim"].steps == 32
    with pytest.raises(UsageError, match=r"another steps= \(16\)"):
        tune("Aim", None, **how | {"steps": 32})


def test_a_study_goes_on_after_a_release_has_added_a_setting(tune, monkeypatch):
    from mla_gym.experiments.tuning import study

    def without_stack(settings, whole=study._identity_of):
        return {key: value for key, value in whole(settings).items() if key != "stack"}

    how = {"search": {RATE: "log:1e-5,1e-2"}, "steps": 16}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(study, "_identity_of", without_stack)
        tune("Aim", None, trials=1, **how)
    assert len(tune("Aim", None, trials=2, **how).trials) == 2
    with pytest.raises(UsageError, match=r"another stack= \(1\)"):
        tune("Aim", None, stack=2, **how)


def test_optunas_objective_has_the_order_of_the_scores():
    from mla_gym.experiments.tuning.storage import objective_of

    pairs = [(0, -5), (0, 1e6), (1, -1e6), (1, 2)]
    scores = [Score(lesson=lesson, mean_return=mean_return) for lesson, mean_return in pairs]
    assert scores == sorted(scores, key=objective_of) == sorted(scores)


def test_under_self_play_nothing_is_pruned_and_the_leaders_play_each_other(tune):
    config = quick(steps=768, self_play={"save_steps": 256}, summary_freq=64)
    search = {"reward_signals.extrinsic.strength": "uniform:-1,1"}
    study = tune("Duel", config, search=search, trials=5, leaders=5)
    assert {each.state for each in study.trials} == {"complete"}
    points = [each.points for each in study.leaders]
    assert points == sorted(points, reverse=True) and sum(points) == pytest.approx(2.5)
    strengths = [each.trial.settings[next(iter(search))] for each in study.leaders]
    assert strengths[0] > 0 > strengths[-1]


def test_rivals_without_self_play_are_scored_against_random_play_too(tune):
    search = {"network_settings.memory.memory_size": "int:2,40"}
    config = quick(steps=16, network={"memory": {"sequence_length": 2}})
    study = tune("Duel", config, search=search, trials=2, leaders=2)
    assert all(each.points is not None for each in study.leaders)
    behaviors = training.summarize_run(study.trials[0].folder).behaviors.values()
    assert [behavior.opponent for behavior in behaviors] == ["random play"] * 2


def test_a_trial_that_is_too_short_to_learn_says_so():
    process = start_process(cores=1)
    heard = []
    arguments = {"scene": GAMES + "Aim", "steps": 8, "eval_episodes": 0}
    try:
        train_in(process, arguments, lambda _: True, heard.append)
    finally:
        process.close(0)
    assert {str(warning) for warning in heard} == {
        "Aim has had too few steps for an update of its network."
    }


def test_a_study_that_is_killed_finishes_with_no_trial_lost_or_repeated(cli):
    config = quick(steps=16_000, checkpoint_interval=512, keep_checkpoints=1)
    Path("Aim.yaml").write_text(json.dumps(config | {"env_settings": {"base_port": 5005}}))
    words = ["tune", "Aim.yaml", "--env", GAMES + "Aim", "--trials", "2", "--jobs", "2"]
    words += ["--leaders", "1", "--fresh-seeds", "1", "--parameter", "unit=2"]
    trials = Path("studies/Aim/trials")
    with subprocess.Popen([sys.executable, "-m", "mla_gym", *words]) as process:
        while len({file.parts[3] for file in trials.glob("*/checkpoints/*.json")}) < 2:
            assert process.poll() is None
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, 5)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    before = [training.summarize_run(each) for each in sorted(trials.iterdir())]
    assert all(run.behaviors["Aim"].steps < 16_000 for run in before)

    printed = cli(*words)
    assert "2 trials: 2 complete" in printed and "best.yaml --parameter unit=2" in printed
    for was, folder in zip(before, sorted(trials.iterdir()), strict=True):
        now = training.summarize_run(folder).behaviors["Aim"]
        assert (now.steps, now.settings) == (16_000, was.behaviors["Aim"].settings)
        assert "resumption" in (folder / "marks.json").read_text()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_a_trial_that_gets_sigterm_ahead_of_its_study_stays_open():
    Path("Aim.yaml").write_text(json.dumps(quick(steps=10**7, checkpoint_interval=512)))
    words = ["tune", "Aim.yaml", "--env", GAMES + "Aim", "--trials", "1", "--out", "study"]
    with subprocess.Popen([sys.executable, "-m", "mla_gym", *words], stderr=-1, text=True) as study:
        while not list(Path("study").glob("trials/0/checkpoints/*.json")):
            assert study.poll() is None
            time.sleep(0.02)
        (trial,) = [
            c for c in psutil.Process(study.pid).children() if "serve()" in str(c.cmdline())
        ]
        trial.terminate()
        while trial.is_running():
            time.sleep(0.02)
        study.terminate()
        printed = study.communicate(timeout=60)[1]
    assert study.returncode == 143 and "Trial 0" not in printed


def test_a_damaged_score_is_made_again_when_a_study_goes_on(tune):
    first = tune("Aim", quick(steps=64), trials=1)
    (check,) = first.leaders[0].runs
    (check / "scores.json").write_bytes(bytes(99))
    with pytest.warns(MLAGymWarning, match="scores.json' is damaged"):
        assert tune("Aim", quick(steps=64), trials=1).leaders[0].runs[check]


def test_a_class_cannot_reach_a_trials_process():
    with pytest.raises(UsageError, match=r"FILE\.py:CLASS"):
        training.tune(games.Aim)
