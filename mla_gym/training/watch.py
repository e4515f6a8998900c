"""Watching a behavior's training for signs that the run is doomed, and saying each once."""

import logging
import sys
from collections.abc import Sequence

from mla_gym.diagnosis import findings
from mla_gym.diagnosis.findings import Baseline, Finding
from mla_gym.diagnosis.statistics import PlayStatistics
from mla_gym.envs.core.sensors import narrowed
from mla_gym.errors import warn
from mla_gym.evaluation.scores import FEWEST_SCORED, RECENT_EPISODES, Scores
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.reports.recent_returns import RecentReturns
from mla_gym.training.reports.report import Report
from mla_gym.trajectories.records import EpisodeResult, Trajectory

logger = logging.getLogger(__name__)

_RANDOM_PLAY = "random play"  # the baseline that the final scoring plays
_UNTRAINED_PLAY = "untrained play"  # which stands in for it
_FIRST_LOOK = 500  # in steps. Large observations may wreck the very first update
_STEPS_BETWEEN_LOOKS = 2000
_MOST_STEPS = 50_000
_MOST_EPISODES = 10_000
_ENDLESS_IN_A_WHOLE_RUN = 1000  # decisions
# By how many standard errors a model must beat random play. Chance seldom gives the first. Rivals
# have only their few final episodes to show it, and a good one would often fail that.
_CLEAR_LEAD = 2.5
_CLEAR_LEAD_OF_A_RIVAL = 1
_FAR_BELOW = 0.5  # of the size of the earlier run's mean return


class Watch:
    """Looks at one behavior's first steps, and at its result.

    Args:
        learner: The behavior's.
        report: Has its recent returns, and keeps the baseline for its chart.
        earlier: The mean return of the run whose weights it starts from, if that is known.

    Attributes:
        findings: Those that have been said, unless later play has disproved them.
    """

    def __init__(self, learner: Algorithm, report: Report, earlier: float | None) -> None:
        self.findings: list[Finding] = []
        self._learner = learner
        self._report = report
        self._earlier = earlier
        self._is_untrained = not (learner.steps or learner.began_trained)
        self._play = PlayStatistics(narrowed(learner.model_spec.behavior, learner.model_spec.shown))
        self._next_look = _FIRST_LOOK
        self._has_seen_enough = False
        self._said: list[Finding] = []
        self._baseline: Baseline | None = None  # an earlier sitting's may be of an earlier game
        self._untrained = RecentReturns()
        self._last_untrained_start = -1
        self._trained_episodes = 0

    def add(
        self,
        trajectories: Sequence[Trajectory],
        ended: Sequence[EpisodeResult],
        open_starts: Sequence[int],
    ) -> None:
        """Take in a round, after the report has, and before the learner counts its steps."""
        if self._is_untrained:
            self._note_untrained_play(ended, open_starts)
        if self._earlier is not None and len(self._report.recent.returns) >= FEWEST_SCORED:
            self._compare_with(self._earlier, self._recent)
            self._earlier = None
        if self._has_seen_enough:
            return
        play = self._play
        play.add(trajectories, ended, open_starts)
        if play.steps >= self._next_look:
            self._next_look = play.steps + _STEPS_BETWEEN_LOOKS
            self._look(findings.ENDLESS)
            wanted = FEWEST_SCORED if play.steps >= _MOST_STEPS else findings.ENOUGH_EPISODES
            has_too_many = len(play.episodes) >= _MOST_EPISODES
            self._has_seen_enough = has_too_many or play.fair_count >= wanted

    def note_random_play(self, scores: Scores) -> None:
        """Take episodes of random play as the baseline."""
        self._baseline = self._report.marks.baseline = Baseline(_RANDOM_PLAY, scores)

    def judge(self, final: Sequence[Scores], has_rivals: bool, has_lessons: bool) -> None:
        """Take a last look at a run that has ended well.

        Args:
            final: The model's final scores in each way of playing, as far as it has any.
            has_rivals: Whether its returns in training say nothing, as its opponent learns too.
            has_lessons: Whether its first episodes were of another lesson than its last.
        """
        if not self._has_seen_enough:
            has_scores = any(scores.returns for scores in final)
            self._look(sys.maxsize if has_scores else _ENDLESS_IN_A_WHOLE_RUN)
        baseline = self._baseline
        if not (baseline and self._learner.has_learned):
            return
        if has_lessons and baseline.name != _RANDOM_PLAY:
            return
        samples = list(final)
        # In a short run, most of the recent episodes are the baseline's own.
        if not has_rivals and (self._trained_episodes or not self._is_untrained):
            latest = self._trained_episodes or RECENT_EPISODES
            samples.append(Scores(self._recent.returns[-latest:]))
        lead = _CLEAR_LEAD_OF_A_RIVAL if has_rivals else _CLEAR_LEAD
        found = findings.no_better_than_random(self._learner.behavior, samples, baseline, lead)
        self._keep([*self.findings, *found])

    @property
    def _recent(self) -> Scores:
        return Scores(list(self._report.recent.returns))

    def _look(self, endless: int) -> None:
        settings = self._learner.settings
        has_more_signals = settings.reward_signals.in_use.keys() != {"extrinsic"}
        found = findings.of_play(
            self._learner.behavior,
            self._play,
            is_at_random=self._is_untrained,
            normalizes=settings.network_settings.normalize,
            seeks_rewards=has_more_signals or settings.behavioral_cloning is not None,
            endless=endless,
        )
        self._keep(found)

    def _keep(self, found: Sequence[Finding]) -> None:
        """Keep the findings that hold, each kind in the words in which it was first said."""
        kinds = {finding.kind for finding in found}
        said_before = {finding.kind for finding in self._said}
        for finding in found:
            if finding.kind not in said_before:
                logger.warning("Finding: %s", finding.message)
                self._said.append(finding)
        self.findings = [finding for finding in self._said if finding.kind in kinds]

    def _note_untrained_play(
        self, ended: Sequence[EpisodeResult], open_starts: Sequence[int]
    ) -> None:
        """Make a baseline of the episodes that began before the first gradient step."""
        if self._learner.steps < self._learner.steps_before_learning:
            starts = [*open_starts, *(episode.start for episode in ended)]
            self._last_untrained_start = max([self._last_untrained_start, *starts])
        last = self._last_untrained_start
        untrained = [episode for episode in ended if episode.start <= last]
        self._trained_episodes += len(ended) - len(untrained)
        if untrained:
            self._untrained.add(untrained, [start for start in open_starts if start <= last])
            if len(self._untrained.returns) >= FEWEST_SCORED:
                scores = Scores(list(self._untrained.returns))
                self._baseline = self._report.marks.baseline = Baseline(_UNTRAINED_PLAY, scores)

    def _compare_with(self, earlier: float, first: Scores) -> None:
        """Warn if carried-over weights clearly play much worse than they did."""
        is_far = earlier - first.mean_return > _FAR_BELOW * abs(earlier)
        if is_far and first.interval and first.interval[1] < earlier:
            warn(
                f"The first episodes of {self._learner.behavior!r} earn {first.mean_return:.3g}, "
                f"where the run that it starts from earned {earlier:.3g}. Have observations or "
                "actions changed their places or their meaning? Put each new one at the end. If "
                "the rewards have changed, or the game is harder, this is to be expected."
            )
