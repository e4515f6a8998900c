"""The order in which checkpoints, models, runs and trials are ranked."""

import itertools

from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import Scores


def test_the_first_figure_that_differs_decides():
    ascending = [
        Score(lesson=9),
        Score(lesson=0, is_reliable=False, mean_return=99),
        Score(lesson=0, mean_return=-1),
        Score(lesson=0, mean_return=0),
        Score(lesson=1, is_reliable=False, mean_return=-99),
        Score(points=0, mean_return=5),
        Score(points=0.5, mean_return=-5),
    ]
    assert all(worse < better for worse, better in itertools.combinations(ascending, 2))


def test_any_episodes_are_better_than_none():
    assert Score.of(Scores([-1e9])) > Score.of(Scores()) == Score()


def test_several_seeds_have_their_mean_return_in_the_lesson_that_all_have_reached():
    seeds = [Score(lesson=2, mean_return=1), Score(lesson=1, mean_return=3), Score()]
    assert Score.mean_of(seeds) == Score(lesson=1, mean_return=2)
