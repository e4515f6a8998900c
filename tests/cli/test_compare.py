"""`mla-gym compare`, on stored runs and on a scene."""

import json
import runpy
import shutil
import statistics
from pathlib import Path

import games
import numpy as np
import pytest
from builds import HELPERS
from games import quick
from PIL import Image

from mla_gym import MLAGymWarning, UsageError, training
from mla_gym.evaluation.scores import interval_of_mean
from mla_gym.experiments.comparison.curves import curve_of
from mla_gym.scenes.fingerprint import fingerprint
from mla_gym.unity.executable import find_executable

GAMES = f"{HELPERS / 'games.py'}:"
ODD = "_[red]$slow^$"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder with two seeds that learn Aim, and one run that does not. Returns their results."""
    folder = tmp_path_factory.mktemp("runs")
    runs = {}
    for name, seed, rate in [("fast-1", 1, 5e-3), ("fast-2", 2, 5e-3), (ODD, 1, 0)]:
        config = quick(steps=1536, hyperparameters={"learning_rate": rate}, checkpoint_interval=512)
        runs[name] = training.train(games.Aim, config, seed=seed, out=folder / name)
    return folder, runs


def test_runs_that_differ_only_in_their_seed_are_joined(cli, stored):
    folder, runs = stored
    shutil.copytree(folder / "fast-2", "copy")
    report = json.loads(cli("compare", folder, folder / "fast-1", "copy", "--json"))
    fast, slow = report["behaviors"]["Aim"]
    means = [runs[name].scores["Aim?team=0"].mean_return for name in ("fast-1", "fast-2")]
    assert [Path(each).name for each in fast["folders"]] == ["fast-1", "fast-2"]
    assert fast["mean_return"] == statistics.fmean(means) and fast["steps"] == 1536
    assert fast["interval_95"] == list(interval_of_mean(means))
    assert slow["interval_95"] == list(runs[ODD].scores["Aim?team=0"].interval)
    assert slow["settings"] == {"hyperparameters.learning_rate": 0} and report["has_final_scores"]


def test_the_table_and_the_plot_keep_names_as_text_and_overwrite_nothing(cli, stored):
    printed = cli("compare", stored[0], "--plot", "curves.png")
    assert ODD in printed and "learning_rate=0.005" in printed and "95% interval" in printed
    assert max(len(line) for line in printed.splitlines() if "Saved" not in line) <= 80
    assert "curves-2.png" in cli("compare", stored[0], "--plot", "curves.png")
    assert Image.open("curves.png").width > 500
    cli("compare", stored[0], "--plot", "curves.svg")
    assert ODD in Path("curves.svg").read_text("utf-8")


def test_a_band_spans_the_seeds_or_is_the_interval_of_a_single_run():
    steps = np.arange(1, 101)
    alternating = np.c_[steps, steps % 2]
    np.testing.assert_allclose(curve_of([alternating])[0], [10.5, 0.5, 0.26, 0.74], atol=0.005)
    shorter = np.c_[steps, np.full(100, 2)][:60]
    assert curve_of([alternating, shorter]).tolist() == [
        [at, 1.25, 0.5, 2] for at in (10.5, 30.5, 50.5)
    ]


def test_if_one_run_lacks_final_scores_all_are_judged_by_their_training(cli, stored):
    shutil.copytree(Path(__file__).parents[1] / "training/format_2/ppo", "old")
    training.train(games.Aim, quick(steps=160), out="unscored", eval_episodes=0)
    comparison = training.compare([stored[0] / "fast-1", "unscored"])
    episodes = np.loadtxt(stored[0] / "fast-1/episodes.csv", delimiter=",", skiprows=1)
    assert not comparison.has_final_scores
    assert comparison.behaviors["Aim"][0].mean_return == pytest.approx(episodes[-100:, 1].mean())
    assert "320" in cli("compare", "old", "--plot", "old.png")


def test_a_run_in_a_further_lesson_comes_first_though_it_earns_less(cli):
    class Taxed(games.Aim):
        def reward(self, rows, actions):
            return -self.parameter("tax", 0)

    for name, threshold in [("behind", 1), ("ahead", -1)]:
        criteria = {"behavior": "Aim", "threshold": threshold}
        first = {"name": "a", "value": 0, "completion_criteria": criteria}
        lessons = {"tax": {"curriculum": [first, {"name": "b", "value": 5}]}}
        config = quick(steps=320, summary_freq=16) | {"environment_parameters": lessons}
        training.train(Taxed, config, out=name)
    groups = training.compare(["behind", "ahead"]).behaviors["Aim"]
    assert [(each.lesson, each.mean_return) for each in groups] == [(1, -5), (0, 0)]
    assert "Lesson" in cli("compare", "behind", "ahead")


def test_a_run_that_was_cut_short_joins_no_finished_one(tmp_path):
    def stop_early(now):
        if now.steps:
            now.stop()

    config = quick(steps=800, summary_freq=160)
    training.train(games.Aim, config, seed=0, out=tmp_path / "whole")
    training.train(games.Aim, config, seed=1, out=tmp_path / "short", progress=stop_early)
    assert sorted(each.steps for each in training.compare(tmp_path).behaviors["Aim"]) == [160, 800]


def test_under_self_play_no_return_in_training_stands_in_for_a_final_score(tmp_path):
    for name, episodes in [("scored", 8), ("unscored", 0)]:
        config = quick(steps=16 + episodes * 2, self_play={})
        training.train(games.Duel, config, out=tmp_path / name, eval_episodes=episodes)
    scored, unscored = training.compare(tmp_path).behaviors["Left"]
    assert scored.win_rate is not None and unscored.mean_return is None


def test_a_run_without_a_checkpoint_is_left_out(stored, tmp_path):
    shutil.copy(stored[0] / "fast-1/run.json", tmp_path)
    with pytest.warns(MLAGymWarning, match="no checkpoint yet"):
        assert len(training.compare([tmp_path, stored[0] / ODD]).behaviors["Aim"]) == 1
    with pytest.raises(UsageError, match="no checkpoint yet"):
        training.compare_models(games.Aim, f"{tmp_path}@best")


def test_models_and_checkpoints_play_the_same_seeds(cli, stored):
    run = stored[0] / "fast-1"
    shutil.copy(run / "Aim.onnx", "copy@home.onnx")
    targets = [f"{run}@all", f"{run}@best", f"{run}@1020", "copy@home.onnx", "random"]
    played = json.loads(cli("compare", *targets, "--scene", GAMES + "Aim", "--json"))["models"]
    returns = {each["name"]: each["behaviors"]["Aim"]["returns"] for each in played}
    assert list(returns)[-3:] == ["fast-1@1024", "fast-1@512", "random"]
    assert returns["fast-1@1536"] == returns["fast-1@best"] == returns["copy@home.onnx"]
    assert len(returns["random"]) == 100


def test_in_a_game_of_teams_the_models_meet_on_both_sides(cli):
    training.train(games.Duel, quick(steps=1500), seed=0, out="run", eval_episodes=0)
    words = ["compare", "random", "run", "--scene", GAMES + "Duel", "--deterministic"]
    winner, loser = json.loads(cli(*words, "--json"))["models"]
    assert winner["name"] == "run" and winner["behaviors"]["Left"]["win_rate"] == 1
    assert winner["against"]["random"]["episodes"] == 200
    assert winner["against"]["random"]["win_rate"] + loser["against"]["run"]["win_rate"] == 1
    assert "Games won against" in cli(*words)
    alone = json.loads(cli(*words, "--opponent", "Right=random", "--json"))["models"][0]
    assert list(alone["behaviors"]) == ["Left"] and not alone["against"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "does not exist"),
        (["."], "holds none"),
        (["{}", "--plot", "a.gif"], "--plot must end in .png"),
        (["{}", "--episodes", 5], "give --scene too"),
        (["{}/fast-1@all"], "can only be played: on a --scene"),
        (["{}/fast-1", "--scene", GAMES + "Aim", "--opponent", "Aim=random"], "leaves no agent"),
        (["{}/fast-1@7", "--scene", "nowhere"], "one of [512, 1024, 1536]"),
        (["{}/fast-1/run.json", "--scene", "nowhere"], "run.json"),
        (["{}/fast-1", "--scene", "Corridor"], "does not fit"),
    ],
)
def test_wrong_targets_are_refused(cli, stored, words, message):
    assert message in cli("compare", *(str(word).format(stored[0]) for word in words), code=1)


@pytest.mark.parametrize("scene", ["Corridor", games.Choose])
def test_runs_of_different_scenes_are_refused(cli, stored, scene):
    training.train(scene, steps=16, out="other", eval_episodes=0)
    assert "different scenes" in cli("compare", stored[0], "other", "--plot", "a.png", code=1)
    assert not Path("a.png").exists()


@pytest.mark.parametrize("is_a_file", [True, False])
def test_a_run_of_a_changed_game_gets_a_row_of_its_own(tmp_path, is_a_file):
    """A file tells by its content. Of a class or the Editor, only a seed's other result does."""
    file = tmp_path / "game.py"
    for pay in (1, 2):
        file.write_text(
            f"from games import Aim\nclass Game(Aim):\n    def reward(self, *_): return {pay}\n"
        )
        scene = f"{file}:Game" if is_a_file else runpy.run_path(file)["Game"]
        seed = None if is_a_file else 0
        training.train(scene, quick(steps=32), seed=seed, out=tmp_path / "runs" / f"pays-{pay}")
    groups = training.compare(tmp_path / "runs").behaviors["Aim"]
    assert [(group.name, group.mean_return) for group in groups] == [("pays-2", 2), ("pays-1", 1)]


def test_a_builds_fingerprint_follows_its_code_and_not_what_it_logs(served):
    build = Path(served("Corridor"))
    data = find_executable(build).with_name(f"{find_executable(build).stem}_Data")
    prints = []
    for name in ("level0", "Managed/Assembly-CSharp.dll", "ML-Agents/Timers/Main_timers.json"):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text(name)
        prints.append(fingerprint(str(build)))
    assert prints[0] != prints[1] == prints[2] and fingerprint("Corridor") is None
