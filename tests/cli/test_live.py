"""The lines and bars of a run, and the marks on its curves."""

import io
import json
import re
from pathlib import Path

import games
import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from mla_gym import training
from mla_gym.cli import output
from mla_gym.cli.live import LiveReport

SELF_PLAY = {"save_steps": 160, "team_change": 320}


@pytest.fixture
def terminal(monkeypatch):
    """Makes stderr a terminal of 80 columns with a clock of its own, and returns its lines."""
    console = Console(file=io.StringIO(), force_terminal=True, width=80, soft_wrap=True)
    ticks = iter(range(10**6))
    console.get_time = lambda: next(ticks) / 1000
    monkeypatch.setattr(output, "stderr", console)
    return lambda: re.sub(r"\x1b\[[\d;?]*\w", "", console.file.getvalue()).splitlines()


def with_lessons(config, behavior):
    criteria = {"behavior": behavior, "measure": "progress", "threshold": 0.2}
    lessons = [
        {"name": "easy", "value": 0, "completion_criteria": criteria},
        {"name": "$hard^$", "value": 1},
    ]
    return config | {"environment_parameters": {"level": {"curriculum": lessons}}}


class Noted(games.Duel):
    def update(self):
        super().update()
        self.record_stat("[red]Crowd/Noise of the stadium", 7)


def test_a_terminal_keeps_a_line_for_each_summary(terminal, tmp_path):
    config = with_lessons(games.quick(steps=640, summary_freq=320, self_play=SELF_PLAY), "Left")
    with LiveReport() as live:
        training.train(Noted, config, out=tmp_path, eval_episodes=0, progress=live.show)
    lines = terminal()
    pattern = r"Left: (\d+) steps, mean return -?\d\.\d\d, level in lesson 1, Elo 1\d\d\d,$"
    assert [found[1] for line in lines if (found := re.match(pattern, line))] == ["320", "640"]
    assert any(line.startswith("  [red]Crowd/Noise of the stadium 7, ") for line in lines)
    assert max(map(len, lines)) <= 80


def test_the_bar_has_the_speed_of_this_sitting_and_the_nearer_of_the_two_limits(terminal):
    with LiveReport() as live:
        for steps in (9_000_000, 9_000_001, 9_000_002):
            same = {"behavior": "A long name of a behavior", "max_steps": 10**7, "mean_return": -12}
            live.show(training.Progress(steps=steps, is_summary=False, seconds_left=61, **same))
    bar = terminal()[-1]
    assert len(bar) <= 80 and "0:01:01 left" in bar and "return -12.00" in bar
    assert int(re.search(r"(\d+) steps/s", bar)[1]) < 5000


@pytest.mark.charts
def test_the_curves_mark_lessons_changes_of_side_and_resumptions(tmp_path):
    config = with_lessons(games.quick(steps=640, summary_freq=16, self_play=SELF_PLAY), "Left")
    training.train(games.Duel, config, out=tmp_path, eval_episodes=0)
    training.train(games.Duel, resume=tmp_path, steps=656, eval_episodes=0)
    folder = Path(tmp_path, "behaviors/Left")
    marks = [
        tuple(each.values()) for each in json.loads((folder / "marks.json").read_text())["marks"]
    ]
    assert marks[:3] == [(144, "lesson", "$hard^$"), (320, "sides", ""), (640, "resumption", "")]
    for chart in ("learning_curve.png", "elo.png"):
        pixels = np.array(Image.open(folder / chart).convert("RGB"))
        for color in ([0xD9, 0x82, 0x2B], [0x2A, 0x9D, 0x6F]):
            assert (np.abs(pixels - np.array(color)).max(axis=-1) < 40).any()
