"""A folder of a learner's earlier selves, with their Elo ratings.

These are the rules of self-play, for the trainer and for `sb3.SelfPlayCallback` alike.
"""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from mla_gym.errors import warn
from mla_gym.files.validation import read_side_file
from mla_gym.files.writing import claim_file, set_aside, store

FIRST_RATING = 1200.0


class Ratings(BaseModel):
    """The content of `ratings.json`.

    Attributes:
        elo: The learner's rating.
        history: (steps, rating) at each `note`.
        snapshots: Each snapshot's rating by its file's name, oldest first.
    """

    format: Literal[1] = 1
    elo: FiniteFloat = FIRST_RATING
    history: list[tuple[int, FiniteFloat]] = []
    snapshots: dict[str, FiniteFloat] = {}


class SnapshotPool:
    """ONNX snapshots to play against. A folder that has some is continued.

    Args:
        folder: Where they are.
        first_rating: The learner's, in a new folder.
        latest: A checkpoint's `latest_ratings`, which win over those in `ratings.json`.
    """

    def __init__(
        self, folder: Path, first_rating: float = FIRST_RATING, latest: Ratings | None = None
    ) -> None:
        self.folder = folder
        self._file = folder / "ratings.json"
        stored = read_side_file(Ratings, self._file)
        if not stored and self._file.exists():
            set_aside(self._file)  # which `save` would write over
        self.ratings = stored or Ratings(elo=first_rating)
        if latest:
            self.ratings.elo = latest.elo
            self.ratings.history = latest.history or self.ratings.history
            self.ratings.snapshots |= latest.snapshots
        listed = self.ratings.snapshots.items()
        self.ratings.snapshots = {name: elo for name, elo in listed if (folder / name).is_file()}

    def add(self, model: bytes, steps: int) -> None:
        """Store the learner as it is now."""
        path = claim_file(self.folder / f"{steps}.onnx")
        store(path, model)
        self.ratings.snapshots[path.name] = self.ratings.elo

    def draw(self, rng: np.random.Generator, window: int, latest_share: float) -> str | None:
        """Return the name of one of the last `window` snapshots, or None for the latest model.

        The latest model is no snapshot. It is the learner with its present weights.
        """
        if rng.random() < latest_share:
            return None
        while names := list(self.ratings.snapshots)[-window:]:
            if self.is_usable(name := names[rng.integers(len(names))]):
                return name
        return None

    def rate(self, score: float, rivals: "SnapshotPool", opponent: str | None) -> None:
        """Count a game of the learner against what was drawn from `rivals`, which may be this pool.

        As in ML-Agents, a game moves a rating by at most 1.
        """
        theirs = rivals.ratings
        rating = theirs.elo if opponent is None else theirs.snapshots[opponent]
        change = score - 1 / (1 + 10 ** ((rating - self.ratings.elo) / 400))
        self.ratings.elo += change
        if opponent is None:
            theirs.elo -= change
        else:
            theirs.snapshots[opponent] -= change

    def latest_ratings(self, window: int) -> Ratings:
        """Return the ratings that can still change. Their size does not grow with the run."""
        snapshots = list(self.ratings.snapshots.items())[-window:]
        return Ratings(elo=self.ratings.elo, snapshots=dict(snapshots))

    def note(self, steps: int) -> None:
        """Add the present rating to the history."""
        self.ratings.history.append((steps, self.ratings.elo))

    def save(self) -> None:
        """Write `ratings.json`."""
        store(self._file, self.ratings.model_dump_json().encode())

    def rewind(self, steps: int) -> None:
        """Set aside the snapshots that are from after so many steps."""
        self.ratings.history = [each for each in self.ratings.history if each[0] <= steps]
        for file in list(self.folder.glob("*.onnx")):
            number = file.stem.partition("-")[0]
            if number.isdecimal() and int(number) > steps:
                self.ratings.snapshots.pop(file.name, None)
                set_aside(file)

    def is_usable(self, name: str) -> bool:
        """Tell whether a snapshot can be played. A damaged one leaves the pool, with a warning."""
        from mla_gym.policies.onnx.model_file import is_whole_model  # loads onnx

        if name in self.ratings.snapshots and not is_whole_model(self.folder / name):
            warn(f"The snapshot '{self.folder / name}' is damaged, so it is passed over.")
            del self.ratings.snapshots[name]
        return name in self.ratings.snapshots
