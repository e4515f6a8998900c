"""The final scores: the exported models play on the scene that has just trained them."""

import collections
import itertools
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from mla_gym.evaluation.evaluator import fair_scores
from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import FEWEST_SCORED, RECENT_EPISODES, Scores
from mla_gym.evaluation.tournament import play_matches
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.onnx.model_file import is_whole_model
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.policies.simple import RandomPolicy
from mla_gym.specs import bare_name, in_order, team_of
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.checkpoints.checkpoints import Checkpoints
from mla_gym.training.checkpoints.final_scores import FinalScores
from mla_gym.training.checkpoints.manifests import ranking, scores_of, winner_of
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.progress import ProgressReporter
from mla_gym.training.results import warn_of_no_episodes
from mla_gym.training.roles import Roles
from mla_gym.training.rounds import is_in_the_early_steps
from mla_gym.training.state import RunState
from mla_gym.training.time_limit import Clock
from mla_gym.training.workers.messages import ScoringRequest
from mla_gym.training.workers.pool import WorkerPool

logger = logging.getLogger(__name__)

_MOST_ENTRANTS = 6
_FEWEST_PLACES = 3
_DEFAULT_EPISODES = 24
_SHARE_FOR_RANDOM_PLAY = 0.015  # of the time of training
_LEAST_SECONDS_AT_RANDOM = 0.5


class _OutOfTimeError(Exception):
    """The time for scoring is up."""


