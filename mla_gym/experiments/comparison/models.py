"""`compare_models`: models play a scene on the same seeds, or each other in a game of teams."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from mla_gym.errors import Mention, UsageError, warn
from mla_gym.evaluation.play import evaluate
from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import Scores
from mla_gym.evaluation.tournament import play_matches
from mla_gym.experiments.comparison.finding import Contender, as_list, find_contenders
from mla_gym.files.paths import PathLike
from mla_gym.options import Options, SceneLike
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.references import load_policies
from mla_gym.specs import bare_name, covers, has_teams


@dataclass(frozen=True, kw_only=True)
class Standing:
    """How one model has done in `compare_models`.

    Attributes:
        name: The end of its path, with the checkpoint after an @.
        behaviors: Its episodes with each behavior, by its name without a team. Each is a record as
            in `Evaluation.behaviors`.
        against: In a game of teams, its episodes against each of the other models.
    """

    name: str
    behaviors: dict[str, Scores]
    against: dict[str, Scores] = field(default_factory=dict)

    @property
    def points(self) -> float | None:
        """The share of its games against the others that it won, with a draw as half a win."""
        return Scores.join(self.against.values()).points


def compare_models(
    scene: SceneLike,
    models: PathLike | Iterable[PathLike],
    *,
    episodes: int = 100,
    max_steps: int = 20_000,
    deterministic: bool = False,
    progress: Callable[[int, int], object] | None = None,
    **options: Unpack[Options],
) -> list[Standing]:
    """Play models on a scene, and return how each has done, the best first.

    The scene is launched anew for each, with the same seed. If the models play several teams, each
    meets each of the others, once on either side.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        models: Each is an .onnx file, "random", a run folder or a folder of runs. For a run's
            checkpoints, add `@best`, `@all` or steps, as in `@50000`.
        episodes: How many each behavior plays, with each model or in each match.
        max_steps: When to stop each of those, if its episodes have not all ended.
        deterministic: Take the most likely actions.
        progress: Called with the numbers of launches made and wanted.
        options: Those in `docs/connecting.md`. `seed` is 0 by default, and `policies` gives some
            behaviors fixed opponents.
    """
    contenders = find_contenders(as_list(models))
    if not contenders:
        raise UsageError("There is no model to compare. Give at least one.")
    progress = progress or (lambda made, wanted: None)
    launcher = _Launcher(
        scene, {"episodes": episodes, "max_steps": max_steps, **options}, deterministic
    )
    for contender in contenders.values():
        launcher.load(contender)  # so that a wrong file is found before anything is launched
    standings = _play_all(launcher, contenders, progress)
    return sorted(standings, key=_score_of, reverse=True)


class _Launcher:
    """Launches the scene for each play, with the same seed and the same fixed opponents."""

    def __init__(self, scene: SceneLike, options: dict[str, Any], deterministic: bool) -> None:
        self._scene = scene
        self._opponents = dict(options.pop("policies", None) or {})
        self._options: dict[str, Any] = options | {"seed": options.get("seed") or 0}
        self._deterministic = deterministic

    def load(self, contender: Contender) -> tuple[dict[str, PolicyLike], PolicyLike | None]:
        """Return a contender as `policies` and `fallback`."""
        return load_policies(contender, self._options["seed"], deterministic=self._deterministic)

    def play(
        self, policies: Mapping[str, PolicyLike], fallback: PolicyLike | None = None
    ) -> dict[str, Scores]:
        """Return the scores of all behaviors but the fixed opponents."""
        everyone = {**policies, **self._opponents}
        played = evaluate(self._scene, policies=everyone, fallback=fallback, **self._options)
        return {
            name: scores
            for name, scores in played.behaviors.items()
            if not any(covers(key, name) for key in self._opponents)
        }


def _play_all(
    launcher: _Launcher, contenders: Mapping[str, Contender], progress: Callable[[int, int], object]
) -> list[Standing]:
    """Play each contender alone, unless the first turns out to play several teams."""
    standings = []
    progress(0, len(contenders))
    for name, contender in contenders.items():
        scores = launcher.play(*launcher.load(contender))
        if not scores:
            raise UsageError(
                Mention.of("policies"),
                f" leaves no agent for {name!r} to play. Name one team, as in 'NAME?team=1'.",
            )
        if has_teams(scores):
            if len(contenders) > 1:
                return _tournament(launcher, contenders, list(scores), progress)
            warn(f"{name!r} has played itself. Add another model, such as random.")
        standings.append(Standing(name=name, behaviors=_by_bare_name(scores.items())))
        progress(len(standings), len(contenders))
    return standings


def _tournament(
    launcher: _Launcher,
    contenders: Mapping[str, Contender],
    behaviors: list[str],
    progress: Callable[[int, int], object],
) -> list[Standing]:
    names = list(contenders)
    entrants = []
    for name, contender in contenders.items():
        policies, fallback = launcher.load(contender)
        lineup = {behavior: policies.get(bare_name(behavior), fallback) for behavior in behaviors}
        if idle := [behavior for behavior, policy in lineup.items() if policy is None]:
            raise UsageError(f"{name!r} has no model for {idle}. Give those a fixed opponent.")
        entrants.append(lineup)
    pairings = list(itertools.permutations(range(len(names)), 2))
    launches = itertools.count(1)

    def play(policies: dict[str, Any]) -> dict[str, Scores]:
        scores = launcher.play(policies)
        progress(next(launches), len(pairings))
        return scores

    results = play_matches(entrants, pairings, play)
    standings = []
    for place, name in enumerate(names):
        own = [result for result in results if result.entrant == place]
        against = {
            rival: Scores.join(result.scores for result in own if names[result.rival] == rival)
            for rival in names
            if rival != name
        }
        by_behavior = _by_bare_name((result.behavior, result.scores) for result in own)
        standings.append(Standing(name=name, behaviors=by_behavior, against=against))
    return standings


def _score_of(standing: Standing) -> Score:
    return Score.mean_of(list(map(Score.of, standing.behaviors.values())), standing.points)


def _by_bare_name(played: Iterable[tuple[str, Scores]]) -> dict[str, Scores]:
    joined: dict[str, Scores] = {}
    for behavior, scores in played:
        name = bare_name(behavior)
        joined[name] = Scores.join([joined.get(name, Scores()), scores])
    return joined
