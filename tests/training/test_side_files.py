"""A side file that is damaged, or that a spreadsheet has saved, stops nothing and loses nothing."""

import csv
import errno
import os
import shutil
from pathlib import Path

import games
import pytest
from games import quick

from mla_gym import MLAGymWarning, UsageError, training
from mla_gym.policies.snapshots import Ratings, SnapshotPool
from mla_gym.training.checkpoints.manifests import Manifests
from mla_gym.training.reports.tables import Table

RUN = Path("run")
SELF_PLAY = {"save_steps": 16, "team_change": 32, "play_against_latest_model_ratio": 0, "window": 3}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "run"
    config = quick(self_play=SELF_PLAY, checkpoint_interval=48, keep_checkpoints=-1)
    for steps in (48, 96):
        training.train(
            "TicTacToe", config, steps=steps, out=folder, if_taken="continue", eval_episodes=2
        )
    return folder


@pytest.mark.filterwarnings("ignore::mla_gym.MLAGymWarning")
@pytest.mark.parametrize("damage", [bytes(200_000), b"", b"\xff\xfe{\0\n\xe4;\n;\n"], ids=range(3))
def test_damaged_side_files_stop_no_command(cli, stored, damage):
    shutil.copytree(stored, RUN)
    names = ["marks.json", "scores.json", "tournament.json", "*.csv", "snapshots/*", "**/*.onnx"]
    for name in names:
        assert [path.write_bytes(damage) for path in RUN.glob(name)], name
    cli("inspect", RUN)
    cli("compare", RUN, stored, "--plot", "curves.png")
    run = training.train(resume=RUN, steps=160)
    assert run.scores["TicTacToe?team=0"].returns and run.steps["TicTacToe"] >= 160


def test_a_damaged_run_json_costs_compare_only_that_run(stored):
    shutil.copytree(stored, RUN)
    (RUN / "run.json").write_text("{")
    with pytest.warns(MLAGymWarning, match="A run is left out"):
        (group,) = training.compare([RUN, stored]).behaviors["TicTacToe"]
    assert group.folders == [stored]
    with pytest.raises(UsageError, match="is damaged"):
        training.compare(RUN)


def test_a_manifest_does_not_grow_with_the_snapshots_and_the_ratings_keep_them_all(stored):
    shutil.copytree(stored, RUN)
    before = Ratings.model_validate_json((RUN / "snapshots/ratings.json").read_bytes())
    training.train(resume=RUN, steps=400, eval_episodes=0)
    for manifest in Manifests(RUN).readable():
        ratings = manifest.self_play.ratings["TicTacToe"]
        assert len(ratings.snapshots) <= 3 and not ratings.history
    after = Ratings.model_validate_json((RUN / "snapshots/ratings.json").read_bytes())
    assert after.history[: len(before.history)] == before.history
    assert after.snapshots.keys() == {path.name for path in RUN.glob("snapshots/*.onnx")}


@pytest.mark.parametrize(
    ("saved", "is_readable"),
    [
        (lambda text: text.replace(",", ";").replace(".", ",").encode(), False),
        (lambda text: text.replace(",", "\t").encode("utf-16"), False),
        (lambda text: text.replace("\r\n", "\n").strip().encode("utf-8-sig"), True),
        (lambda text: text.replace("\r\n", ",my note\r\n").encode(), True),
    ],
    ids=["semicolons", "utf-16", "other line ends", "one more column"],
)
def test_episodes_that_a_spreadsheet_has_saved_are_kept(saved, is_readable):
    training.train(games.Aim, quick(steps=32), out=RUN, eval_episodes=0)
    data = saved((RUN / "episodes.csv").read_bytes().decode())
    (RUN / "episodes.csv").write_bytes(data)
    with pytest.warns(MLAGymWarning, match="kept as 'episodes.csv.set-aside'"):
        training.train(games.Aim, resume=RUN, steps=48, eval_episodes=0)
    assert (RUN / "episodes.csv.set-aside").read_bytes() == data
    episodes = training.summarize_run(RUN).behaviors["Aim"].episodes()
    assert len(episodes) == (48 if is_readable else 16)


def test_a_table_that_is_saved_while_the_run_lasts_is_kept_too():
    path = Path("progress.csv")
    table = Table(path, ["steps"])
    table.add([{"steps": 1, "a": 0.5}])
    table.flush()
    path.write_text("steps;a\n1;0,5\n")
    table.add([{"steps": 2, "b": 1}])
    with pytest.warns(MLAGymWarning, match="is not as the run wrote it"):
        table.flush()
    assert Path("progress.csv.set-aside").read_text() == "steps;a\n1;0,5\n"
    with path.open(newline="") as file:
        assert list(csv.DictReader(file)) == [{"steps": "2", "a": "", "b": "1"}]


def test_a_row_that_a_kill_has_cut_off_is_dropped_without_a_word():
    path = Path("episodes.csv")
    path.write_bytes(b"steps,return\r\n5,1.5\r\n9,2.5\r\n1")
    Table(path, ["steps", "return"], last_step=5).flush()
    assert path.read_bytes() == b"steps,return\r\n5,1.5\r\n"


def test_the_build_of_another_game_is_refused_and_changes_nothing():
    training.train("Corridor", quick(steps=16), out=RUN, eval_episodes=0)
    before = (RUN / "run.json").read_bytes()
    with pytest.raises(UsageError, match=r"trains \['Corridor'\], and the scene has \['Aim'\]"):
        training.train(games.Aim, quick() | {"behaviors": {"Aim": {}}}, resume=RUN)
    assert (RUN / "run.json").read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has locks everywhere")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_costs_a_warning(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.warns(MLAGymWarning, match="has no locks"):
        assert training.train(games.Aim, quick(steps=16), eval_episodes=0).steps == {"Aim": 16}


def test_damaged_ratings_that_no_checkpoint_repeats_are_kept_and_begin_anew(tmp_path):
    (tmp_path / "ratings.json").write_text("{")
    with pytest.warns(MLAGymWarning, match="ratings.json' is damaged"):
        pool = SnapshotPool(tmp_path, first_rating=1000)
    pool.save()
    assert pool.ratings.elo == 1000
    assert (tmp_path / "ratings.json.set-aside").read_text() == "{"
