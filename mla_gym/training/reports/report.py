"""What a behavior's training writes as it goes: two tables, TensorBoard's events and a chart."""

import json
import math
import statistics
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from mla_gym.files.writing import claim_file, store
from mla_gym.protocol.stats import Stats, StatsAggregationMethod, StatTotals
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.reports import plots
from mla_gym.training.reports.marks import Mark, Marks
from mla_gym.training.reports.recent_returns import RecentReturns
from mla_gym.training.reports.tables import Table, seconds_trained
from mla_gym.trajectories.records import EpisodeResult

_EPISODE_COLUMNS = ("steps", "return", "length")

# The columns of `progress.csv` that mlagents-learn has other tags for.
_TAGS = {
    "rollout/own_reward": "Environment/Cumulative Reward",
    "rollout/group_reward": "Environment/Group Cumulative Reward",
    "rollout/ep_len_mean": "Environment/Episode Length",
    "self_play/elo": "Self-play/ELO",
}
_PREFIXES = {"game/": "", "lesson/": "Environment/Lesson Number/"}


class TensorBoardWriter:
    """Writes events as `mlagents-learn` does. It begins with the behavior's settings, as text.

    Args:
        folder: Where they go.
        settings: How the behavior learns.
        steps: Where the run goes on from. TensorBoard drops what was written after that.
    """

    def __init__(self, folder: Path, settings: BehaviorSettings, steps: int) -> None:
        resumes = any(folder.glob("events.out.*"))
        self._writer: Any = SummaryWriter(str(folder), purge_step=steps + 1 if resumes else None)
        text = json.dumps(settings.model_dump(mode="json"), indent=2, ensure_ascii=False)
        self._writer.add_text("Hyperparameters", textwrap.indent(text, "    "), steps)

    def write(
        self, scalars: Mapping[str, float], samples: Mapping[str, Sequence[float]], steps: int
    ) -> None:
        """Write a summary: scalars by their tags, and a histogram of each tag's samples."""
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, steps)
        for tag, values in samples.items():
            self._writer.add_histogram(f"{tag}_hist", np.clip(values, -1e19, 1e19), steps)
        self._writer.flush()

    def close(self) -> None:
        """Write out what is left."""
        self._writer.close()


