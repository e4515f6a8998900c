"""`evaluate`: playing a number of episodes with given policies."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from mla_gym.demos.writer import DemoWriter
from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.errors import Mention, ModelError, UsageError, suggestion, warn
from mla_gym.evaluation.counted_stats import CountedStats
from mla_gym.evaluation.film import Film
from mla_gym.evaluation.recorder import Recorder
from mla_gym.evaluation.scoreboard import Scoreboard
from mla_gym.evaluation.scores import Scores
from mla_gym.files.paths import PathLike, safe_name, user_path
from mla_gym.files.writing import check_writable
from mla_gym.options import Options, SceneLike, check_count, parse_options
from mla_gym.policies.assignments import as_policy
from mla_gym.policies.interface import Policy, PolicyLike
from mla_gym.policies.references import load_policies
from mla_gym.policies.simple import DefaultPolicy
from mla_gym.specs import BehaviorSpec, bare_name, covers, in_order, unmatched_keys
from mla_gym.steps import Actions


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
        watcher = _Watcher(core, fallback, episodes, user_path(record) if record else None)
        stack.callback(watcher.close)
        watcher.check_policies(is_final=False)
        board = watcher.board
        steps = 0

        def so_far() -> Evaluation:
            return Evaluation(
                behaviors={name: watcher.scores_of(name) for name in in_order(board.samplers)},
                stats=watcher.stats.values(),
                steps=steps,
                video=film.save(core.instances[0].session.render_fps) if film else None,
                recordings=[recorder.writer.path for recorder in watcher.recorders.values()],
            )

        watcher.observe(core.reset())
        try:
            while True:
                if film and not film.is_full:
                    film.add(core.render()[0])
                if progress:
                    progress(board.ended, board.wanted)
                if (board.is_complete and not watcher.awaits_a_behavior) or steps == max_steps:
                    break
                actions = core.consult_policies()
                watcher.act(actions)
                watcher.observe(core.step(actions))
                steps += 1
        except KeyboardInterrupt:
            raise EvaluationInterrupt(so_far()) from None
        watcher.check_policies(is_final=True)
    if watcher.awaits_a_behavior or board.ended < board.wanted:
        count = f"Only {board.ended} of {board.wanted} episodes ended within "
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


class _Watcher:
    """Scores each behavior that the given policies play, with its stats and perhaps a recording."""

    def __init__(
        self, core: EnvCore, fallback: _WhereItFits | None, episodes: int, record: Path | None
    ) -> None:
        self.board = Scoreboard(core, episodes)
        self.recorders: dict[str, Recorder] = {}
        self.stats = CountedStats()
        self._core = core
        self._fallback = fallback
        self._keys = list(core.options["policies"])
        self._record = record
        self._known: set[str] = set()
        self._latest: dict[str, Transitions] = {}

    @property
    def awaits_a_behavior(self) -> bool:
        return not self.board.samplers or bool(unmatched_keys(self._keys, self._core.specs))

    def scores_of(self, name: str) -> Scores:
        episodes, games = self.board.samples_of(name)
        return Scores.of(episodes.episodes, games.episodes)

    def check_policies(self, is_final: bool) -> None:
        """Refuse a policy that plays nobody. A name unlike any other may still appear late."""
        names = list(self._core.specs)
        for key in unmatched_keys(self._keys, names):
            hint = suggestion(key, [*names, *map(bare_name, names)])
            if hint or is_final:
                listing = f" names {key!r}, but the scene has {names}.{hint}"
                raise UsageError(Mention.of("policies"), listing)
        if self._fallback and self._fallback.refusals and not self._fallback.fitted:
            raise ModelError("\n".join(self._fallback.refusals))

    def observe(self, steps: dict[str, Transitions]) -> None:
        self._latest = steps
        self._note_stats(steps)
        self.board.observe(steps)
        if new := [name for name in steps if name not in self._known]:
            self._welcome(new)
        for name, recorder in self.recorders.items():
            recorder.observe(steps[name], self.board.samplers[name].counts)

    def act(self, actions: dict[str, Actions]) -> None:
        for name, recorder in self.recorders.items():
            recorder.act(self._latest[name], actions[name])

    def close(self) -> None:
        for recorder in self.recorders.values():
            recorder.writer.close()

    def _note_stats(self, steps: dict[str, Transitions]) -> None:
        """Take in a step's stats, while the samplers still know the episodes that ended in it."""
        if stats := self._core.take_stats():
            samplers = self.board.samplers
            playing = [counts for sampler in samplers.values() for counts in sampler.playing()]
            endings = [
                list(map(samplers[name].counts, steps[name].ended_rows.tolist()))
                for name in in_order(samplers)
            ]
            self.stats.add(stats, playing, endings)

    def _welcome(self, names: list[str]) -> None:
        specs = self._core.specs
        shown = self._core.shown_specs
        self._known.update(names)
        self._core.assignments.bind(specs)
        scored = list(filter(self._is_scored, names))
        for name in scored:
            self.board.add_behavior(name, self._latest[name])
        for name in scored if self._record else ():
            self.recorders[name] = Recorder(DemoWriter(self._path_for(name), name, shown[name]))

    def _is_scored(self, name: str) -> bool:
        if self._fallback:
            return any(covers(key, name) for key in [*self._keys, *self._fallback.fitted])
        return not self._keys or any(covers(key, name) for key in self._keys)

    def _path_for(self, name: str) -> Path:
        assert self._record
        if len(self.board.samplers) == 1:
            return self._record
        return self._record.with_name(
            f"{self._record.name.removesuffix('.demo')}-{safe_name(name)}"
        )
