"""One rule says who has won, in scoring, in training and with Stable-Baselines3."""

import games
import pytest
from games import quick
from stable_baselines3 import PPO

import mla_gym
from mla_gym import sb3, training
from mla_gym.evaluation.games import Ending, Games


def pair(instance=0):
    judge = Games()
    judge.join(1, 0, group_id=7)
    judge.join(2, instance, group_id=7)
    return judge


@pytest.mark.parametrize(
    ("last_steps", "outcome"),
    [
        ([(0.01, False), (0, False)], 1),
        ([(0, False), (0, False)], 0.5),
        ([(1, False), (-5, False)], 0),
        ([(1, False), (1, True)], None),
    ],
)
def test_a_group_is_judged_once_by_the_agents_that_end_last(last_steps, outcome):
    endings = [Ending(agent, *step) for agent, step in enumerate(last_steps, 1)]
    assert list(pair().end(endings).values()) == [outcome]


def test_an_early_death_decides_nothing():
    judge = pair()
    assert judge.end([Ending(1, -9, False)]) == {}
    assert list(judge.end([Ending(2, 1, False)]).values()) == [1]


def test_groups_of_two_instances_that_share_an_id_play_two_games():
    outcomes = pair(instance=1).end([Ending(1, 1, False), Ending(2, -1, False)])
    assert list(outcomes.values()) == [1, 0]


def test_evaluate_finds_the_team_that_always_wins():
    played = mla_gym.evaluate(games.Rout).behaviors
    assert [played[f"Rout?team={team}"].outcomes for team in (0, 1)] == [[1] * 4, [0] * 4]


def test_the_trainer_rates_each_game_once_in_each_instance(tmp_path):
    self_play = {"save_steps": 10**5, "play_against_latest_model_ratio": 0}
    config = quick("poca", steps=600, self_play=self_play)
    run = training.train(games.Rout, config, instances=2, seed=0, eval_episodes=18, out=tmp_path)
    episodes = len(training.summarize_run(run.folder).behaviors["Rout"].episodes())
    assert run.elo["Rout"] - 1200 == pytest.approx(0.5 * episodes / 3, abs=0.6)
    assert run.scores["Rout?team=0"].outcomes == [1] * 6


def test_stable_baselines_rates_each_game_once_in_each_instance(tmp_path, closing):
    env = closing(sb3.make_vec_env(games.Rout, 6, behavior="Rout?team=0", unaligned="pad", seed=0))
    callback = sb3.SelfPlayCallback(tmp_path, latest_share=0)
    model = PPO("MlpPolicy", env, n_steps=128, n_epochs=1).learn(1, callback)
    wins = sum(episode["r"] > 0 for episode in model.ep_info_buffer)
    assert wins > 8 and callback.elo - 1200 == pytest.approx(0.5 * wins, abs=0.3)
