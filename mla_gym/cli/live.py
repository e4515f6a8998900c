"""What a run shows while it lasts: a line for each summary, above a bar for each behavior."""

import datetime
import time
from typing import Self

from rich import progress
from rich.table import Column
from rich.text import Text

from mla_gym.cli import output
from mla_gym.training.results import Progress


class LiveReport:
    """Shows a run's progress on stderr, within a `with` block. Only a terminal gets the bars."""

    def __init__(self) -> None:
        self._bars = output.progress_bar(_Pace())
        self._tasks: dict[str, progress.TaskID] = {}
        self._scoring: progress.TaskID | None = None
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def show(self, now: Progress) -> None:
        """Move a behavior's bar on, and keep a line if this is a summary."""
        if now.scored is not None:
            self._show_scoring(now.scored)
            return
        if now.behavior not in self._tasks:  # so that a resumed run's earlier steps are no speed
            name = output.plain(now.behavior).plain
            self._tasks[now.behavior] = self._bars.add_task(name, completed=now.steps)
        self._bars.update(
            self._tasks[now.behavior],
            completed=now.steps,
            total=now.max_steps,
            detail="" if now.mean_return is None else f"return {now.mean_return:.2f},",
            seconds_left=now.seconds_left,
        )
        if now.is_summary:
            output.note_items(summary_items(now, time.monotonic() - self._began))

    def _show_scoring(self, share: float) -> None:
        if self._scoring is None:
            self._scoring = self._bars.add_task("Scoring", total=100, detail="")
        self._bars.update(self._scoring, completed=round(100 * share))


def summary_items(now: Progress, seconds: float) -> list[str]:
    """Return the parts of a summary's line. Its return is that of the episodes since the last."""
    mean_return = now.metrics.get("rollout/ep_rew_mean")
    items = [f"{now.behavior}: {now.steps} steps"]
    items.append("no episode ended" if mean_return is None else f"mean return {mean_return:.2f}")
    items += [f"{name} in lesson {number}" for name, number in now.lessons.items()]
    if now.elo is not None:
        items.append(f"Elo {now.elo:.0f}")
    items += [f"{key} {value:.3g}" for key, value in now.stats.items()]
    return [*items, f"{seconds:.0f} s"]


class _Pace(progress.ProgressColumn):
    """Steps a second, and the time until the steps are made or the time limit is reached."""

    def __init__(self) -> None:
        super().__init__(Column(no_wrap=True))

    def render(self, task: progress.Task) -> Text:
        words = (
            [f"{task.speed:.0f} steps/s"] if task.speed and "seconds_left" in task.fields else []
        )
        limits = [task.time_remaining, task.fields.get("seconds_left")]
        known = [seconds for seconds in limits if seconds is not None]
        if known and not task.finished:
            words.append(f"{datetime.timedelta(seconds=round(min(known)))} left")
        return Text(", ".join(words), "progress.remaining")
