"""A worker: instances of the game, and a copy of each actor to play them with."""

import dataclasses
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.evaluator import Evaluator
from mla_gym.evaluation.games import Games
from mla_gym.options import parse_options
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.references import load_policy
from mla_gym.policies.simple import generator
from mla_gym.scenes.references import scene_from
from mla_gym.specs import bare_name, in_order
from mla_gym.steps import Actions
from mla_gym.training.workers.acting import ActorCopy
from mla_gym.training.workers.messages import (
    LONGEST_ROUND,
    ActorRequest,
    Introduction,
    Launch,
    RolloutRequest,
    RolloutResult,
    SceneBehavior,
    ScoringRequest,
    ScoringResult,
    start_of_round,
)
from mla_gym.trajectories.collector import Collector

MOST_SCORED_STEPS = 10_000
"""After so many steps of the scene without a scored ending, the episodes seem endless."""

_SECONDS_OF_SCORING = 0.25  # between two results
_AGENT_IDS_AN_INSTANCE = 2**32
_loading = threading.Lock()  # of a scene's file, which runs as the only script of the process


class Worker:
    """Plays rounds as they are requested. It learns nothing, and needs no torch.

    Args:
        instances: The numbers of its instances among those of the run. They step together.

    Attributes:
        should_stop: Is asked before each step of a round whether the whole run is to end.
    """

    def __init__(self, instances: range) -> None:
        self.should_stop: Callable[[], bool] = lambda: False
        self._instances = instances
        self._first_id = instances.start * _AGENT_IDS_AN_INSTANCE  # which no other worker has
        self._actors: dict[str, ActorCopy] = {}
        self._snapshots: dict[str, tuple[Path, PolicyLike]] = {}
        self._learning: dict[str, str] = {}  # the name without a team, by the name with it
        self._games: dict[str, Games] = {}  # of the behaviors that learn against opponents
        self._known: set[str] = set()
        self._latest: Mapping[str, Transitions] = {}
        self._result = RolloutResult()
        self._flushed = Counter[str]()  # the steps in the trajectories of that result
        self._scene_steps = 0
        self._is_launched = False

    @property
    def heartbeat(self) -> int:
        """A number that grows unless the worker hangs or is idle. Any thread may read it."""
        return self._scene_steps + self._core.restarts if self._is_launched else 0

    def launch(self, launch: Launch) -> Introduction:
        """Start the instances, and tell what they hold."""
        with _loading:
            scene = scene_from(launch.scene) if isinstance(launch.scene, str) else launch.scene
        options = parse_options(scene, launch.options)
        first = self._instances.start
        selection = Selection(
            autoreset=True,
            instances=len(self._instances),
            first_instance=first,
            least_exchanges=launch.least_exchanges,
            takes_late_agents=True,
        )
        self._core = EnvCore(options, selection)
        self._is_launched = True
        self._instance_count = launch.instances
        self._parameters = dict(options["parameters"])
        self._rng = generator(options["seed"], f"worker {first}")
        self._collector = Collector(self._core)
        behaviors = self._describe_new_behaviors()
        self._observe(self._core.reset())
        return Introduction(behaviors, self._core.instances[0].session.package_version)

    def collect(self, request: RolloutRequest) -> RolloutResult:
        """Play until an actor has made its steps, a new behavior appears, or the round is long."""
        began = time.perf_counter()
        actors = self._remaining(request) if request.is_early else request.actors
        result = self._result = RolloutResult()
        self._flushed = Counter()
        try:
            self._prepare(request)
            self._play(actors)
        except BaseException as error:
            result.error = error
        self._gather_trajectories()
        for behavior, name in self._learning.items():
            result.open_starts.setdefault(name, []).extend(self._collector.open_starts(behavior))
            result.open_steps[name] += self._collector.count_flushable([behavior], min_length=1)
        result.stats = self._core.take_stats()
        if self._sees_new_behaviors():
            result.new_behaviors = self._describe_new_behaviors()
        result.seconds = time.perf_counter() - began
        return result

    def score(self, request: ScoringRequest | None = None) -> ScoringResult:
        """Play for a moment with a new request's policies, or else go on with the last one's.

        The scene is not reset, since Unity would then play a tick of each first episode with no
        policy. So the episodes that are under way are played out first.
        """
        if request:
            self._begin_scoring(request)
        evaluator = self._evaluator
        pause_at = time.monotonic() + _SECONDS_OF_SCORING
        while not self._has_scored() and time.monotonic() < pause_at:
            ended_before = evaluator.ended
            evaluator.step()
            self._latest = evaluator.latest
            self._scene_steps += 1
            if evaluator.ended > ended_before:
                self._last_scored_step = self._scene_steps + MOST_SCORED_STEPS
        return ScoringResult(evaluator.samples(), self._has_scored())

    def close(self) -> None:
        """End the instances. Another thread may call this, even in the middle of a round."""
        if self._is_launched:
            self._core.close()

    def _remaining(self, request: RolloutRequest) -> dict[str, ActorRequest]:
        """Return what is left of a request that was made without the last round's result."""
        return {
            name: dataclasses.replace(
                actor,
                steps=actor.steps - self._result.steps[name],
                buffer_room=actor.buffer_room - self._flushed[name],
            )
            for name, actor in request.actors.items()
        }

    def _prepare(self, request: RolloutRequest) -> None:
        """Begin a round. Episodes are cut off first, while it is still known whose they are."""
        self._known = set(request.known)
        if request.resets:
            self._collector.cut_off()
            self._gather_trajectories()
            self._games = {}
        self._assign_players(request)
        self._collector.time = start_of_round(request.number)
        if any(self._parameters.get(name) != value for name, value in request.parameters.items()):
            self._parameters |= request.parameters
            self._core.set_parameters(request.parameters)
        if request.resets:
            self._observe(self._core.reset())

    def _play(self, actors: Mapping[str, ActorRequest]) -> None:
        for _ in range(LONGEST_ROUND):
            is_over = any(
                self._result.steps[name] >= actor.steps or self._fills_the_buffer(name, actor)
                for name, actor in actors.items()
            )
            if is_over or self._sees_new_behaviors() or self.should_stop():
                break
            self._scene_steps += 1
            self._observe(self._core.step(self._act()))
        for name, actor in actors.items():
            if self._fills_the_buffer(name, actor):
                self._collector.flush(self._teams_of(name), actor.min_length)

    def _fills_the_buffer(self, name: str, actor: ActorRequest) -> bool:
        """Tell whether a flush would give a learner the steps for its next update."""
        flushable = self._collector.count_flushable(self._teams_of(name), actor.min_length)
        return self._flushed[name] + flushable >= actor.buffer_room

    def _teams_of(self, name: str) -> list[str]:
        return [behavior for behavior, own in self._learning.items() if own == name]

    def _begin_scoring(self, request: ScoringRequest) -> None:
        policies = {**self._core.options["policies"], **request.policies}
        self._core.assignments.set_policies(policies, self._core.specs)
        places = [
            range(number, request.episodes, self._instance_count) for number in self._instances
        ]
        episodes = sum(map(len, places))
        self._evaluator = Evaluator(self._core, self._latest, episodes, expected=request.behaviors)
        self._last_scored_step = self._scene_steps + MOST_SCORED_STEPS

    def _has_scored(self) -> bool:
        return self._evaluator.is_complete or self._scene_steps >= self._last_scored_step

    def _assign_players(self, request: RolloutRequest) -> None:
        """Let the actors play the behaviors that learn, and the opponents that have no snapshot."""
        self._learning = {behavior: bare_name(behavior) for behavior in request.learning}
        for name, actor in request.actors.items():
            if name not in self._actors:
                self._actors[name] = ActorCopy(actor, self._rng)
            self._actors[name].set_weights(actor)
        for behavior in self._learning if request.opponents else ():
            self._games.setdefault(behavior, Games())
        self._load_snapshots({name: file for name, file in request.opponents.items() if file})
        everyone = (*request.learning, *request.opponents)
        played = [behavior for behavior in everyone if behavior not in self._snapshots]
        self._collector.follow(
            {behavior: self._actors[bare_name(behavior)].tracking for behavior in played}
        )

    def _load_snapshots(self, files: Mapping[str, Path]) -> None:
        """Let snapshots play. One that stays keeps its agents' memories."""
        if files == {behavior: file for behavior, (file, _) in self._snapshots.items()}:
            return
        kept = {
            name: snapshot
            for name, snapshot in self._snapshots.items()
            if snapshot[0] == files.get(name)
        }
        for behavior, file in files.items():
            if behavior not in kept:
                kept[behavior] = file, load_policy(file, behavior, int(self._rng.integers(2**31)))
        self._snapshots = kept
        policies = {behavior: policy for behavior, (_, policy) in kept.items()}
        self._core.assignments.set_policies(
            {**self._core.options["policies"], **policies}, self._core.specs
        )

    def _act(self) -> dict[str, Actions]:
        """Answer with the actors, and leave all other agents to the core's policies."""
        actions = {}
        for behavior, asking in self._collector.asking.items():
            choices, memories = self._actors[bare_name(behavior)].choose(asking)
            actions[behavior] = self._collector.answer(behavior, choices, memories)
        others = {}
        for behavior, step in self._latest.items():
            if count := int(np.count_nonzero(step.active)):
                self._result.decisions[behavior] += count
                if behavior not in actions:
                    others[behavior] = step.active
        return actions | self._core.consult_policies(others) if others else actions

    def _observe(self, transitions: Mapping[str, Transitions]) -> None:
        self._latest = transitions
        self._collector.observe(transitions)
        result = self._result
        for behavior, count in self._collector.take_step_counts().items():
            if behavior in self._learning:
                result.steps[self._learning[behavior]] += count
        for episode in self._collector.take_results():
            if name := self._learning.get(episode.behavior):
                episode = episode._replace(agent_id=self._first_id + episode.agent_id)
                result.episodes.append((result.steps[name], episode))
        for behavior, games in self._games.items():
            if behavior in transitions:
                outcomes = games.observe(transitions[behavior], self._core.agents_of(behavior))
                result.outcomes += [(behavior, s) for s in outcomes.values() if s is not None]
        self._gather_trajectories()

    def _gather_trajectories(self) -> None:
        for trajectory in self._collector.take_trajectories():
            if name := self._learning.get(trajectory.behavior):
                agent_id = self._first_id + trajectory.agent_id
                own = self._result.trajectories.setdefault(name, [])
                own.append(dataclasses.replace(trajectory, agent_id=agent_id))
                self._flushed[name] += len(trajectory)

    def _sees_new_behaviors(self) -> bool:
        return not all(self._known.issuperset(instance.tables) for instance in self._core.instances)

    def _describe_new_behaviors(self) -> dict[str, SceneBehavior]:
        specs = self._core.specs
        behaviors = {}
        for name in in_order(specs.keys() - self._known):
            tables = [table for table in self._core.tables if table.behavior == name]
            has_groups = any(table.latest().group_ids.any() for table in tables)
            agents = max((table.shown for table in tables), default=0)
            behaviors[name] = SceneBehavior(specs[name], bool(tables), has_groups, agents)
        return behaviors
