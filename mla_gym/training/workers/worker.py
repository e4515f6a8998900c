"""A worker: instances of the game, and a copy of each actor to play them with."""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.games import Games
from mla_gym.evaluation.scoreboard import Scoreboard
from mla_gym.evaluation.scores import Scores
from mla_gym.options import parse_options
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.references import load_policy
from mla_gym.policies.simple import generator
from mla_gym.scenes.references import scene_from
from mla_gym.specs import bare_name, in_order
from mla_gym.steps import Actions
from mla_gym.training.workers.acting import ActorCopy
from mla_gym.training.workers.orders import (
    LONGEST_ROUND,
    Harvest,
    Introduction,
    Launch,
    Orders,
    SceneBehavior,
)
from mla_gym.trajectories.collector import Collector

MOST_STEPS = 10_000
_AGENT_IDS_AN_INSTANCE = 2**32

_loading = threading.Lock()  # of a scene's file, which runs as the only script of the process


class Worker:
    """Plays rounds by orders. It learns nothing, and needs no torch.

    Args:
        instances: The numbers of its instances among those of the run. They step together.
    """

    def __init__(self, instances: range) -> None:
        self._instances = instances
        self._actors: dict[str, ActorCopy] = {}
        self._snapshots: dict[str, tuple[Path, PolicyLike]] = {}
        self._learning: dict[str, str] = {}  # the name without a team, by the name with it
        self._games: dict[str, Games] = {}  # of the behaviors that learn against opponents
        self._known: set[str] = set()
        self._latest: Mapping[str, Transitions] = {}
        self._harvest = Harvest()
        self._is_launched = False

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
        self._rng = generator(options["seed"], f"worker {first}", str(launch.first_steps))
        self._collector = Collector(self._core)
        behaviors = self._describe_new_behaviors()
        self._observe(self._core.reset())
        return Introduction(behaviors, self._core.instances[0].session.package_version)

    def collect(self, orders: Orders, must_stop: Callable[[], bool] = lambda: False) -> Harvest:
        """Play until an actor has made its steps, a new behavior appears, or the round is long.

        Args:
            orders: Who plays what, and for how long.
            must_stop: Is asked before each step of the scene whether the whole run is to end.
        """
        began = time.perf_counter()
        harvest = self._harvest = Harvest()
        try:
            self._obey(orders)
            self._play(orders, must_stop)
        except BaseException as error:
            harvest.error = error
        self._gather_trajectories()
        harvest.stats = self._core.take_stats()
        if self._sees_new_behaviors():
            harvest.new_behaviors = self._describe_new_behaviors()
        harvest.seconds = time.perf_counter() - began
        return harvest

    def score(
        self, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
    ) -> dict[str, Scores]:
        """Let other policies play, and score this worker's share of some behaviors' episodes."""
        share = sum(len(range(each, episodes, self._instance_count)) for each in self._instances)
        policies = {**self._core.options["policies"], **policies}
        self._core.assignments.set_policies(policies, self._core.specs)
        board = Scoreboard(self._core, share)
        for behavior in behaviors:
            board.add_behavior(behavior, self._latest.get(behavior))
        for _ in range(MOST_STEPS):
            if board.is_complete:
                break
            self._latest = self._core.step(self._core.consult_policies())
            board.observe(self._latest)
        samples = {behavior: board.samples_of(behavior) for behavior in behaviors}
        return {
            name: Scores.of(own.episodes, games.episodes) for name, (own, games) in samples.items()
        }

    def close(self) -> None:
        """End the instances. Another thread may call this, even in the middle of a round."""
        if self._is_launched:
            self._core.close()

    def _obey(self, orders: Orders) -> None:
        """Prepare a round. Episodes are cut off first, while it is still known whose they are."""
        self._known = set(orders.known)
        if orders.resets:
            self._collector.cut_off()
            self._games = {}
            self._gather_trajectories()
        self._assign_players(orders)
        if any(self._parameters.get(name) != value for name, value in orders.parameters.items()):
            self._parameters |= orders.parameters
            self._core.set_parameters(orders.parameters)
        if orders.resets:
            self._observe(self._core.reset())

    def _play(self, orders: Orders, must_stop: Callable[[], bool]) -> None:
        harvest = self._harvest
        actors = orders.actors.items()
        while harvest.length < LONGEST_ROUND and not (self._sees_new_behaviors() or must_stop()):
            if any(harvest.steps[name] >= each.steps for name, each in actors):
                break
            self._observe(self._core.step(self._act()))
            harvest.length += 1
        due = {name for name, each in actors if harvest.steps[name] >= each.steps_until_hand_in}
        self._collector.hand_in_open([each for each in self._learning if bare_name(each) in due])

    def _assign_players(self, orders: Orders) -> None:
        """Let the actors play the behaviors that learn, and the opponents that have no snapshot."""
        self._learning = {behavior: bare_name(behavior) for behavior in orders.learning}
        for name, own in orders.actors.items():
            if name not in self._actors:
                self._actors[name] = ActorCopy(own, self._rng)
            self._actors[name].obey(own)
        for behavior in self._learning if orders.opponents else ():
            self._games.setdefault(behavior, Games())
        self._load_snapshots({name: file for name, file in orders.opponents.items() if file})
        played = [
            each for each in (*orders.learning, *orders.opponents) if each not in self._snapshots
        ]
        self._collector.follow({each: self._actors[bare_name(each)].tracking for each in played})

    def _load_snapshots(self, files: Mapping[str, Path]) -> None:
        """Let snapshots play. One that stays keeps its agents' memories."""
        if files == {behavior: file for behavior, (file, _) in self._snapshots.items()}:
            return
        kept = {name: each for name, each in self._snapshots.items() if each[0] == files.get(name)}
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
                self._harvest.decisions[behavior] += count
                if behavior not in actions:
                    others[behavior] = step.active
        return actions | self._core.consult_policies(others) if others else actions

    def _observe(self, transitions: Mapping[str, Transitions]) -> None:
        self._latest = transitions
        self._collector.observe(transitions)
        harvest = self._harvest
        for behavior, count in self._collector.take_step_counts().items():
            if behavior in self._learning:
                harvest.steps[self._learning[behavior]] += count
        for episode in self._collector.take_results():
            if episode.behavior in self._learning:
                harvest.episodes.append((harvest.steps[self._learning[episode.behavior]], episode))
        for behavior, games in self._games.items():
            if behavior in transitions:
                outcomes = games.observe(transitions[behavior], self._core.agents_of(behavior))
                harvest.outcomes += [
                    (behavior, score) for score in outcomes.values() if score is not None
                ]

    def _gather_trajectories(self) -> None:
        """Add trajectories to the harvest, under agent ids that no other worker has."""
        first_id = self._instances.start * _AGENT_IDS_AN_INSTANCE
        self._harvest.trajectories += [
            dataclasses.replace(each, agent_id=first_id + each.agent_id)
            for each in self._collector.take_trajectories()
            if each.behavior in self._learning
        ]

    def _sees_new_behaviors(self) -> bool:
        return not all(self._known.issuperset(each.tables) for each in self._core.instances)

    def _describe_new_behaviors(self) -> dict[str, SceneBehavior]:
        specs = self._core.specs
        behaviors = {}
        for name in in_order(specs.keys() - self._known):
            tables = [table for table in self._core.tables if table.behavior == name]
            has_groups = any(table.latest().group_ids.any() for table in tables)
            behaviors[name] = SceneBehavior(specs[name], bool(tables), has_groups)
        return behaviors
