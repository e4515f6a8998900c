"""`collect`: the trajectories of given policies, for an algorithm of one's own."""

import contextlib
from collections.abc import Generator, Mapping
from typing import Unpack

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.options import Options, ParsedOptions, SceneLike, check_count, parse_options
from mla_gym.steps import Actions
from mla_gym.trajectories.collector import Collector
from mla_gym.trajectories.episode import Tracking
from mla_gym.trajectories.records import Choices, Trajectory


def collect(
    scene: SceneLike = None,
    *,
    horizon: int = 64,
    instances: int = 1,
    **options: Unpack[Options],
) -> Generator[Trajectory, None, None]:
    """Play a scene with `policies` and the `fallback`, and yield every agent's trajectories.

    It takes any timing: turns, decisions on demand, and agents that die or appear late. The game
    waits while your loop runs, so a policy that you change there plays on with the change. The
    trajectories never run out: leave the loop, and the scene is closed with the iterator.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        horizon: The most steps in a trajectory. A longer episode comes in several.
        instances: How many copies of the scene to play at once.
        options: Those in `docs/connecting.md`. `behavior` chooses whose trajectories are yielded.

    Example:
        >>> for trajectory in collect("TicTacToe", policies={"TicTacToe": RandomPolicy()}):
        ...     break
        >>> len(trajectory.observations) - len(trajectory.actions), trajectory.terminated
        (1, True)
    """
    check_count("horizon", horizon)
    check_count("instances", instances)
    selection = Selection(autoreset=True, with_played=True, instances=instances)
    return _play(parse_options(scene, options), selection, Tracking(horizon=horizon))


def _play(
    options: ParsedOptions, selection: Selection, tracking: Tracking
) -> Generator[Trajectory, None, None]:
    with contextlib.closing(EnvCore(options, selection)) as core:
        core.assignments.warn_of_unmatched_keys(core.specs)
        collector = Collector(core)
        steps = core.reset()
        while True:
            observe_all(collector, steps, tracking)
            yield from collector.take_trajectories()
            collector.take_results()
            steps = core.step(answer_by_policies(collector, core))


def observe_all(collector: Collector, steps: Mapping[str, Transitions], tracking: Tracking) -> None:
    """Have a collector take in a step, and follow each behavior from its first appearance."""
    if steps.keys() != collector.followed:
        collector.follow(dict.fromkeys(steps, tracking))
    collector.observe(steps)


def answer_by_policies(collector: Collector, core: EnvCore) -> dict[str, Actions]:
    """Return the actions of a core's policies, after noting them in a collector."""
    actions = core.consult_policies()
    for name, asking in collector.asking.items():
        choices = Choices.of(actions[name].take(asking.rows))
        collector.answer(name, choices, asking.memories)
    return actions
