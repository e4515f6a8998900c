"""Intervals of the mean, and win rates."""

import json

import games
import numpy as np
import pytest
import scipy.stats
from builds import HELPERS

import mla_gym
from mla_gym import training
from mla_gym.evaluation.scores import Scores
from mla_gym.scenes import VectorSensor


def test_the_interval_is_students_and_needs_two_episodes():
    returns = [1.0, 2.0, 4.0]
    expected = scipy.stats.ttest_1samp(returns, 0).confidence_interval(0.95)
    assert Scores(returns).interval == pytest.approx(tuple(expected))
    assert Scores([3.0, 3.0]).interval == (3, 3)
    assert Scores([3.0]).interval is None and Scores().interval is None


class Skirmish(mla_gym.Scene):
    """Two groups of three win in turn. Two of the losers die before the end."""

    def build(self):
        sensor = VectorSensor(1, lambda rows: np.ones((len(rows), 1)))
        actions = mla_gym.ActionSpec(1)
        self.teams = [self.add_agents("Side", 3, [sensor], actions, team=n) for n in (0, 1)]
        for agents in self.teams:
            agents.group_ids[:] = 1 + agents.team

    def on_action(self, agents, rows, actions):
        pass

    def update(self):
        game, age = divmod(self.tick, 4)
        winners, losers = self.teams[game % 2], self.teams[1 - game % 2]
        if age == 1:
            losers.disable(np.arange(2))
        elif age == 3:
            winners.add_group_reward(np.arange(3), 1)
            winners.end_episode(np.arange(3))
            losers.add_group_reward(np.array([2]), -1)
            losers.end_episode(np.array([2]))
            losers.enable(np.arange(2))


def test_a_group_wins_or_loses_once_however_many_of_it_survive():
    played = mla_gym.evaluate(Skirmish, episodes=12).behaviors
    assert played["Side?team=0"].outcomes == [1, 0, 1, 0]
    assert played["Side?team=1"].outcomes == [0, 1, 0, 1]
    assert played["Side?team=0"].win_rate == 0.5


def test_the_final_scores_leave_out_the_game_that_is_under_way(tmp_path):
    run = training.train(Skirmish, games.quick(steps=12), out=tmp_path, eval_episodes=12)
    outcomes = [each.outcomes for each in run.scores.values()]
    assert sorted(outcomes) == [[0, 1, 0, 1], [1, 0, 1, 0]]


def test_a_timeout_is_no_win_and_one_team_has_no_win_rate():
    class Stalemate(Skirmish):
        def update(self):
            for agents in self.teams:
                agents.add_group_reward(np.arange(3), 0.1)
                agents.end_episode(np.arange(3), interrupted=True)

    scores = mla_gym.evaluate(Stalemate, episodes=6).behaviors["Side?team=0"]
    assert (scores.outcomes, scores.win_rate, scores.points) == ([0.5, 0.5], 0, 0.5)
    assert mla_gym.evaluate(games.Aim).behaviors["Aim?team=0"].win_rate is None


def test_a_group_that_never_ends_together_is_not_waited_for_without_end():
    class Relay(Skirmish):
        def update(self):
            for agents in self.teams:
                agents.end_episode(np.array([self.tick % 3]))

    result = mla_gym.evaluate(Relay, episodes=6)
    assert result.steps < 600 and result.behaviors["Side?team=0"].win_rate is None


def test_the_win_rate_agrees_with_a_game_of_unitys_c_sharp(rig):
    played = mla_gym.evaluate(rig("Duel"), fallback="random", episodes=400, seed=0)
    keeper, striker = (played.behaviors[name] for name in sorted(played.behaviors))
    assert striker.win_rate == pytest.approx(played.stats["Goal"], abs=0.01)
    assert keeper.win_rate == pytest.approx(1 - striker.win_rate)


def test_run_labels_its_interval_and_shows_who_won(cli):
    words = ["run", f"{HELPERS / 'games.py'}:Duel", "--policy", "random", "--seed", 0]
    left = json.loads(cli(*words, "--json"))["behaviors"]["Left?team=0"]
    assert left["interval_95"] == list(Scores(left["returns"]).interval)
    assert left["win_rate"] == left["returns"].count(1) / 12
    printed = cli(*words)
    assert "95% interval" in printed and "{:.2f} to {:.2f}".format(*left["interval_95"]) in printed
    assert f"{left['win_rate']:.0%}" in printed


class Lottery(games.Pairs):
    """Each group draws a prize, which both of its members get."""

    def on_action(self, agents, rows, actions):
        if self.tick % 2:
            agents.add_group_reward(rows, np.repeat(self.rng.random(8), 2))
            agents.end_episode(rows)


def test_teammates_count_as_one_in_the_interval():
    scores = mla_gym.evaluate(Lottery, episodes=48, seed=0).behaviors["Pair?team=0"]
    prizes = sorted(set(scores.returns))
    assert len(prizes) == 24
    assert scores.interval == pytest.approx(Scores(prizes).interval)


def test_the_games_of_joined_records_stay_apart():
    group = Scores([1, 1, 3, 3], games=[0, 0, 2, 2])
    assert Scores.join([group, Scores([5]), group]).games == [0, 0, 2, 2, 4, 5, 5, 7, 7]
    assert Scores.join([Scores([1]), Scores([2])]).games == []


def test_a_run_of_groups_has_an_interval_only_where_it_knows_the_games(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = games.quick(steps=640)
    training.train(Lottery, config, instances=2, eval_episodes=64, out="scored", seed=0)
    scores = training.summarize_run("scored").behaviors["Pair"].final_scores
    assert scores.interval == pytest.approx(Scores(sorted(set(scores.returns))).interval)
    training.train(Lottery, config, eval_episodes=0, out="unscored")
    (row,) = training.compare("unscored").behaviors["Pair"]
    assert row.mean_return is not None and row.interval is None
