"""The final scores: the exported models play on the scene that has just trained them."""

import collections
import itertools
import logging
import math
from collections.abc import Collection, Mapping
from pathlib import Path

from mla_gym.errors import warn
from mla_gym.evaluation.scores import Scores
from mla_gym.evaluation.tournament import play_matches
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.policies.simple import RandomPolicy
from mla_gym.specs import bare_name, has_teams, in_order, team_of
from mla_gym.training.results import Run
from mla_gym.training.roles import Roles
from mla_gym.training.schedule.self_play import SelfPlay
from mla_gym.training.settings.run_settings import RunSettings
from mla_gym.training.storage.checkpoints import Checkpoints
from mla_gym.training.storage.final_scores import FinalScores, write_final_scores
from mla_gym.training.storage.manifests import ranking, scores_of, winner_of
from mla_gym.training.workers.crew import Crew
from mla_gym.training.workers.worker import MOST_STEPS

logger = logging.getLogger(__name__)

_MOST_ENTRANTS = 6


def add_scores(
    run: Run, crew: Crew, roles: Roles, self_play: SelfPlay, settings: RunSettings
) -> None:
    """Fill in a run's scores and `opponents`, and store them. Self-play meets random play."""
    trained = [name for name in in_order(roles.learners) if bare_name(name) in run.models]
    at_random = RandomPolicy(settings.seed)
    for team in self_play.teams or [0]:
        rivals = [name for name in self_play.players if team_of(name) != team]
        playing = [name for name in trained if name not in rivals]
        scored = [name for name in playing if name not in run.scores]
        others = dict.fromkeys(rivals, at_random)
        for deterministic in (True, False):
            if deterministic or any(roles.learners[name].blueprint.samples for name in scored):
                models = _models(run, playing, deterministic)
                scores = _score(crew, others | models, scored, settings.eval_episodes)
                (run.deterministic_scores if deterministic else run.sampled_scores).update(scores)
        for name in scored:
            is_better = run.is_better_sampled(name)
            run.scores[name] = (run.sampled_scores if is_better else run.deterministic_scores)[name]
            other_teams = [other for other in roles.known if team_of(other) != team_of(name)]
            against = {roles.player_of(other) for other in other_teams if other not in trained}
            if rivals:
                against.add(str(at_random))
            if against:
                run.opponents[name] = " and ".join(sorted(against))
    fields = FinalScores.model_fields.keys() - {"format"}
    write_final_scores(run.folder, FinalScores(**{name: getattr(run, name) for name in fields}))


def points_of_checkpoints(
    checkpoints: Checkpoints, crew: Crew, self_play: SelfPlay, settings: RunSettings
) -> dict[tuple[str, int], float]:
    """Let the likeliest checkpoints of self-play meet. Return their points by behavior and steps.

    Each entrant also meets itself, so that all have the same opponents.
    """
    players = {name: bare_name(name) for name in in_order(self_play.players)}
    moments = _entrants(checkpoints, list(self_play.pools))
    if len(moments) < 2 or not has_teams(players):
        return {}
    logger.info("%d checkpoints now play each other. Ctrl-C skips that.", len(moments))
    entrants = [
        {name: checkpoints.files_of(own).model_at(steps[own]) for name, own in players.items()}
        for steps in moments
    ]

    def play(models: dict[str, Path]) -> dict[str, Scores]:
        policies = {name: OnnxPolicy(path, seed=settings.seed) for name, path in models.items()}
        return _score(crew, policies, list(players), math.ceil(settings.eval_episodes / 2))

    played = collections.defaultdict[tuple[str, int], list[Scores]](list)
    places = range(len(entrants))
    for result in play_matches(entrants, itertools.product(places, places), play):
        behavior = players[result.behavior]
        played[behavior, moments[result.entrant][behavior]].append(result.scores)
    points = {key: Scores.join(parts).points for key, parts in played.items()}
    return {key: value for key, value in points.items() if value is not None}


def _entrants(checkpoints: Checkpoints, behaviors: list[str]) -> list[dict[str, int]]:
    """Return each behavior's steps in each entrant: its newest, its winner, and its highest rated.

    An earlier tournament may have left a winner. A behavior with few checkpoints repeats them.
    """
    candidates = {}
    for name in behaviors:
        model_at = checkpoints.files_of(name).model_at
        stored = scores_of(name, checkpoints.manifests.readable()).items()
        scores = {steps: score for steps, score in stored if model_at(steps).is_file()}
        if not scores:
            return []
        by_promise = filter(None, [max(scores), winner_of(scores), *ranking(scores)])
        candidates[name] = list(dict.fromkeys(by_promise))
    count = min(_MOST_ENTRANTS, max(map(len, candidates.values()), default=0))
    return [
        {name: steps[place % len(steps)] for name, steps in candidates.items()}
        for place in range(count)
    ]


def _score(
    crew: Crew, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
) -> dict[str, Scores]:
    shares = crew.score(policies, behaviors, episodes)
    scores = {name: Scores.join(each[name] for each in shares if each) for name in behaviors}
    for name, own in scores.items():
        if len(own.returns) < episodes:
            count = f"{len(own.returns)} of {episodes}"
            warn(f"Only {count} episodes of {name!r} ended in {MOST_STEPS} steps of play.")
    return scores


def _models(run: Run, behaviors: Collection[str], deterministic: bool) -> dict[str, PolicyLike]:
    return {
        name: OnnxPolicy(run.models[bare_name(name)], deterministic=deterministic)
        for name in behaviors
    }
