"""What a stored run has done, read without torch. A trainer may still be at work in its folder."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import RECENT_EPISODES, Scores, differ_clearly
from mla_gym.files.paths import numbered_files, user_path
from mla_gym.specs import ActionSpec, bare_name
from mla_gym.training.checkpoints.final_scores import FinalScores, read_final_scores
from mla_gym.training.checkpoints.manifests import (
    CheckpointScore,
    Manifest,
    Manifests,
    best_of,
    scores_of,
)
from mla_gym.training.checkpoints.run_folder import read_run
from mla_gym.training.config.run_file import BehaviorRecord
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.scene_options import scene_options
from mla_gym.training.reports.tables import read_numbers, seconds_trained

OPTIONS_THAT_BEAR_ON_LEARNING = (
    "additional_args",
    "group_reward",
    "image_dtype",
    "image_order",
    "max_cycles",
    "num_areas",
    "sensors",
)


class StoredCheckpoint(NamedTuple):
    """One behavior's part of a checkpoint. One of an earlier release has an empty score."""

    steps: int
    model: Path
    score: CheckpointScore


@dataclass(frozen=True, kw_only=True)
class BehaviorSummary:
    """How one behavior of a run has learned.

    Attributes:
        folder: Where its tables are.
        settings: All of its settings, by their dotted keys.
        action_spec: Its actions. A run of release 0.1 does not tell.
        sensor_shapes: Those of its sensors, if the run tells.
        steps: Those of its newest checkpoint.
        seconds: How long it has trained, over all resumptions.
        checkpoints: Those that are kept, the oldest first.
        best_steps: Those of the best one, if any can be judged.
        final_scores: The episodes that its newest model played at the end, if it has.
        opponent: What that played against, if anything.
        is_better_sampled: Whether its model scored better with Unity's Deterministic Inference off.
            It is None unless both ways were scored, and differ clearly.
    """

    folder: Path
    settings: dict[str, Any]
    action_spec: ActionSpec | None
    sensor_shapes: list[tuple[int, ...]]
    steps: int
    seconds: float
    checkpoints: list[StoredCheckpoint]
    best_steps: int | None
    final_scores: Scores | None
    opponent: str | None
    is_better_sampled: bool | None

    @property
    def plays_itself(self) -> bool:
        """Whether it learns against other teams of its run, with self-play or without."""
        if any(key.startswith("self_play.") for key in self.settings):
            return True
        # Format 3 shows rivals only by games that were scored without a fixed opponent.
        has_met_itself = self.final_scores and self.final_scores.outcomes and not self.opponent
        return bool(has_met_itself or (self.checkpoints and self.checkpoints[-1].score.has_rivals))

    @property
    def in_groups(self) -> bool:
        """Whether its agents play in groups. Training does not record who played with whom."""
        return any(checkpoint.score.in_groups for checkpoint in self.checkpoints)

    def model_at(self, steps: int) -> Path:
        """Return where a checkpoint has its model for Unity."""
        return _model_at(self.folder, steps)

    def episodes(self) -> list[tuple[float, ...]]:
        """Return the step and the return of each episode in training."""
        return read_numbers(self.folder / "episodes.csv", "steps", "return")

    def recent_scores(self) -> Scores:
        """Return the latest episodes in training, as the newest checkpoint has counted them."""
        if self.checkpoints and (returns := self.checkpoints[-1].score.returns) is not None:
            return Scores(returns, games=[0] * len(returns) if self.in_groups else [])
        return Scores([total for _, total in self.episodes()[-RECENT_EPISODES:]])


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """What `summarize_run` has found.

    Attributes:
        folder: The run folder.
        seed: The run's, if it had one.
        game: A fingerprint of the build or the scene's file, which tells its versions apart.
        settings: Those of the whole run that bear on what it learns, by their dotted keys.
        lessons: The number of the lesson that each curriculum has reached, from 0.
        behaviors: For each that it trains, by its name without a team, a record with `settings`,
            `steps`, `seconds`, `checkpoints`, `best_steps` and `final_scores`.
    """

    folder: Path
    seed: int | None
    game: str | None = None
    settings: dict[str, Any]
    lessons: dict[str, int]
    behaviors: dict[str, BehaviorSummary]


def summarize_run(run: str | os.PathLike[str]) -> RunSummary:
    """Return a run folder's settings, its checkpoints and their scores, as `inspect` shows them."""
    folder = user_path(run)
    stored = read_run(folder)
    records: Mapping[str, BehaviorRecord | None] = stored.behaviors
    if stored.format == 1:  # which has no record of its one behavior
        records = {model.stem: None for model in sorted(folder.glob("*.onnx"))[:1]}
    manifests = Manifests(folder).readable()
    final = read_final_scores(folder, manifests[-1].steps) if manifests else None
    return RunSummary(
        folder=folder,
        seed=stored.settings.seed,
        game=stored.game,
        settings=dict(_dotted(_shared_settings(stored.settings))),
        lessons=stored.lessons,
        behaviors={
            name: _summarize(folder, stored.settings, name, record, manifests, final)
            for name, record in records.items()
        },
    )


def _summarize(
    run_folder: Path,
    settings: RunSettings,
    behavior: str,
    record: BehaviorRecord | None,
    manifests: list[Manifest],
    final: FinalScores | None,
) -> BehaviorSummary:
    folder = run_folder / record.folder if record else run_folder
    scores = scores_of(behavior, manifests)
    stored = numbered_files(folder / "checkpoints", ".safetensors", ".zip", ".onnx")
    checkpoints = [
        StoredCheckpoint(at, _model_at(folder, at), scores.get(at, CheckpointScore()))
        for at in filter(None, stored)
    ]
    final = final or FinalScores()
    teams = [name for name in final.scores if bare_name(name) == behavior]
    sampled = Scores.join(final.sampled_scores.get(name, Scores()) for name in teams)
    likeliest = Scores.join(final.deterministic_scores.get(name, Scores()) for name in teams)
    own = record.settings if record else settings.for_behavior(behavior)
    return BehaviorSummary(
        folder=folder,
        settings=dict(_dotted(own.model_dump(mode="json"))),
        action_spec=record.action_spec if record else None,
        sensor_shapes=[sensor.shape for sensor in record.observation_specs] if record else [],
        steps=max(stored, default=0),
        seconds=seconds_trained(folder),
        checkpoints=checkpoints,
        best_steps=best_of(scores),
        final_scores=Scores.join(final.scores[name] for name in teams) if teams else None,
        opponent=final.opponents.get(teams[0]) if teams else None,
        is_better_sampled=(
            Score.of(sampled) > Score.of(likeliest) if differ_clearly(sampled, likeliest) else None
        ),
    )


def _model_at(folder: Path, steps: int) -> Path:
    return folder / "checkpoints" / f"{steps}.onnx"


def _shared_settings(settings: RunSettings) -> dict[str, Any]:
    stated = settings.trainer_file.model_dump(mode="json", exclude_unset=True)
    options = scene_options(settings, is_editor=False)
    return {
        "scene": settings.scene,
        "instances": settings.instance_count,
        "stack": settings.stack,
        "opponents": settings.opponents,
        "initialize_from": settings.initialize_from,
        **{name: options.get(name) for name in OPTIONS_THAT_BEAR_ON_LEARNING},
        "time_scale": options["engine"]["time_scale"],
        "parameters": stated.get("environment_parameters", {})
        | settings.options.get("parameters", {}),
    }


def _dotted(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values that are set, by their paths. A list of sections counts from 0."""
    for key, value in section.items():
        if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
