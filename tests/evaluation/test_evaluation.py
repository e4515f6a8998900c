"""`evaluate` and `survey`, on scenes whose answers are known."""

import json
from pathlib import Path

import games
import models
import numpy as np
import probes
import pytest
from builds import HELPERS

import mla_gym
from mla_gym.evaluation.sampling import EpisodeSampler
from mla_gym.protocol.stats import StatTotals
from mla_gym.side_channels import StatsAggregationMethod


def test_each_agent_plays_its_share_of_the_episodes():
    result = mla_gym.evaluate(probes.Echo, episodes=6)
    # On zero actions an episode earns its number of ticks. The first two agents get one more.
    assert sorted(result.behaviors["Echo?team=0"].returns) == [12, 12, 17, 23, 23, 31]
    assert result.behaviors["Echo?team=0"].lengths[0] == 3
    assert result.stats == {"Probe/Acts": 4}


def test_a_behavior_that_appears_late_is_scored():
    result = mla_gym.evaluate(probes.Late, episodes=40)
    assert {name: len(each.returns) for name, each in result.behaviors.items()} == {
        "Boss?team=0": 40,
        "Late?team=0": 40,
    }


def test_a_named_behavior_is_waited_for_and_only_named_ones_are_scored(rig):
    result = mla_gym.evaluate(rig("Late"), policies={"Boss": lambda seen: seen}, episodes=2)
    assert list(result.behaviors) == ["Boss?team=0"]
    assert result.behaviors["Boss?team=0"].mean_return > 0.9


def test_an_agent_that_appears_late_gets_its_share():
    returns = mla_gym.evaluate(probes.Spawning, episodes=40).behaviors["Spawning?team=0"].returns
    assert [returns.count(ticks) for ticks in (12, 23, 17, 31)] == [10] * 4


def test_an_agent_that_stays_away_gives_up_its_share():
    sampler = EpisodeSampler(4)
    sampler.add(np.zeros(2), np.array([False, False]), np.array([True, True]))
    sampler.add(np.array([1, 5]), np.array([True, True]), np.array([True, False]))
    for _ in range(510):
        sampler.add(np.array([1, 0]), np.array([True, False]), np.array([True, False]))
    assert [episode.total_reward for episode in sampler.episodes] == [1, 5, 1, 1]


def test_a_fallback_plays_what_it_fits_and_is_refused_if_that_is_nothing(tmp_path):
    model = models.noisy(tmp_path / "a.onnx")
    assert list(mla_gym.evaluate(probes.Late, fallback=model, episodes=40).behaviors) == [
        "Late?team=0"
    ]
    with pytest.raises(mla_gym.ModelError, match="does not fit"):
        mla_gym.evaluate("Corridor", fallback=model)


def test_running_out_of_steps_is_told():
    with pytest.warns(mla_gym.MLAGymWarning, match="Only 1 of 4 episodes") as caught:
        result = mla_gym.evaluate(probes.Echo, episodes=4, max_steps=3)
    assert (result.steps, caught[0].message.options) == (3, ("max_steps",))
    with pytest.raises(mla_gym.UsageError, match="names 'Nobody'"):
        mla_gym.evaluate(probes.Echo, policies={"Nobody": print}, max_steps=3)


def test_stats_are_combined_as_the_game_asks():
    totals = StatTotals()
    for value in (1, 2, float("nan"), 6):
        totals.add({method.name: [(value, method)] for method in StatsAggregationMethod})
    assert totals.values() == {"AVERAGE": 3, "HISTOGRAM": 3, "MOST_RECENT": 6, "SUM": 9}


@pytest.mark.parametrize(
    ("scene", "agents", "aligned", "masks"),
    [
        (probes.Echo, 4, True, False),
        (probes.Desync, 4, False, False),
        (probes.Masked, 2, True, True),
    ],
)
def test_a_survey_tells_what_only_playing_can(scene, agents, aligned, masks):
    (seen,) = mla_gym.survey(scene).behaviors.values()
    assert (seen.agents, seen.aligned, seen.masks_seen) == (agents, aligned, masks)


def test_behavior_narrows_what_is_scored():
    policies = {f"TicTacToe?team={team}": mla_gym.RandomPolicy() for team in (0, 1)}
    result = mla_gym.evaluate("TicTacToe", policies=policies, behavior="TicTacToe?team=0")
    assert list(result.behaviors) == ["TicTacToe?team=0"] and result.steps <= 12 * 5


