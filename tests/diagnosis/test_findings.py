"""`survey` and `inspect` name a game's mistake, and leave sound games alone."""

import json
import math

import chase
import pytest

from mla_gym import survey
from mla_gym.evaluation.scores import Scores, lead_of
from mla_gym.scenes import VectorSensor


def kinds(scene, **options):
    return [finding.kind for finding in survey(scene, seconds=600, seed=0, **options).findings]


@pytest.mark.parametrize(
    ("game", "kind", "evidence"),
    [
        (chase.Blind, "constant_observation", "blind"),
        (chase.BlindWithAStack, "constant_observation", "blind"),
        (chase.OneSensorStuck, "constant_observation", "through 'Enemy' never"),
        (chase.FarFromTheOrigin, "large_observation", "Value 1 (from 0)"),
        (chase.Unpaid, "constant_reward", "earned 0,"),
        (chase.OnlyTheClock, "constant_reward", "earned -0."),
        (chase.CheapFall, "rewards_quitting", "ran out of time earned -1"),
    ],
)
def test_a_mistake_draws_just_its_own_finding(game, kind, evidence):
    (finding,) = survey(game, seconds=600, seed=0).findings
    assert (finding.kind, finding.behavior) == (kind, "Walk?team=0")
    assert evidence in finding.message


def test_only_a_longer_look_shows_that_episodes_are_endless():
    assert not survey(chase.Endless, seed=0).findings
    assert kinds(chase.Endless) == ["endless_episodes"]


@pytest.mark.parametrize(
    "game",
    [
        chase.Walk,
        chase.QuietSensors,
        chase.OneGlitch,
        chase.Survival,
        chase.RaceAgainstTime,
        chase.RaceWithoutAPrize,
        chase.CostlyFall,
        chase.LongAndPaidAtTheEnd,
        chase.PaidOnlyAtTheGoal,
        chase.ManyQuickFailures,
        chase.OwnTimer,
        "Arena",
        "BalanceBall",
        "Corridor",
        "GridWorld",
        "TicTacToe",
    ],
)
def test_a_sound_game_draws_no_finding(game):
    assert kinds(game) == []


def test_a_sensor_that_changes_only_between_episodes_is_not_stuck():
    class OneTargetForEachEpisode(chase.Endless):
        count = 1
        max_step = 400

        def sensors(self):
            target = VectorSensor(1, lambda rows: [[0.5 + self.tick // 400]], name="Target")
            return [*super().sensors(), target]

    assert not survey(OneTargetForEachEpisode, seed=0).findings


def test_a_policy_that_always_wins_is_not_blamed_for_its_constant_reward():
    class NoClock(chase.Walk):
        def reward(self, distance):
            return 1.0 * (distance < 0.1)

    assert kinds(NoClock, fallback=lambda seen: -(5 * seen).clip(-1, 1)) == []


@pytest.mark.parametrize(
    "scene", ["Reach", "Units", "Wall", "Dungeon", "Cue", "Nim", "Duel", "Ammo"]
)
def test_unitys_games_draw_no_finding(rig, scene):
    assert kinds(rig(scene)) == []


def test_inspect_shows_ranges_rewards_endings_and_findings(cli):
    scene = f"{chase.__file__}:CheapFall"
    report = json.loads(cli("inspect", scene, "--seed", 0, "--json"))
    (behavior,) = report["behaviors"].values()
    play = behavior["random_play"]
    assert behavior["sensors"][0]["range"] == pytest.approx([-1.2, 1.2], abs=0.11)
    assert (play["rewards"]["lowest"], play["rewards"]["highest"]) == (
        pytest.approx(-1, abs=0.5),
        1,
    )
    assert play["ended_by_the_game"] > play["cut_off"] > 0 and -15 < play["mean_return"] < -3
    (finding,) = report["findings"]
    assert finding.keys() == {"kind", "behavior", "message"}
    text = cli("inspect", scene, "--seed", 0)
    assert finding["message"] in text and "Return of random play" in text
    assert "No findings" in cli("inspect", "Corridor")


def test_a_lead_is_counted_in_standard_errors():
    assert lead_of(Scores([4, 6]), Scores([2, 2])) == pytest.approx(3)
    assert lead_of(Scores([0, 0]), Scores([0, 0])) == 0
    assert lead_of(Scores([0, 0]), Scores([1, 1])) == -math.inf
