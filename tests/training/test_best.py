"""Each checkpoint carries its score, and the best is kept, shown and exported."""

import json
import shutil
from pathlib import Path

import games
import numpy as np
import pytest
from games import quick

from mla_gym import MLAGymWarning, UsageError, training
from mla_gym.training.checkpoints.manifests import CheckpointScore, Manifest, best_of, worth_keeping
from mla_gym.training.reports.recent_returns import RecentReturns
from mla_gym.trajectories.records import EpisodeResult

RUN = Path("run")
SELF_PLAY = {"save_steps": 160, "team_change": 320, "swap_steps": 200}
FORMAT_2 = Path(__file__).parent / "format_2"


class Peak(games.Aim):
    """Whatever an agent does, it earns most around step 320, and 10 less in each later lesson."""

    def reward(self, rows, actions):
        return -abs(self.tick // 10 - 1) - 10 * self.parameter("level", 0)


def train(scene, config, **options):
    return training.train(scene, config, **{"out": RUN, "eval_episodes": 0, "seed": 0} | options)


def checkpoints(behavior="Aim"):
    stored = training.summarize_run(RUN).behaviors[behavior].checkpoints
    return {steps: score for steps, _, score in stored}


def test_the_best_checkpoint_outlasts_keep_checkpoints_and_a_resumption(cli):
    run = train(Peak, quick(steps=800, checkpoint_interval=160, keep_checkpoints=1))
    assert run.best_steps == {"Aim": 320}
    assert {steps: each.mean_return for steps, each in checkpoints().items()} == {320: 0, 800: -3}
    training.train(Peak, resume=RUN, steps=816, eval_episodes=0)
    assert list(checkpoints()) == [320, 816]
    cli("export", RUN, "--step", "best", "--out", "models")
    assert Path("models/Aim-320.onnx").read_bytes() == (RUN / "checkpoints/320.onnx").read_bytes()


def test_only_the_furthest_lesson_counts_and_only_its_own_episodes():
    criteria = {"behavior": "Aim", "measure": "progress", "threshold": 0.5}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    config = quick(steps=800, checkpoint_interval=160, keep_checkpoints=1, summary_freq=16)
    run = train(Peak, config | {"environment_parameters": {"level": {"curriculum": lessons}}})
    assert run.best_steps == {"Aim": 480}
    score = checkpoints()[480]  # of whose 64 episodes 16 had begun ahead of the lesson
    assert (score.lesson, score.episodes, score.mean_return) == (1, 48, -11)


class Race(games.Steady):
    """A quarter of the episodes are won at once. The rest are lost, but only after 40 steps."""

    count = 64
    max_step = 40

    def build(self):
        super().build()
        self.wins = np.zeros(self.count, bool)

    def on_episode_begin(self, agents, rows):
        self.wins[rows] = self.rng.random(len(rows)) < 0.25

    def on_action(self, agents, rows, actions):
        agents.add_reward(rows[self.wins[rows]], 1)
        agents.end_episode(rows[self.wins[rows]])


def test_no_score_rests_on_quick_wins_after_a_start_a_new_lesson_or_a_resumption():
    criteria = {"behavior": "Steady", "measure": "progress", "threshold": 0.45}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    config = quick(steps=16_000, checkpoint_interval=1000, keep_checkpoints=-1)
    config |= {"environment_parameters": {"level": {"curriculum": lessons}}}
    config["default_settings"]["hyperparameters"] |= {"batch_size": 256, "num_epoch": 1}
    train(Race, config, instances=2)
    training.train(Race, resume=RUN, steps=23_000, eval_episodes=0)
    scores = [score for score in checkpoints("Steady").values() if score.episodes]
    assert {score.lesson for score in scores} == {0, 1} and len(scores) >= 6
    assert [score.mean_return for score in scores] == pytest.approx([0.25] * len(scores), abs=0.15)


def test_one_endless_episode_does_not_hold_back_the_others_for_ever():
    recent = RecentReturns()
    means = []
    for start in range(1, 300):
        recent.add(
            [EpisodeResult("A", 1, start, 1, 5, 0, False, 5, False)], open_starts=[0, start + 1]
        )
        means.append(recent.mean)
    assert means[150] is None and means[-1] == 5


def test_a_few_lucky_episodes_beat_no_full_window_and_a_tie_goes_to_the_newer():
    steady = CheckpointScore(episodes=100, mean_return=1)
    lucky = CheckpointScore(episodes=2, mean_return=5)
    assert best_of({1: steady, 2: steady, 3: lucky, 4: CheckpointScore()}) == 2
    assert best_of({3: lucky}) == 3 and best_of({4: CheckpointScore()}) is None


@pytest.mark.parametrize(
    "earlier",
    [
        CheckpointScore(elo=1200),
        CheckpointScore(episodes=99, mean_return=5, conditions="a"),
        CheckpointScore(episodes=99, mean_return=5),  # of format 3
    ],
)
def test_a_score_is_ranked_only_against_its_own_kind_and_each_kind_keeps_its_best(earlier):
    later = CheckpointScore(episodes=99, mean_return=1, conditions="b")
    scores = {1: earlier, 2: later, 3: later.model_copy(update={"mean_return": 0})}
    manifests = [Manifest(steps={"A": at}, scores={"A": score}) for at, score in scores.items()]
    assert best_of(scores) == 2 and worth_keeping(manifests, {"A": 1}) == {1, 2, 3}


def test_returns_under_another_parameter_are_not_ranked_against_the_earlier_ones():
    train(Peak, quick(steps=320, checkpoint_interval=160))
    run = training.train(Peak, resume=RUN, steps=800, parameters={"level": 1}, eval_episodes=0)
    assert run.best_steps == {"Aim": 640}


def test_a_tournament_decides_only_while_the_newest_checkpoint_has_been_in_it():
    played = {1: CheckpointScore(elo=1, points=0.9), 2: CheckpointScore(elo=2, points=0.1)}
    assert best_of(played) == 1
    assert best_of(played | {3: CheckpointScore(elo=0)}) == 2


def test_under_self_play_the_checkpoints_play_each_other():
    """A higher number wins Duel, so an actor that is taught the opposite gets ever worse."""
    wrong_way = {"extrinsic": {"strength": -1}}
    config = quick(steps=1280, self_play=SELF_PLAY, reward_signals=wrong_way)
    run = train(games.Duel, config, checkpoint_every=320, eval_episodes=400)
    points = {steps: each.points for steps, each in checkpoints("Left").items()}
    assert run.best_steps["Left"] == 320 and points[320] > points[1280] + 0.05
    models = training.export_run(RUN, step="best", out="models")
    assert [each.name for each in models] == [
        "Left-320.onnx",
        f"Right-{run.best_steps['Right']}.onnx",
    ]


def test_a_checkpoint_whose_model_was_moved_away_sits_the_tournament_out():
    config = quick(steps=480, self_play=SELF_PLAY)
    train(games.Duel, config, checkpoint_every=160)
    (RUN / "behaviors/Left/checkpoints/160.onnx").unlink()
    train(games.Duel, config, if_taken="continue", eval_episodes=4)
    assert [steps for steps, each in checkpoints("Left").items() if each.points is None] == [160]


def test_without_a_tournament_the_ratings_decide_and_the_user_is_told():
    train(games.Duel, quick(steps=640, self_play=SELF_PLAY), checkpoint_every=160)
    ratings = {steps: each.elo for steps, each in checkpoints("Left").items()}
    with pytest.warns(MLAGymWarning, match="ratings decide"):
        (model,) = training.export_run(RUN, step="best", behavior="Left")
    assert ratings[int(model.stem)] == max(ratings.values())


def test_no_export_of_a_step_overwrites_another_model():
    for seed, folder in enumerate("ab"):
        train(games.Aim, quick(steps=512), checkpoint_every=256, out=folder, seed=seed)
    for folder, step in [("a", 256), ("a", 512), ("b", 512), ("a", 505)]:
        training.export_run(folder, step=step, out="models")
    names = sorted(path.name for path in Path("models").iterdir())
    assert names == ["Aim-256.onnx", "Aim-512-2.onnx", "Aim-512.onnx"]
    assert Path("models/Aim-512.onnx").read_bytes() == Path("a/Aim.onnx").read_bytes()
    with pytest.raises(UsageError, match="or best; got 'last'"):
        training.export_run("a", step="last")
    with pytest.raises(UsageError, match="names a folder"):
        training.export_run("a", out="best.onnx")


def test_inspect_shows_the_settings_the_checkpoints_and_the_final_scores(cli):
    run = train(Peak, quick(steps=480), checkpoint_every=160, eval_episodes=16)
    report = json.loads(cli("inspect", RUN, "--json"))["trained"]["Aim"]
    assert [each["mean_return"] for each in report["checkpoints"]] == [-1, 0, -1]
    assert report["best_steps"] == 320 and report["settings"]["hyperparameters.batch_size"] == 64
    assert report["final_scores"]["returns"] == run.scores["Aim?team=0"].returns
    assert "holds runs" in cli("inspect", ".", code=1)
    lines = [line.split() for line in cli("inspect", RUN).splitlines()]
    assert ["320", "0.00", "100", "best"] in lines and ["hyperparameters.batch_size", "64"] in lines


def test_final_scores_count_only_for_their_models_and_a_requeued_job_makes_up_for_them():
    def final_scores():
        return training.summarize_run(RUN).behaviors["Aim"].final_scores

    train(games.Aim, quick(steps=16), eval_episodes=4)
    assert len(final_scores().returns) == 4
    train(games.Aim, quick(steps=32), if_taken="continue")
    assert final_scores() is None
    train(games.Aim, quick(steps=32), if_taken="continue", eval_episodes=6)
    assert len(final_scores().returns) == 6


def test_a_run_of_an_earlier_release_is_shown_but_has_no_best(cli):
    shutil.copytree(FORMAT_2 / "ppo", RUN)
    assert checkpoints() == {320: CheckpointScore()} and "320" in cli("inspect", RUN)
    assert "run@all" in cli("export", RUN, "--step", "best", code=1)


def test_an_only_checkpoint_is_the_best_though_no_episode_has_ended():
    run = train("Corridor", quick(steps=8))
    assert [each.mean_return for each in checkpoints("Corridor").values()] == [None]
    (model,) = training.export_run(RUN, step="best", out="models")
    assert model.read_bytes() == run.models["Corridor"].read_bytes()


@pytest.mark.parametrize("eval_episodes", [0, 8])
def test_returns_against_a_rival_that_learns_do_not_choose_the_best(eval_episodes):
    """Left soon wins every game, so Right's returns are at their highest before it has learned."""
    config = quick(steps=2048, checkpoint_interval=256, keep_checkpoints=3)
    run = training.train(games.Duel, config, seed=0, eval_episodes=eval_episodes)
    right = training.summarize_run(run.folder).behaviors["Right"]
    assert [checkpoint.steps for checkpoint in right.checkpoints] == [1536, 1792, 2048]
    has_met = [checkpoint.score.points is not None for checkpoint in right.checkpoints]
    assert has_met == [bool(eval_episodes)] * 3
    assert eval_episodes or run.best_steps["Right"] == 2048