def test_the_first_episodes_of_a_build_lose_no_decision(rig):
    # Cue shows its sign in an episode's first observation alone, which a later reset would skip.
    seen = []

    def watch(observation):
        seen.append(np.array(observation))
        return 0

    mla_gym.evaluate(rig("Cue"), policies={"Cue": watch}, episodes=32)
    np.testing.assert_array_equal(np.array(seen[:32])[:, :2].sum(1), 1)


def test_evaluate_takes_what_the_command_takes_and_scores_alike(cli, train):
    scene = f"{HELPERS / 'probes.py'}:Late"
    train(scene, "--out", "run", "--steps", 400)
    for flag, options in [
        ("run", {"fallback": "run"}),
        ("Boss=run", {"policies": {"Boss": Path("run")}}),
        ("random", {"fallback": "random"}),
        ("Late=random", {"policies": {"Late": "random"}}),
    ]:
        printed = json.loads(cli("run", scene, "--policy", flag, "--seed", 1, "--json"))
        result = mla_gym.evaluate(probes.Late, seed=1, **options)
        assert {name: each.returns for name, each in result.behaviors.items()} == {
            name: each["returns"] for name, each in printed["behaviors"].items()
        }
        assert ("Boss?team=0" in result.behaviors) == flag.endswith("run")


def test_an_env_takes_the_word_random_too(closing):
    env = closing(mla_gym.UnityEnv("TicTacToe", policies={"TicTacToe?team=1": "random"}))
    replies = set()
    for seed in range(8):
        env.reset(seed=seed)
        replies.add(env.step(4)[0][9:].argmax())
    assert len(replies) > 2


class Reporting(probes.Masked):
    """Records each episode's length when it ends, and each agent's presence on every tick."""

    limits = ((2, False), (3, False), (12, True), (6, False))

    def on_action(self, agents, rows, actions):
        for row in rows:
            self.record_stat("Ticks", 1, StatsAggregationMethod.SUM)
            if self.state[row, probes.ACTS] + 1 == self.limits[row][0]:
                self.record_stat("Length", self.limits[row][0])
                self.record_stat("Episodes", 1, StatsAggregationMethod.SUM)
        super().on_action(agents, rows, actions)


@pytest.mark.parametrize("episodes", [1, 3, 4, 10])
def test_stats_cover_the_same_episodes_as_the_returns(episodes):
    result = mla_gym.evaluate(Reporting, episodes=episodes)
    (scores,) = result.behaviors.values()
    assert result.stats["Episodes"] == episodes
    assert result.stats["Length"] == pytest.approx(scores.mean_length)
    assert result.stats["Ticks"] == pytest.approx(sum(scores.lengths))


@pytest.mark.parametrize("episodes", [5, 20])
@pytest.mark.parametrize(
    ("game", "behavior", "stat"),
    [("Duel", "Kicker?team=0", "Goal"), ("Nim", "Nim?team=0", "FirstWins")],
)
def test_a_share_of_wins_on_unity_is_that_of_the_returns(rig, game, behavior, stat, episodes):
    result = mla_gym.evaluate(
        rig(game), fallback="random", episodes=episodes, seed=0, behavior=behavior
    )
    wins = np.greater(result.behaviors[behavior].returns, 0)
    assert result.stats[stat] == pytest.approx(wins.mean())


def test_an_episode_that_a_crash_cuts_off_is_neither_counted_nor_recorded(tmp_path):
    class CrashesOnce(games.Steady):
        has_crashed = False

        def update(self):
            if self.tick == 13 and not CrashesOnce.has_crashed:
                CrashesOnce.has_crashed = True
                raise mla_gym.PlayerExitedError("It has crashed.")

    with pytest.warns(mla_gym.MLAGymWarning, match="Relaunching"):
        result = mla_gym.evaluate(CrashesOnce, max_restarts=1, record=tmp_path / "a.demo")
    assert result.behaviors["Steady?team=0"].returns == [10] * 12
    recorded = mla_gym.read_demo(result.recordings[0]).episodes
    assert [episode.total_reward for episode in recorded] == [10] * 12


def test_a_relaunch_that_cannot_start_is_one_more_restart():
    launches = []

    class Frail(games.Steady):
        def build(self):
            launches.append(self)
            if len(launches) == 2:
                raise mla_gym.LaunchError("The port is taken.")
            super().build()

        def update(self):
            if len(launches) == 1 and self.tick == 3:
                raise mla_gym.PlayerExitedError("It has crashed.")

    with pytest.warns(mla_gym.MLAGymWarning, match="Relaunching"):
        result = mla_gym.evaluate(Frail, max_restarts=2)
    assert result.behaviors["Steady?team=0"].returns == [10] * 12 and len(launches) == 3
