"""`run --min-return` for a game's CI, and `export --levels` for opponents of several strengths."""

import chase
import pytest

from mla_gym import MLAGymWarning, evaluate, training
from mla_gym.policies.references import behavior_of_model

WALK = f"{chase.__file__}:Walk"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    overrides = {"network_settings.hidden_units": 16, "hyperparameters.buffer_size": 1024}
    out = tmp_path_factory.mktemp("shipping") / "run"
    return training.train(
        chase.Walk, overrides=overrides, steps=20_000, seed=1, eval_episodes=0, out=out
    ).folder


@pytest.mark.parametrize(
    ("minimums", "words"),
    [
        (["-0.5"], None),
        (["2", "Walk=0.5"], None),
        (["Walk=2", "Walk?team=0=0.5"], None),
        (["2"], "which is below 2"),
        (["0", "Walk=2"], "which is below 2"),
        (["Wlak=0"], "Did you mean 'Walk'"),
    ],
)
def test_the_check_fails_below_its_minimum(cli, trained, minimums, words):
    flags = [word for minimum in minimums for word in ("--min-return", minimum)]
    printed = cli("run", WALK, "--policy", trained, "--seed", 0, *flags, code=1 if words else 0)
    assert "Episodes" in printed and (words or "") in printed


@pytest.mark.filterwarnings("ignore:Only .* episodes ended")
@pytest.mark.parametrize(
    ("game", "words"), [("Endless", "No episodes"), ("Walk", "of 12 episodes of")]
)
def test_the_check_fails_unless_all_episodes_end(cli, trained, game, words):
    flags = ["--policy", trained, "--seed", 0, "--min-return", -9, "--max-steps", 3]
    assert words in cli("run", f"{chase.__file__}:{game}", *flags, code=1)


@pytest.mark.parametrize("minimums", [["nan"], ["Walk"], ["0,7"], ["1", "2"]])
def test_a_minimum_that_is_unclear_is_refused(cli, minimums):
    assert "--min-return" in cli(
        "run", WALK, *(f"--min-return={text}" for text in minimums), code=2
    )


def test_levels_rise_to_the_best_and_have_their_true_scores(cli, trained):
    levels = training.export_levels(trained, 3, out="levels")
    assert [level.model.name for level in levels] == [f"Walk-level-{n}.onnx" for n in (1, 2, 3)]
    assert behavior_of_model(levels[0].model) == "Walk"
    played = [
        evaluate(chase.Walk, fallback=level.model, episodes=400, seed=0)
        .behaviors["Walk?team=0"]
        .mean_return
        for level in levels
    ]
    assert played[0] + 0.1 < played[1] < played[2] - 0.1 and played[2] > 0.9
    assert [level.mean_return for level in levels] == pytest.approx(played, abs=0.25)
    printed = cli("export", trained, "--levels", 3, "--out", "levels")
    assert all(
        f"{level.mean_return:.2f}" in printed and level.model.name in printed for level in levels
    )


def test_too_many_levels_are_refused_or_warned_of(cli, trained):
    assert "--levels 50 needs 50 checkpoints" in cli("export", trained, "--levels", 50, code=1)
    assert not (trained / "exports").exists()
    count = len(training.summarize_run(trained).behaviors["Walk"].checkpoints)
    with pytest.warns(MLAGymWarning, match="hardly differ"):
        training.export_levels(trained, count, out="all")


@pytest.mark.filterwarnings("ignore:Some levels")
def test_levels_of_self_play_follow_the_ratings(tmp_path):
    how = {"self_play": True, "checkpoint_every": 300, "eval_episodes": 0, "out": tmp_path / "run"}
    run = training.train("TicTacToe", steps=1200, seed=1, **how)
    stored = training.summarize_run(run.folder).behaviors["TicTacToe"].checkpoints
    ratings = [score.elo for *_, score in stored]
    levels = training.export_levels(run.folder, 2)
    assert [level.elo for level in levels] == [min(ratings), max(ratings)]
    assert levels[0].mean_return is None
