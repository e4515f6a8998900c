"""What `mla-gym run` keeps of the episodes it watches: returns, a film, recordings."""

import collections
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mla_gym.demos.writer import DemoWriter, Entry
from mla_gym.envs.driver import Driver
from mla_gym.envs.lineup import Lineup, Transitions
from mla_gym.errors import UsageError
from mla_gym.files import claim, safe_name, user_path
from mla_gym.protocol.builtin_channels import Stats, StatsAggregationMethod

MAX_FRAMES = 150
_LEAST_WIDTH = 320


class Scoreboard:
    """The returns of `episodes` episodes of each driven behavior.

    Each agent is asked for its share of them. Taking whichever end first would favour short ones.

    Attributes:
        returns: By behavior.
        lengths: Likewise, in decisions.
        wanted: How many episodes in all.
        finished: How many of them have ended.
    """

    def __init__(self, driver: Driver, driven: Sequence[str], episodes: int) -> None:
        self.returns: dict[str, list[float]] = collections.defaultdict(list)
        self.lengths: dict[str, list[int]] = collections.defaultdict(list)
        lineups = [lineup for lineup in driver.lineups if lineup.behavior in driven and len(lineup)]
        self._owed = {x: (episodes + np.arange(len(x))[::-1]) // len(x) for x in lineups}
        self._totals = {lineup: np.zeros((2, len(lineup))) for lineup in lineups}
        self._stats: dict[str, tuple[float, int]] = {}
        self.wanted, self.finished = episodes * len(lineups), 0

    def add(self, lineup: Lineup, step: Transitions) -> list[int]:
        """Take in a step, and return the slots whose episodes it completes for the count."""
        if lineup not in self._owed:
            return []
        owed, (totals, lengths) = self._owed[lineup], self._totals[lineup]
        known = slice(len(owed))
        totals += (step.own_rewards + step.group_rewards)[known]
        ended = (step.terminated | step.truncated)[known]
        counted = np.flatnonzero(ended & (owed > 0))
        if len(counted):
            owed[counted] -= 1
            self.finished += len(counted)
            self.returns[lineup.behavior] += totals[counted].tolist()
            self.lengths[lineup.behavior] += lengths[counted].astype(int).tolist()
        totals[ended] = lengths[ended] = 0
        lengths += step.active[known]
        slots: list[int] = counted.tolist()
        return slots

    def add_stats(self, stats: Stats) -> None:
        """Take in what the game has recorded."""
        for key, values in stats.items():
            for value, method in values:
                total, count = self._stats.get(key, (0, 0))
                if method is StatsAggregationMethod.MOST_RECENT:
                    total = 0
                averaged = method in (
                    StatsAggregationMethod.AVERAGE,
                    StatsAggregationMethod.HISTOGRAM,
                )
                if math.isfinite(value):
                    self._stats[key] = total + value, count + 1 if averaged else 1

    def stats(self) -> dict[str, float]:
        """Return each stat, combined as the game asks."""
        return {key: total / count for key, (total, count) in sorted(self._stats.items())}


class Film:
    """The first steps of a run, as a GIF."""

    def __init__(self, path: Path, driver: Driver) -> None:
        self._path, self._driver = user_path(path), driver
        if self._path.suffix.lower() != ".gif":
            raise UsageError(f"--video writes a GIF, so its name must end in .gif; got '{path}'.")
        self._frames: list[Image.Image] = []
        self._frame_ms = 1000 // driver.instances[0].session.render_fps

    def shoot(self) -> None:
        """Add a picture of the scene as it is now."""
        if len(self._frames) < MAX_FRAMES:
            frame = Image.fromarray(self._driver.render())
            scale = math.ceil(_LEAST_WIDTH / frame.width) if frame.width < 128 else 1
            size = (frame.width * scale, frame.height * scale)
            self._frames.append(frame.resize(size, Image.Resampling.NEAREST))

    def save(self) -> Path:
        """Write the file, under a free name, and return its path."""
        samples = self._frames[:: math.ceil(len(self._frames) / 8)]
        # One palette for all frames keeps colors from flickering.
        palette = Image.fromarray(np.vstack([np.asarray(frame) for frame in samples])).quantize(128)
        first, *rest = [f.quantize(palette=palette, dither=Image.Dither.NONE) for f in self._frames]
        path, file = claim(self._path, lambda free: free.open("xb"))
        with file:
            first.save(
                file, "GIF", save_all=True, append_images=rest, duration=self._frame_ms, loop=0
            )
        return path


class Recorder:
    """One recording for each driven behavior, holding its agents' counted episodes in turn."""

    def __init__(self, path: Path, driver: Driver, driven: Sequence[str]) -> None:
        self._writers = {}
        for name in driven:
            stem = path.name.removesuffix(".demo")
            file = path if len(driven) == 1 else path.with_name(f"{stem}-{safe_name(name)}")
            self._writers[name] = DemoWriter(file, name, driver.specs[name])
        self.paths = [writer.path for writer in self._writers.values()]
        self._episodes: dict[tuple[Lineup, int], list[Entry]] = collections.defaultdict(list)
        self._asked: dict[Lineup, list[int]] = {}

    def add(self, lineup: Lineup, step: Transitions, counted: Sequence[int]) -> None:
        """Take in a step, and write the episodes of the `counted` slots."""
        if lineup.behavior not in self._writers:
            return
        for slot in self._asked.get(lineup, ()):  # what they were answered is known only now
            episode = self._episodes[lineup, slot]
            episode[-1] = episode[-1]._replace(action=lineup.actions.take(np.array([slot])))
        rewards = (step.own_rewards + step.group_rewards).tolist()
        for row, slot in enumerate(step.endings.slots.tolist() if step.endings else ()):
            episode = self._episodes.pop((lineup, slot))
            if step.endings and slot in counted:
                final = [column[row] for column in step.endings.records.observations]
                ends = bool(step.terminated[slot]), bool(step.truncated[slot])
                episode.append(Entry(final, rewards[slot], episode[-1].action, None, *ends))
                for entry in episode:
                    self._writers[lineup.behavior].write(entry)
            rewards[slot] = 0.0
        self._asked[lineup] = np.flatnonzero(step.active).tolist()
        for slot in self._asked[lineup]:
            sensors = [column[slot].copy() for column in step.observations]
            entry = Entry(sensors, rewards[slot], lineup.actions, step.masks[slot])
            self._episodes[lineup, slot].append(entry)

    def close(self) -> None:
        """Finish the files."""
        for writer in self._writers.values():
            writer.close()
