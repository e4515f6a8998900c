"""`evaluate`: playing a number of episodes with given policies."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.errors import Mention, ModelError, UsageError, suggestion, warn
from mla_gym.evaluation.evaluator import Evaluator
from mla_gym.evaluation.film import Film
from mla_gym.evaluation.scores import Scores
from mla_gym.files.paths import PathLike, user_path
from mla_gym.files.writing import check_writable
from mla_gym.options import Options, SceneLike, check_count, parse_options
from mla_gym.policies.assignments import as_policy
from mla_gym.policies.interface import Policy, PolicyLike
from mla_gym.policies.references import load_policies
from mla_gym.policies.simple import DefaultPolicy
from mla_gym.specs import BehaviorSpec, bare_name, covers, unmatched_keys


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` saw.

    Attributes:
        behaviors: For each behavior that was scored, by its name with the team, a record with the
            lists `returns` and `lengths`, and with `mean_return`, `std_return` and `mean_length`.
            Its `interval` is the 95% confidence interval of the mean return. In a scene with
            several teams, it also has a `win_rate`.
        stats: What the game gave its `StatsRecorder` in those episodes, combined as the game asks.
        steps: How many steps were played.
        video: The GIF, if one was asked for.
        recordings: The `.demo` files, if they were asked for.
    """

    behaviors: dict[str, Scores]
    stats: dict[str, float]
    steps: int
    video: Path | None
    recordings: list[Path]


class EvaluationInterrupt(KeyboardInterrupt):
    """Ctrl-C during `evaluate`, with the `Evaluation` of what was played as `so_far`."""

    def __init__(self, so_far: Evaluation) -> None:
        super().__init__()
        self.so_far = so_far


def evaluate(
    scene: SceneLike = None,
    *,
    episodes: int = 12,
    max_steps: int = 20_000,
    video: PathLike | None = None,
    record: PathLike | None = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Unpack[Options],
) -> Evaluation:
    """Play a scene with `policies` and the `fallback`, and return the scores of what they play.

    A policy may also be a run folder or "random", as for `mla-gym run`. The fallback plays each
    behavior that has no entry in `policies` and that it fits. The other agents get the default
    action, and are scored only if no policy is given at all. Behaviors and agents that appear late
    are counted too.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        episodes: How many to count for each behavior. They are shared evenly among its agents.
        max_steps: When to stop, with a warning, if they have not all ended.
        video: Where to save the first 150 steps as a GIF. No file is overwritten.
        record: Where to save the counted episodes as a `.demo` file, or one for each behavior.
        progress: Called after each step, with the numbers of episodes ended and wanted.
        options: Those in `docs/connecting.md`, such as `policies`, `seed` and `no_graphics`.

    Example:
        >>> result = evaluate("Corridor", policies={"Corridor": RandomPolicy()}, episodes=100)
        >>> result.behaviors["Corridor?team=0"].mean_return < 0.5
        True
    """
    check_count("episodes", episodes)
    check_count("max_steps", max_steps)
    film = Film(video) if video else None
    for path in filter(None, (video, record)):
        check_writable(user_path(path))
    parsed = parse_options(scene, options)
    given: dict[str | None, PolicyLike] = dict(parsed["policies"].items())
    if parsed["fallback"] is not None:
        given[None] = parsed["fallback"]
    parsed["policies"], for_all = load_policies(given, parsed["seed"])
    fallback = None if for_all is None else _WhereItFits(for_all)
    parsed["fallback"] = fallback
    with contextlib.ExitStack() as stack:
        selection = Selection(autoreset=True, with_played=True, takes_late_agents=True)
        core = EnvCore(parsed, selection)
        stack.callback(core.close)
        keys = list(parsed["policies"])
        _check_policies(core, fallback, is_final=False)

        def is_scored(behavior: str) -> bool:
            played = [*keys, *(fallback.fitted if fallback else ())]
            return not (keys or fallback) or any(covers(key, behavior) for key in played)

        recording = user_path(record) if record else None
        evaluator = Evaluator(core, core.reset(), episodes, is_scored, record=recording)
        stack.callback(evaluator.close)
        steps = 0

        def awaits_a_behavior() -> bool:
            return not evaluator.samplers or bool(unmatched_keys(keys, core.specs))

        def so_far() -> Evaluation:
            samples = evaluator.samples().items()
            return Evaluation(
                behaviors={
                    behavior: Scores.of(ended.episodes, games.episodes)
                    for behavior, (ended, games) in samples
                },
                stats=evaluator.stats.values(),
                steps=steps,
                video=film.save(core.instances[0].session.render_fps) if film else None,
                recordings=[recorder.writer.path for recorder in evaluator.recorders.values()],
            )

        try:
            while True:
                if film and not film.is_full:
                    film.add(core.render()[0])
                if progress:
                    progress(evaluator.ended, evaluator.wanted)
                if (evaluator.is_complete and not awaits_a_behavior()) or steps == max_steps:
                    break
                evaluator.step()
                steps += 1
        except KeyboardInterrupt:
            raise EvaluationInterrupt(so_far()) from None
        _check_policies(core, fallback, is_final=True)
    if awaits_a_behavior() or evaluator.ended < evaluator.wanted:
        count = f"Only {evaluator.ended} of {evaluator.wanted} episodes ended within "
        warn(count, Mention.of("max_steps", max_steps), ". The returns lack the longest ones.")
    return so_far()


class _WhereItFits(DefaultPolicy):
    """A fallback that leaves the behaviors which it does not fit to the default action."""

    def __init__(self, policy: PolicyLike) -> None:
        self.fitted: list[str] = []
        self.refusals: list[str] = []
        self._policy = as_policy(policy)

    def bind(self, behavior: str, spec: BehaviorSpec) -> Policy:
        try:
            bound = self._policy.bind(behavior, spec)
        except ModelError as error:
            self.refusals.append(str(error))
            return self
        self.fitted.append(behavior)
        return bound


def _check_policies(core: EnvCore, fallback: _WhereItFits | None, is_final: bool) -> None:
    """Refuse a policy that plays nobody. A name unlike any other may still appear late."""
    names = list(core.specs)
    for key in unmatched_keys(list(core.options["policies"]), names):
        hint = suggestion(key, [*names, *map(bare_name, names)])
        if hint or is_final:
            listing = f" names {key!r}, but the scene has {names}.{hint}"
            raise UsageError(Mention.of("policies"), listing)
    if fallback and fallback.refusals and not fallback.fitted:
        raise ModelError("\n".join(fallback.refusals))