class Scorer:
    """Plays the matches at the end of a run, within a time.

    Args:
        workers: They have just played the run.
        roles: Who plays each behavior.
        state: Has the learners, and knows which of them are rivals.
        checkpoints: The run's.
        settings: The run's.
        reporter: Is told how much is done.
        seconds: The time for all matches. Each *stage* gets an equal share of what is left of it.
            A stage is one way of scoring one team, or the whole tournament.
        clock: The run's.
    """

    def __init__(
        self,
        workers: WorkerPool,
        roles: Roles,
        state: RunState,
        checkpoints: Checkpoints,
        settings: RunSettings,
        reporter: ProgressReporter,
        seconds: float,
        clock: Clock,
    ) -> None:
        self._clock = clock
        self._workers = workers
        self._roles = roles
        self._learners = state.learners_by_team
        self._rivals = rivals = state.rivals
        self._checkpoints = checkpoints
        self._seed = settings.seed
        self._episodes = settings.eval_episodes or _DEFAULT_EPISODES
        self._reporter = reporter
        self._deadline = self._clock() + seconds
        self._entrants = _entrants(checkpoints, rivals, state.learners)
        self._teams = sorted(set(map(team_of, rivals))) or [0]
        ways = 2 if any(learner.model_spec.samples for learner in self._learners.values()) else 1
        self._stages = ways * len(self._teams) + bool(self._entrants)
        self._stages_done = 0.0

    def score_models(self, models: Mapping[str, Path]) -> FinalScores:
        """Score each model, sampling and not. Each of several teams meets random play."""
        final = FinalScores()
        learners = self._learners
        trained = [name for name in in_order(learners) if bare_name(name) in models]
        at_random = RandomPolicy(self._seed)
        for team in self._teams:
            rivals = [name for name in self._rivals if team_of(name) != team]
            playing = [name for name in trained if name not in rivals]
            scored = [name for name in playing if name not in final.scores]
            ways = {True: final.deterministic_scores}
            if any(learners[name].model_spec.samples for name in scored):
                ways[False] = final.sampled_scores
            for deterministic, scores in ways.items():
                policies: dict[str, PolicyLike] = dict.fromkeys(rivals, at_random)
                for name in playing:
                    model = models[bare_name(name)]
                    policies[name] = OnnxPolicy(model, seed=self._seed, deterministic=deterministic)
                scores |= self._play(ScoringRequest(policies, scored, self._episodes), stages=1)
            for name in scored:
                likeliest = final.deterministic_scores[name]
                sampled = final.sampled_scores.get(name, Scores())
                final.scores[name] = max(likeliest, sampled, key=Score.of)
                self._report_missing_episodes(name, final.scores[name])
                against = self._fixed_opponents_of(name, trained) | {str(at_random) for _ in rivals}
                if against:
                    final.opponents[name] = " and ".join(sorted(against))
        return final

    def score_random_play(self, behaviors: Sequence[str], trained_for: float) -> dict[str, Scores]:
        """Let all learners' agents play at random, for a small share of the seconds of training."""
        seconds = max(_SHARE_FOR_RANDOM_PLAY * trained_for, _LEAST_SECONDS_AT_RANDOM)
        stop_at = min(self._clock() + seconds, self._deadline)
        if not behaviors or self._episodes < FEWEST_SCORED or stop_at <= self._clock():
            return {}
        policies: dict[str, PolicyLike] = dict.fromkeys(self._learners, RandomPolicy(self._seed))
        played = self._play(ScoringRequest(policies, behaviors, RECENT_EPISODES), 0, stop_at)
        return {name: own for name, own in played.items() if len(own.returns) >= FEWEST_SCORED}

    def play_tournament(self) -> dict[str, dict[int, float]]:
        """Let the likeliest checkpoints of rivals meet, and return each one's points.

        Each entrant also meets itself, so that all have the same opponents. A tournament that runs
        out of time gives no points.
        """
        if not self._entrants:
            return {}
        logger.info("%d checkpoints now play each other.", len(self._entrants))
        players = {name: bare_name(name) for name in self._rivals}
        model_at = {own: self._checkpoints.files_of(own).model_at for own in players.values()}
        lineups = [
            {name: model_at[own](steps[own]) for name, own in players.items()}
            for steps in self._entrants
        ]
        pairings = list(itertools.product(range(len(lineups)), range(len(lineups))))

        def play(models: dict[str, Path]) -> dict[str, Scores]:
            policies = {name: OnnxPolicy(path, seed=self._seed) for name, path in models.items()}
            request = ScoringRequest(policies, list(players), math.ceil(self._episodes / 2))
            scores = self._play(request, stages=1 / len(pairings), stop_at=self._deadline)
            if self._clock() >= self._deadline:
                raise _OutOfTimeError
            return scores

        try:
            results = play_matches(lineups, pairings, play)
        except _OutOfTimeError:
            logger.info("The time for scoring is up, so the checkpoints' matches do not count.")
            return {}
        played = collections.defaultdict[tuple[str, int], list[Scores]](list)
        for result in results:
            behavior = players[result.behavior]
            played[behavior, self._entrants[result.entrant][behavior]].append(result.scores)
        points = collections.defaultdict[str, dict[int, float]](dict)
        for (behavior, steps), parts in played.items():
            if (mean := Scores.join(parts).points) is not None:
                points[behavior][steps] = mean
        return points

    def _play(
        self, request: ScoringRequest, stages: float, stop_at: float | None = None
    ) -> dict[str, Scores]:
        """Play a match that makes up so many stages. If time runs out, a fair part of it counts."""
        if stop_at is None:
            seconds_left = self._deadline - self._clock()
            stop_at = self._clock() + seconds_left / (self._stages - self._stages_done)
        wanted = max(1, request.episodes * len(request.behaviors))
        self._reporter.scored = self._stages_done / self._stages
        for results in self._workers.score(request, self._poll):
            by_worker = [result.samples for result in results]
            ended = sum(len(own.episodes) for samples in by_worker for own, _ in samples.values())
            self._reporter.scored = (self._stages_done + stages * ended / wanted) / self._stages
            self._poll()
            if all(result.is_done for result in results) or self._clock() >= stop_at:
                break
        self._stages_done += stages
        return {
            name: fair_scores([samples[name] for samples in by_worker])
            for name in request.behaviors
        }

    def _poll(self) -> bool:
        self._reporter.report_if_due()
        return False

    def _fixed_opponents_of(self, behavior: str, trained: Collection[str]) -> set[str]:
        others = [name for name in self._roles.known if team_of(name) != team_of(behavior)]
        return {self._roles.player_of(name) for name in others if name not in trained}

    def _report_missing_episodes(self, behavior: str, scores: Scores) -> None:
        if not scores.returns:
            warn_of_no_episodes(behavior)
        elif len(scores.returns) < self._episodes:
            count = f"{len(scores.returns)} of {self._episodes}"
            logger.info("There was time to score %s episodes of %s.", count, behavior)


def _entrants(
    checkpoints: Checkpoints, rivals: Sequence[str], learners: Mapping[str, Algorithm]
) -> list[dict[str, int]]:
    """Return each behavior's steps in each entrant: its newest, its winner, and its highest rated.

    An earlier tournament may have left a winner. A behavior with few checkpoints repeats them.
    Matches take long, so early checkpoints make the field no larger than three.
    """
    candidates = {}
    for name in dict.fromkeys(map(bare_name, rivals)):
        model_at = checkpoints.files_of(name).model_at
        stored = scores_of(name, checkpoints.manifests.readable()).items()
        scores = {steps: score for steps, score in stored if is_whole_model(model_at(steps))}
        if not scores:
            return []
        by_promise = filter(None, [max(scores), winner_of(scores), *ranking(scores)])
        regular = sum(not is_in_the_early_steps(learners[name].settings, steps) for steps in scores)
        candidates[name] = list(dict.fromkeys(by_promise))[: max(regular, _FEWEST_PLACES)]
    count = min(_MOST_ENTRANTS, max(map(len, candidates.values()), default=0))
    if count < 2:
        return []
    return [
        {name: steps[place % len(steps)] for name, steps in candidates.items()}
        for place in range(count)
    ]
