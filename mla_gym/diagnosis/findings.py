"""The mistakes that keep a game from being learned, as pure functions of its statistics.

A false alarm costs trust. So each function asks for evidence that no ordinary game gives, and stays
silent where a mistake and a sound design look alike.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mla_gym.diagnosis.statistics import PlayStatistics, SensorStatistics
from mla_gym.evaluation.scores import FEWEST_SCORED, Scores, lead_of
from mla_gym.specs import ObservationType

ENOUGH_EPISODES = 100
"""A reward that one episode in twenty earns has shown by then."""

ENDLESS = 5000
"""An episode of more decisions seems endless. That is about a minute of a typical game."""

_FEWEST_STEPS = 200
_STEPS_OF_LONG_EPISODES = 20_000  # which stand in for `ENOUGH_EPISODES`
_FEWEST_ENDINGS = 5
_SHARE_OF_LARGE_VALUES = 0.1  # so that a rare glitch does not count
_ROUNDING = 1e-4  # relative, in a sum of float32
_COST_PER_STAKE = 1.5


@dataclass(frozen=True)
class Finding:
    """A likely reason why a behavior does not learn.

    Attributes:
        kind: One of the words that `docs/findings.md` lists, such as "constant_reward".
        behavior: The behavior's name. From a survey, it has the team too.
        message: The evidence and the cure.
    """

    kind: str
    behavior: str
    message: str


@dataclass(frozen=True)
class Baseline:
    """Episodes that a trained model should beat, with words for who played them."""

    name: str
    scores: Scores


def of_play(
    behavior: str,
    play: PlayStatistics,
    *,
    is_at_random: bool = True,
    normalizes: bool = False,
    seeks_rewards: bool = False,
    endless: int = ENDLESS,
) -> list[Finding]:
    """Return all findings about one behavior.

    Args:
        behavior: Its name.
        play: Its statistics.
        is_at_random: Whether it was untrained. A trained agent may earn the best return each time.
        normalizes: Whether a learner scales its vectors.
        seeks_rewards: Whether a learner has a cure for rare rewards, such as curiosity.
        endless: The decisions after which an episode seems endless.
    """
    found = [
        *constant_observations(behavior, play),
        *large_observations(behavior, play, normalizes),
        *endless_episodes(behavior, play, endless),
    ]
    if is_at_random and not seeks_rewards:
        found += constant_reward(behavior, play)
    if is_at_random:
        found += rewards_quitting(behavior, play)
    return found


def constant_observations(behavior: str, play: PlayStatistics) -> Iterator[Finding]:
    """Find a behavior that is blind, or else each sensor that is stuck."""
    constant = {key: sensor for key, sensor in play.sensors.items() if not sensor.has_changed}
    is_blind = len(constant) == len(play.sensors)
    stuck = [key for key, sensor in constant.items() if is_blind or _is_a_measurement(sensor)]
    # One of several sensors may well change only from one episode to the next.
    if not stuck or play.steps < _FEWEST_STEPS or not (is_blind or _has_enough_episodes(play)):
        return
    names = " and ".join(map(repr, stuck))
    consequence = ", so the agent is blind" if is_blind else ""
    yield Finding(
        "constant_observation",
        behavior,
        f"What {behavior} observes through {names} never changed in {play.steps:,} decisions"
        f"{consequence}. In CollectObservations, pass present values to AddObservation, and not "
        "ones that were stored in Start. Check that each sensor component is on an object that "
        "moves, and that OnActionReceived applies the actions.",
    )


def large_observations(behavior: str, play: PlayStatistics, normalizes: bool) -> Iterator[Finding]:
    """Find values that would drown the others. `normalizes` tells that the vectors get scaled."""
    for key, sensor in play.sensors.items() if play.steps >= _FEWEST_STEPS else ():
        is_vector = len(sensor.spec.shape) == 1
        is_large = sensor.large_counts > _SHARE_OF_LARGE_VALUES * sensor.count
        if not is_large.any() or (is_vector and normalizes):
            continue
        sizes = np.maximum(-sensor.lowest, sensor.highest) * is_large
        place = np.unravel_index(sizes.argmax(), sizes.shape)
        cure = (
            "Or write normalize: true under network_settings, as a run without a trainer file has."
            if is_vector
            else "The setting normalize does not reach this kind of sensor."
        )
        yield Finding(
            "large_observation",
            behavior,
            f"Value {place[-1]} (from 0) of the sensor {key!r} of {behavior} runs from "
            f"{sensor.lowest[place]:.6g} to {sensor.highest[place]:.6g}, which drowns the other "
            "values. Observe positions relative to the agent or its area, as with localPosition, "
            f"and divide each value so that it lies near -1 to 1. {cure}",
        )


def constant_reward(behavior: str, play: PlayStatistics) -> Iterator[Finding]:
    """Find a return that no action has changed."""
    count = len(play.episodes)
    if _has_enough_episodes(play) and not returns_vary(play):
        yield Finding(
            "constant_reward",
            behavior,
            f"The reward of {behavior} never varied: each of {count:,} episodes earned "
            f"{play.episodes[0].total:.3g}, so there is nothing to learn from. Check that the game "
            "calls AddReward, and does so before EndEpisode. If it does, random play never gets "
            "that far. Then start with an easier lesson in a curriculum, add curiosity, or give a "
            "recording with --demo.",
        )


def endless_episodes(behavior: str, play: PlayStatistics, most: int) -> Iterator[Finding]:
    """Find agents that have made over `most` decisions, while no episode has ended."""
    if play.steps_without_an_ending > most:
        yield Finding(
            "endless_episodes",
            behavior,
            f"No episode of {behavior} has ended, though an agent has made "
            f"{play.steps_without_an_ending:,} decisions. An agent that is stuck never starts "
            "afresh, and there is no return to show. Set Max Step on the Agent, and call "
            "EndEpisode when it has won or lost.",
        )


def rewards_quitting(behavior: str, play: PlayStatistics) -> Iterator[Finding]:
    """Find penalties on the way that outweigh the difference between a success and a failure."""
    penalty = -play.rewards_on_the_way.mean
    # A first reward also holds what was earned ahead of the first decision, so it tells little.
    endings = [episode for episode in play.episodes if episode.length > 1 and not episode.truncated]
    if penalty <= 0 or not endings:
        return

    # An ending may be the goal, as in a race against time. It is a failure only if it pays less
    # than another ending, or than any step. A last step may have paid only part of its penalty.
    prize = max(episode.last_reward for episode in endings)
    bar = min(prize - 1.1 * penalty, 0) if prize > 0 else 1.1 * play.rewards_on_the_way.lowest
    # Many games keep a timer of their own, whose EndEpisode is no way to quit.
    full_length = max(episode.length for episode in play.episodes) - 1
    early = [episode for episode in endings if episode.length < full_length]
    failures = [episode for episode in early if episode.last_reward <= bar]
    if len(failures) < _FEWEST_ENDINGS:
        return
    fine = -statistics.fmean(episode.last_reward for episode in failures)
    stake = fine + (prize if prize > 0 else fine)  # an unseen success is taken to mirror a failure

    timeouts = [
        episode.total
        for episode in play.episodes
        if episode.truncated or episode.length >= full_length
    ]
    quitting = statistics.fmean(episode.total for episode in failures)
    cost = penalty * statistics.fmean(episode.length for episode in play.episodes)
    comparison = ""
    if len(timeouts) >= _FEWEST_ENDINGS:
        cost = -statistics.fmean(timeouts)
        if quitting <= -cost:
            return
        comparison = f", and those that ran out of time earned {-cost:.3g}"
    if cost > _COST_PER_STAKE * stake:
        yield Finding(
            "rewards_quitting",
            behavior,
            f"It pays {behavior} to end an episode early without success. Each decision costs "
            f"{penalty:.3g}, and a failure ends that for a last reward of only {0 - fine:.3g}. The "
            f"{len(failures):,} episodes that failed earned {quitting:.3g} on average{comparison}. "
            "Make the penalty of each step smaller, such as AddReward(-1f / MaxStep), or give a "
            "larger one before the EndEpisode of a failure.",
        )


def no_better_than_random(
    behavior: str, samples: Sequence[Scores], baseline: Baseline, least_lead: float
) -> Iterator[Finding]:
    """Find a model that none of its samples shows to be ahead of random play.

    Args:
        behavior: The model's.
        samples: Its episodes in each way of playing.
        baseline: The episodes to beat.
        least_lead: By how many standard errors a sample must be ahead.
    """
    judged = [scores for scores in samples if len(scores.returns) >= FEWEST_SCORED]
    if judged and all(lead_of(scores, baseline.scores) < least_lead for scores in judged):
        best = max(scores.mean_return for scores in judged)
        yield Finding(
            "no_better_than_random",
            behavior,
            f"The model of {behavior} is no better than random play, as far as its episodes show. "
            f"It earns {best:.3g}, and {baseline.name} earned {baseline.scores.mean_return:.3g}. "
            "Check that OnActionReceived applies the actions, that the reward depends on them, and "
            "that the agent observes what it needs. If all of that holds, train for more steps.",
        )


def returns_vary(play: PlayStatistics) -> bool:
    """Tell whether a learner would find some episodes better than others.

    A fixed reward for each step is sound if episodes differ in length, as in a game of balance. So
    is a fixed reward at the end, since a learner discounts one that comes later.
    """
    returns = [episode.total for episode in play.episodes]
    if not returns:
        return False
    lengths = [episode.length for episode in play.episodes]
    if any(returns) and max(lengths) - min(lengths) > 1:
        return True
    # A last step may have been paid only in part.
    steps = play.rewards_on_the_way
    is_fixed = math.isclose(steps.lowest, steps.highest, rel_tol=_ROUNDING)
    tolerance = 0.99 * abs(steps.mean) if is_fixed else 0
    return not math.isclose(min(returns), max(returns), rel_tol=_ROUNDING, abs_tol=tolerance)


def _has_enough_episodes(play: PlayStatistics) -> bool:
    are_long = play.steps >= _STEPS_OF_LONG_EPISODES
    return play.fair_count >= (_FEWEST_ENDINGS if are_long else ENOUGH_EPISODES)


def _is_a_measurement(sensor: SensorStatistics) -> bool:
    """Tell whether a constant sensor holds anything but a goal, or zeros and ones.

    Those are normal: padding, a flag, a one-hot value, or rays that have hit nothing yet.
    """
    one = 255 if sensor.spec.dtype == "uint8" else 1
    is_a_goal = sensor.spec.observation_type is ObservationType.GOAL_SIGNAL
    return not (is_a_goal or np.isin(sensor.lowest, (0, one)).all())
