"""Environment parameters that move from lesson to lesson, by the rules of `mlagents-learn`."""

import logging
import statistics
from collections.abc import Iterable, Mapping

from mla_gym.protocol.parameters import Parameter
from mla_gym.training.checkpoints.manifests import CurriculumState
from mla_gym.training.config.parameters import CompletionCriteria, Lessons

logger = logging.getLogger(__name__)

_SMOOTHING = 0.25


class Curriculum:
    """The lessons of all parameters that have any.

    Args:
        curricula: Each parameter's lessons.
        state: How far they have got. This is kept up to date.
    """

    def __init__(self, curricula: Mapping[str, Lessons], state: CurriculumState) -> None:
        self.state = state
        self._lessons = {name: lessons.curriculum for name, lessons in curricula.items()}
        self._windows: dict[str, int] = {}  # how many returns of each behavior are averaged
        for name, lessons in self._lessons.items():
            state.lessons[name] = min(state.lessons.get(name, 0), len(lessons) - 1)
            for criteria in filter(None, (lesson.completion_criteria for lesson in lessons)):
                longest = self._windows.get(criteria.behavior, 1)
                self._windows[criteria.behavior] = max(longest, criteria.min_lesson_length)

    @property
    def behaviors(self) -> list[str]:
        """The behaviors on which the end of some lesson depends."""
        return list(self._windows)

    @property
    def positions(self) -> dict[str, int]:
        """The number of each parameter's present lesson."""
        return {name: self.state.lessons[name] for name in self._lessons}

    @property
    def lesson_names(self) -> dict[str, str]:
        """The name of each parameter's present lesson."""
        return {name: self._lessons[name][at].name for name, at in self.positions.items()}

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The value of each parameter's present lesson."""
        return {name: self._lessons[name][at].value for name, at in self.positions.items()}

    @property
    def is_complete(self) -> bool:
        """Whether each parameter is in its last lesson."""
        return all(at == len(self._lessons[name]) - 1 for name, at in self.positions.items())

    def add_returns(self, behavior: str, returns: Iterable[float]) -> None:
        """Take in the agents' own returns in episodes that have ended."""
        if behavior in self._windows:
            latest = self.state.returns.setdefault(behavior, [])
            latest += returns
            del latest[: -self._windows[behavior]]

    def advance(self, progress: Mapping[str, float]) -> dict[str, CompletionCriteria]:
        """Begin the next lessons where they are due, and return the criteria met, by parameter.

        Args:
            progress: For each behavior that learns, the share of its steps that it has made.
        """
        met = {}
        for name, position in self.positions.items():
            lesson, *later = self._lessons[name][position:]
            criteria = lesson.completion_criteria
            if later and criteria and self._is_met(name, criteria, progress):
                met[name] = criteria
                self.state.lessons[name] += 1
                logger.info("The parameter %r is now in the lesson %r.", name, later[0].name)
        if met:
            self.state.returns.clear()
        return met

    def _is_met(
        self, name: str, criteria: CompletionCriteria, progress: Mapping[str, float]
    ) -> bool:
        returns = self.state.returns.get(criteria.behavior, [])
        if criteria.behavior not in progress or len(returns) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return progress[criteria.behavior] > criteria.threshold
        if not returns:
            return False
        measure = statistics.fmean(returns)
        if criteria.signal_smoothing:
            measure = _SMOOTHING * self.state.smoothed.get(name, 0) + (1 - _SMOOTHING) * measure
            self.state.smoothed[name] = measure
        return measure > criteria.threshold