class Report:
    """Gathers a behavior's episodes, its learner's metrics and the game's stats, and writes them.

    Args:
        folder: The behavior's folder.
        tensorboard: The folder for its TensorBoard events.
        settings: How it learns.
        steps: Where the run goes on from. The episodes that were written after that are dropped.

    Attributes:
        last_summary: The step of the last summary.
        last_stats: The game's stats in that summary.
        marks: What its charts mark.
        recent: The returns of its latest episodes in the present lessons.
    """

    def __init__(
        self, folder: Path, tensorboard: Path, settings: BehaviorSettings, steps: int
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.last_summary = steps
        self.last_stats: dict[str, float] = {}
        self.marks = Marks(folder, steps)
        self.recent = RecentReturns()
        self._folder = folder
        self._tensorboard = TensorBoardWriter(tensorboard, settings, steps)
        self._extrinsic = settings.reward_signals.extrinsic
        self._episodes = Table(folder / "episodes.csv", _EPISODE_COLUMNS, last_step=steps)
        self._summaries: Table | None = None
        self._began = (time.monotonic(), steps)
        self._begin_summary()

    def add_episodes(
        self, ended: Sequence[tuple[int, EpisodeResult]], open_starts: Iterable[int]
    ) -> None:
        """Take in a round's episodes with the steps at their ends, and the open ones' starts."""
        for steps, episode in ended:
            self._ended.append(episode)
            self._episodes.add(
                [{"steps": steps, "return": episode.total, "length": episode.length}]
            )
        self.recent.add((episode for _, episode in ended), open_starts)

    def begin_lessons(self, steps: int, names: Iterable[str], start: int) -> None:
        """Mark some new lessons. An episode from before their `start` says nothing of them."""
        self.marks.add(Mark(steps=steps, kind="lesson", name=", ".join(names)))
        self.recent = RecentReturns(since=start)

    def add_stats(self, stats: Stats) -> None:
        """Take in what the game has recorded."""
        self._stats.add(stats)
        for key, pairs in stats.items():
            for value, method in pairs:
                if method is StatsAggregationMethod.HISTOGRAM and math.isfinite(value):
                    self._samples.setdefault(key, []).append(value)

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        """Take in the metrics of an update."""
        for tag, value in metrics.items():
            self._metrics.add_one(tag, (value, StatsAggregationMethod.AVERAGE))

    def summarize(
        self, steps: int, lessons: Mapping[str, int], elo: float | None
    ) -> dict[str, float]:
        """Write the means since the last summary, and return them by their tags in TensorBoard."""
        seconds = time.monotonic() - self._began[0]
        row: dict[str, float] = {
            "time/total_timesteps": steps,
            "time/time_elapsed": int(seconds),
            "time/fps": int((steps - self._began[1]) / max(seconds, 1e-6)),
        }
        row |= self._episode_means()
        row |= self._metrics.values()
        self.last_stats = self._stats.values()
        row |= {f"game/{key}": value for key, value in self.last_stats.items()}
        row |= {f"lesson/{name}": position for name, position in lessons.items()}
        if elo is not None:
            row["self_play/elo"] = elo
        self._add_row(row)

        scalars = {_tag_of(column): value for column, value in row.items()} | {"Is Training": 1}
        if self._ended:
            self._samples[_TAGS["rollout/own_reward"]] = [
                episode.own_return for episode in self._ended
            ]
        self._tensorboard.write(scalars, self._samples, steps)
        self.last_summary = steps
        self._begin_summary()
        return scalars

    def seconds_trained(self) -> float:
        """Return how long the behavior has trained until its last summary, over all resumptions."""
        return seconds_trained(self._folder)

    def flush(self) -> None:
        """Write out the episodes and the marks so far."""
        self.marks.flush()
        self._episodes.flush()

    def draw_curve(self, title: str) -> None:
        """Write `learning_curve.png`, with the episodes from before a resumption too."""
        points = [(steps, total) for steps, total in self._episodes.numbers("steps", "return")]
        marks = self.marks
        picture = plots.plot(
            points, marks.so_far, title, "return", smooth=True, baseline=marks.baseline
        )
        store(self._folder / "learning_curve.png", picture)

    def draw_ratings(self, title: str, history: Iterable[tuple[float, float]]) -> None:
        """Write `elo.png`."""
        picture = plots.plot(list(history), self.marks.so_far, title, "Elo rating", smooth=False)
        store(self._folder / "elo.png", picture)

    def close(self) -> None:
        """Write out what is left."""
        self.flush()
        if self._summaries:
            self._summaries.flush()
        self._tensorboard.close()

    def _begin_summary(self) -> None:
        self._ended: list[EpisodeResult] = []
        self._stats = StatTotals()
        self._metrics = StatTotals()
        self._samples: dict[str, list[float]] = {}

    def _episode_means(self) -> dict[str, float]:
        if not self._ended:
            return {}
        own = statistics.fmean(episode.own_return for episode in self._ended)
        shared = statistics.fmean(episode.group_return for episode in self._ended)
        means = {
            "rollout/ep_rew_mean": own + shared,
            "rollout/own_reward": own,
            "rollout/ep_len_mean": statistics.fmean(episode.length for episode in self._ended),
        }
        if self._extrinsic:
            means["Policy/Extrinsic Reward"] = self._extrinsic.strength * (own + shared)
        if any(episode.in_group for episode in self._ended):
            means["rollout/group_reward"] = shared
        return means

    def _add_row(self, row: dict[str, float]) -> None:
        if self._summaries is None:
            path = claim_file(self._folder / "progress.csv")
            self._summaries = Table(path, ["time/total_timesteps"])
        self._summaries.add([row])
        self._summaries.flush()


def _tag_of(column: str) -> str:
    for prefix, replacement in _PREFIXES.items():
        if column.startswith(prefix):
            return replacement + column.removeprefix(prefix)
    return _TAGS.get(column, column)
