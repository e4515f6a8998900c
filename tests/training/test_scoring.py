"""The final scoring keeps to its time, and gives only advice that its episodes bear out."""

import json
import time
from pathlib import Path

import games
import pytest
from builds import HELPERS
from games import quick

import mla_gym
from mla_gym import MLAGymWarning, training
from mla_gym.evaluation.sampling import Episode, Sample, fair_episodes
from mla_gym.evaluation.scores import Scores, differ_clearly
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.time_limit import TimeLimit
from mla_gym.training.workers import worker

GAMES = HELPERS / "games.py"


class Slow(games.Steady):
    count = 1

    def update(self):
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("given", "trained", "scoring"),
    [
        ({}, 5, 10),
        ({}, 600, 120),
        ({"eval_episodes": 24}, 600, float("inf")),
        ({"eval_episodes": 24, "minutes": 1}, 600, 60),
    ],
)
def test_scoring_gets_a_fifth_of_the_time_unless_the_user_says_more(given, trained, scoring):
    limit = TimeLimit(RunSettings(**given))
    assert limit.seconds_to_score(trained) == pytest.approx(scoring, abs=1)


@pytest.mark.parametrize(
    ("given", "reserve"),
    [({"minutes": 10}, 60), ({"minutes": 120}, 300), ({"minutes": 10, "eval_episodes": 0}, 0)],
)
def test_a_time_limit_leaves_room_for_the_scoring(given, reserve):
    limit = TimeLimit(RunSettings(**given))
    assert limit.deadline - limit.end_of_training == pytest.approx(reserve)


def test_a_scoring_that_runs_out_of_time_keeps_whole_episodes_and_shows_its_progress(trainer_of):
    shares = []
    options = {"progress": lambda now: shares.append(now.scored)}
    run = trainer_of(Slow, quick(steps=10), clock=lambda: 10 * time.monotonic(), **options).run()
    for scores in (run.deterministic_scores, run.sampled_scores):
        assert set(scores["Steady?team=0"].returns) == {10}
        assert len(scores["Steady?team=0"].returns) < 24
    shares = [share for share in shares if share is not None]
    assert shares == sorted(shares) and len(set(shares)) > 2 and shares[-1] == 1


def test_of_a_scoring_that_was_cut_short_the_quick_episodes_do_not_count():
    early, quick_win = Episode(1, 0, 5), Episode(3, 1, 1)
    assert fair_episodes([Sample([early, quick_win]), Sample([], oldest_open=3)]) == [early]
    assert fair_episodes([Sample([early, early, quick_win], oldest_open=3)], latest=1) == [early]


def test_ctrl_c_skips_the_scoring_and_a_requeued_job_makes_up_for_it():
    def interrupt(now):
        if now.scored is not None:
            raise KeyboardInterrupt

    run = training.train(Slow, quick(steps=10), progress=interrupt, out="run")
    assert run.models and not run.scores and not Path("run/scores.json").exists()
    run = training.train(Slow, quick(steps=10), out="run", if_taken="continue", eval_episodes=1)
    assert run.scores["Steady?team=0"].returns == [10]


def test_a_crash_leaves_no_cut_episode_in_the_scores():
    class CrashesOnce(games.Steady):
        has_crashed = False

        def update(self):
            if self.tick == 25 and not CrashesOnce.has_crashed:
                CrashesOnce.has_crashed = True
                raise mla_gym.PlayerExitedError("It has crashed.")

    with pytest.warns(MLAGymWarning, match="Relaunching"):
        run = training.train(CrashesOnce, quick(steps=40))
    assert run.deterministic_scores["Steady?team=0"].returns == [10] * 24


@pytest.mark.parametrize(
    ("first", "second", "is_clear"),
    [
        ([1, 1], [1, 1], False),
        ([0.1 + 0.2] * 2, [0.3] * 2, False),
        ([0, 1, 1, 1], [0, 0, 1, 1], False),
        ([5], [1, 1], False),
        ([], [1, 1], False),
        ([0, 1, 1, 1] * 25, [0, 0, 1, 1] * 25, True),
    ],
)
def test_only_a_difference_beyond_chance_is_clear(first, second, is_clear):
    assert differ_clearly(Scores(first), Scores(second)) == is_clear


@pytest.mark.parametrize(("game", "steps", "advice"), [("Aim", 3000, "on"), ("Steady", 40, None)])
def test_advice_on_deterministic_inference_needs_a_clear_difference(cli, game, steps, advice):
    Path("a.yaml").write_text(json.dumps(quick(steps=steps)))
    trained = cli("train", "a.yaml", "--env", f"{GAMES}:{game}", "--seed", 0, "--out", "run")
    for text in (trained, cli("inspect", "run")):
        assert ("turn Deterministic Inference on" in text) == bool(advice)
        assert "turn Deterministic Inference off" not in text
    assert ("no clear difference" in trained) != bool(advice)


def test_the_scoring_goes_on_for_as_long_as_episodes_end(monkeypatch):
    monkeypatch.setattr(worker, "MOST_SCORED_STEPS", 25)
    run = training.train(games.Steady, quick(steps=40), eval_episodes=40)
    assert run.scores["Steady?team=0"].returns == [10] * 40


def test_where_no_episode_ends_the_cure_is_named_and_no_advice_given(cli, monkeypatch):
    class Endless(games.Steady):
        max_step = 0

    monkeypatch.setattr(worker, "MOST_SCORED_STEPS", 50)
    with pytest.warns(MLAGymWarning, match="Max Step.*EndEpisode"):
        training.train(Endless, quick(steps=40), out="run")
    shown = cli("inspect", "run")
    assert "Max Step" in shown and "Deterministic" not in shown
    config = quick(steps=40) | {"checkpoint_settings": {"inference": True}}
    with pytest.warns(MLAGymWarning, match="Max Step.*EndEpisode"):
        training.train(Endless, config, resume="run")


def test_inference_counts_neither_cut_episodes_nor_only_the_quick_ones():
    class Uneven(games.Steady):
        """One agent's episodes have a single step. The game crashes once."""

        has_crashed = False

        def update(self):
            self.agents.end_episode([0])
            if self.tick == 5 and not Uneven.has_crashed:
                Uneven.has_crashed = True
                raise mla_gym.PlayerExitedError("It has crashed.")

    training.train(games.Steady, quick(steps=8), out="run", eval_episodes=0)
    config = quick(steps=4 * 24) | {"checkpoint_settings": {"inference": True}}
    with pytest.warns(MLAGymWarning, match="Relaunching"):
        returns = training.train(Uneven, config, resume="run").scores["Steady?team=0"].returns
    assert set(returns) == {1, 10} and returns.count(10) == 3 and returns.count(1) <= 15
