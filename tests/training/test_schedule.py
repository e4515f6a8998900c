"""Lessons and self-play: when they move on, and what reaches the game."""

import csv
import json
from pathlib import Path

import games
import models
import numpy as np
import pytest
from games import quick

from mla_gym import training
from mla_gym.policies.snapshots import SnapshotPool
from mla_gym.training.checkpoints.manifests import CurriculumState
from mla_gym.training.config.parameters import Lessons
from mla_gym.training.curriculum import Curriculum
from mla_gym.training.workers.acting import ActorCopy


def lesson(value, **criteria):
    return {"name": "a", "value": value, "completion_criteria": {"behavior": "Aim", **criteria}}


def with_lessons(config, *lessons):
    curriculum = [*lessons, {"name": "last", "value": len(lessons) + 1}]
    return config | {"environment_parameters": {"level": {"curriculum": curriculum}}}


def test_lessons_follow_progress_and_reward_and_reach_the_game():
    config = with_lessons(
        quick(summary_freq=160),
        lesson(1, measure="progress", threshold=0.1),
        lesson(2, threshold=0.75, min_lesson_length=100),
        lesson(3, threshold=1.1),
    )
    run = training.train(games.Aim, config, seed=0, eval_episodes=0)
    with (run.folder / "progress.csv").open(newline="", encoding="utf-8") as file:
        levels = [float(row["game/Level, in all"]) for row in csv.DictReader(file)]
    assert levels == sorted(levels) and [levels[0], levels[2], levels[-1]] == [1, 2, 3]
    assert run.parameters == {"level": 3}
    assert json.loads((run.folder / "run.json").read_bytes())["lessons"] == {"level": 2}


@pytest.mark.parametrize(("smoothing", "checks"), [(False, 1), (True, 2)])
def test_signal_smoothing_holds_a_lesson_back(smoothing, checks):
    """A return of 1 is smoothed to 0.75, and then to 0.94."""
    lessons = [lesson(1, threshold=0.9, signal_smoothing=smoothing), {"name": "b", "value": 2}]
    curriculum = Curriculum({"level": Lessons(curriculum=lessons)}, CurriculumState())
    curriculum.add_returns("Aim", [-5, 1])
    met = [bool(curriculum.advance({"Aim": 0})) for _ in range(3)]
    assert met.index(True) + 1 == checks and sum(met) == 1


@pytest.mark.parametrize("resets", [False, True])
def test_require_reset_begins_new_episodes_with_the_new_lesson(resets):
    levels = []

    class Endless(games.Aim):
        def on_episode_begin(self, agents, rows):
            levels.append(self.parameter("level", -1))

        def on_action(self, agents, rows, actions):
            pass

    first = lesson(1, measure="progress", threshold=0.5, require_reset=resets)
    training.train(Endless, with_lessons(quick(steps=640), first), eval_episodes=0)
    assert set(levels) == ({1, 2} if resets else {1})


def test_self_play_changes_sides_between_behaviors():
    order = []
    intervals = {"save_steps": 400, "team_change": 800, "swap_steps": 200, "initial_elo": 1000}
    config = quick(steps=2400, self_play=intervals, summary_freq=800)
    run = training.train(
        games.Duel,
        config,
        seed=0,
        progress=lambda now: now.is_summary and order.append(now.behavior),
    )
    assert order == ["Left", "Right"] * 3
    assert run.scores["Left?team=0"].mean_return == 1
    assert run.opponents == dict.fromkeys(["Left?team=0", "Right?team=1"], "random play")
    assert run.elo["Left"] > 1000 > run.elo["Right"]
    assert len(list(run.folder.glob("behaviors/Left/snapshots/*.onnx"))) == 7
    assert (run.folder / "behaviors/Left/elo.png").is_file()


def test_self_play_waits_for_a_team_that_begins_late():
    class Slow(games.Duel):
        def build(self):
            super().build()
            self.right.disable(slice(None))

        def update(self):
            if self.tick == 20:
                self.right.enable(slice(None))

    run = training.train(Slow, quick(steps=200), self_play=True, eval_episodes=0)
    assert run.steps == {"Left": 200, "Right": 200}


def test_opponents_come_from_the_window(rounds):
    given = {"save_steps": 100, "swap_steps": 1, "window": 2, "play_against_latest_model_ratio": 0}
    ages = set()
    for loop in rounds("TicTacToe", quick(steps=500, self_play=given, summary_freq=20), seed=0):
        names = list(loop.state.self_play.pools["TicTacToe"].ratings.snapshots)
        (file,) = loop.last_request.opponents.values()
        ages.add(len(names) - names.index(file.name))
    assert ages == {1, 2}


def test_the_latest_model_has_the_present_weights_and_its_steps_do_not_count(monkeypatch):
    choose = ActorCopy.choose
    versions = {"TicTacToe?team=0": set(), "TicTacToe?team=1": set()}
    decisions = []

    def note(actor, asking):
        choices, memories = choose(actor, asking)
        versions[asking.episodes[0].behavior].update(choices.versions.tolist())
        decisions.append(len(memories))
        return choices, memories

    monkeypatch.setattr(ActorCopy, "choose", note)
    config = quick(steps=600, self_play={"play_against_latest_model_ratio": 1})
    run = training.train("TicTacToe", config, seed=0, eval_episodes=0)
    assert list(versions.values()) == [{0, 1, 2}] * 2 and sum(decisions) > 1000
    assert run.elo["TicTacToe"] == pytest.approx(1200)


def test_a_win_between_equals_moves_both_ratings_by_a_half(tmp_path):
    pool = SnapshotPool(tmp_path)
    pool.add(Path(models.noisy(tmp_path / "model")).read_bytes(), 0)
    pool.rate(1, pool, pool.draw(np.random.default_rng(0), window=1, latest_share=0))
    assert (pool.ratings.elo, pool.ratings.snapshots) == (1200.5, {"0.onnx": 1199.5})
