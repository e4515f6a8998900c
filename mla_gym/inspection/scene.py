"""`survey`: playing a scene at random, to learn what only running it can tell."""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Unpack

from mla_gym.diagnosis import findings
from mla_gym.diagnosis.findings import Finding
from mla_gym.diagnosis.statistics import PlayStatistics
from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.sampling import Episode, Sample, fair_episodes
from mla_gym.evaluation.scores import Scores
from mla_gym.options import Options, SceneLike, parse_options
from mla_gym.policies.simple import RandomPolicy
from mla_gym.protocol import cameras
from mla_gym.specs import BehaviorSpec, in_order
from mla_gym.steps import Array
from mla_gym.trajectories.collector import Collector
from mla_gym.trajectories.episode import Tracking
from mla_gym.trajectories.play import answer_by_policies, observe_all

# The first look, which every survey takes, ends at either of these.
_FIRST_STEPS = 300
_FIRST_SECONDS = 3.0
_SHARE_FOR_A_SOUND_GAME = 1 / 6  # of the time for a longer look
_MOST_STEPS = 4 * findings.ENDLESS
_STEPS_BETWEEN_COUNTS = 20
_TRACKING = Tracking(horizon=_STEPS_BETWEEN_COUNTS)


@dataclass(kw_only=True)
class BehaviorSurvey:
    """What was seen of one behavior.

    Attributes:
        spec: Its sensors and actions.
        agents: How many slots its agents took.
        decisions: How many decisions they asked for.
        aligned: Whether they always asked together, as a vector env needs.
        masks_seen: Whether an action was ever masked.
        pictures: The last picture of each camera or grid, by the sensor's key.
        blank_cameras: The keys of the cameras that never showed more than one color.
        play: The ranges of its sensors and its rewards, and the episodes that have ended.
        scores: Those of these episodes that began before any that is unfinished.
    """

    spec: BehaviorSpec
    play: PlayStatistics = field(repr=False, compare=False)
    scores: Scores = field(default_factory=Scores, repr=False)
    agents: int = 0
    decisions: int = 0
    aligned: bool = True
    masks_seen: bool = False
    pictures: dict[str, Array] = field(default_factory=dict, repr=False)
    blank_cameras: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What `survey` saw.

    Attributes:
        package_version: The scene's ML-Agents package.
        communication_version: Its protocol version.
        steps: How many steps were played.
        seconds: How long those took.
        behaviors: For each behavior, by its name with the team, a record with its `spec`, its
            numbers of `agents` and `decisions`, whether they were `aligned`, `masks_seen`, the
            last `pictures` by sensor, the `blank_cameras`, and the `scores` of its episodes.
        findings: The likely reasons why a behavior would not learn.
    """

    package_version: str
    communication_version: str
    steps: int
    seconds: float
    behaviors: dict[str, BehaviorSurvey]
    findings: list[Finding] = field(default_factory=list)


def survey(
    scene: SceneLike = None,
    *,
    seconds: float = 0,
    progress: Callable[[float], object] | None = None,
    **options: Unpack[Options],
) -> Survey:
    """Play a scene for 300 steps or three seconds, and return what it holds.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        seconds: Play on for up to this time in all, while a finding could still come.
        progress: Is called now and then with the seconds so far.
        options: Those in `docs/connecting.md`. The `fallback` plays at random unless it is given.

    Example:
        >>> ball = survey("BalanceBall").behaviors["BalanceBall?team=0"]
        >>> ball.agents, ball.aligned
        (12, True)
    """
    parsed = parse_options(scene, options)
    is_at_random = not (parsed["fallback"] or parsed["policies"])
    parsed["fallback"] = parsed["fallback"] or RandomPolicy()
    behaviors: dict[str, BehaviorSurvey] = {}
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.filterwarnings("ignore", "The camera .* is blank")  # the result tells of it
        core = EnvCore(parsed, Selection(autoreset=True, with_played=True, takes_late_agents=True))
        stack.callback(core.close)
        collector = Collector(core)
        transitions = core.reset()
        began = time.perf_counter()
        steps = 0
        seconds_of_steps = 0.0
        while True:
            _watch(core, transitions, behaviors)
            observe_all(collector, transitions, _TRACKING)
            elapsed = time.perf_counter() - began
            if steps % _STEPS_BETWEEN_COUNTS == 0:
                _count(collector, behaviors)
                if progress:
                    progress(elapsed)
            is_first_look = steps < _FIRST_STEPS and elapsed < _FIRST_SECONDS
            if steps and not is_first_look:
                shares = map(_share_of_time_for, behaviors.values())
                if steps >= _MOST_STEPS or elapsed >= seconds * max(shares, default=0):
                    break
            step_began = time.perf_counter()
            transitions = core.step(answer_by_policies(collector, core))
            seconds_of_steps += time.perf_counter() - step_began
            steps += 1
        collector.flush(behaviors)
        _count(collector, behaviors)
    behaviors = {name: behaviors[name] for name in in_order(behaviors)}
    for seen in behaviors.values():
        seen.scores = _fair_scores(seen.play)
    session = core.instances[0].session
    return Survey(
        package_version=session.package_version,
        communication_version=session.communication_version,
        steps=steps,
        seconds=seconds_of_steps,
        behaviors=behaviors,
        findings=[
            finding
            for name, seen in behaviors.items()
            if seen.spec.can_learn
            for finding in findings.of_play(name, seen.play, is_at_random=is_at_random)
        ],
    )


def _share_of_time_for(seen: BehaviorSurvey) -> float:
    """Return how much of the time for a longer look a behavior needs."""
    play = seen.play
    is_settled = play.fair_count >= findings.ENOUGH_EPISODES or not seen.spec.can_learn
    if is_settled or play.steps_without_an_ending > findings.ENDLESS:
        return 0
    return _SHARE_FOR_A_SOUND_GAME if findings.returns_vary(play) else 1


def _count(collector: Collector, behaviors: dict[str, BehaviorSurvey]) -> None:
    """Give each behavior's statistics the trajectories and the episodes that have ended."""
    trajectories = collector.take_trajectories()
    episodes = collector.take_results()
    for name, seen in behaviors.items():
        seen.play.add(
            [trajectory for trajectory in trajectories if trajectory.behavior == name],
            [episode for episode in episodes if episode.behavior == name],
            collector.open_starts(name),
        )


def _fair_scores(play: PlayStatistics) -> Scores:
    ended = [Episode(episode.start, episode.total, episode.length) for episode in play.episodes]
    return Scores.of(fair_episodes([Sample(ended, play.oldest_open)]))


def _watch(
    core: EnvCore, steps: dict[str, Transitions], behaviors: dict[str, BehaviorSurvey]
) -> None:
    for name, step in steps.items():
        if name not in behaviors:
            spec = core.shown_specs[name]
            behaviors[name] = BehaviorSurvey(spec=spec, play=PlayStatistics(spec))
        seen = behaviors[name]
        seen.agents = len(step.active)
        if not step.active.any():
            continue
        sensors = [values[step.active] for values in step.observations]
        blank = cameras.blank_cameras(seen.spec, sensors)
        seen.blank_cameras = [k for k in blank if k in seen.blank_cameras or not seen.decisions]
        seen.decisions += int(step.active.sum())
        seen.aligned &= bool(step.active.all())
        seen.masks_seen |= not step.masks.all()
        for key, values in zip(seen.spec.observation_keys, sensors, strict=True):
            if values.ndim == 4 and values.size:
                seen.pictures[key] = values[0]
