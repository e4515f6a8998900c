"""Who plays each behavior of a scene: a learner, or a fixed policy."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mla_gym.envs.core.selection import is_wanted
from mla_gym.errors import Mention, UsageError, suggestion, warn
from mla_gym.inspection import fit
from mla_gym.protocol.trainer_codec import parse_version
from mla_gym.specs import bare_name, unmatched_keys
from mla_gym.training.algorithm_choice import default_algorithm, suits_sac
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.checkpoints.warm_start import changed_game
from mla_gym.training.data.demonstrations import behavior_of_recording
from mla_gym.training.hardware import check_memory
from mla_gym.training.reports.announcing import announce
from mla_gym.training.state import RunState
from mla_gym.training.workers.messages import SceneBehavior

logger = logging.getLogger(__name__)


class Roles:
    """Gives each behavior a player when it first appears, and says so.

    Args:
        folder: The run's, which gets a record of each behavior that learns.
        state: Gets their learners.
        options: Those that the scene was launched with.
        package: The ML-Agents package that it reported.

    Attributes:
        known: The behaviors so far, by their names with the team.
    """

    def __init__(
        self, folder: RunFolder, state: RunState, options: Mapping[str, Any], package: str | None
    ) -> None:
        self.known: set[str] = set()
        self._folder = folder
        self._settings = folder.run.settings
        self._state = state
        self._options = options
        self._package = package
        self._without_groups: set[str] = set()  # the learners whose agents have no teammates
        self._recorded: set[str] = set()  # the learners that the scene has shown
        self._agents = Counter[str]()  # of each learner, in all instances

    def begin(self, behaviors: Mapping[str, SceneBehavior]) -> None:
        """Take in the behaviors that a scene starts with, and those that a resumed run has met."""
        if self._package and parse_version(self._package) < (2,):
            warn(f"The models will need ML-Agents 2.0 or later, and the game has {self._package}.")
        first = {name: behavior for name, behavior in behaviors.items() if _can_learn(behavior)}
        if not first:
            free = [name for name, behavior in behaviors.items() if behavior.is_free]
            raise UsageError(f"{free} lack sensors or actions, so nothing can learn.")
        names = sorted(set(map(bare_name, first)))
        records = self._folder.run.behaviors
        self._check_same_game(names)
        self._settings.check_names(sorted({*names, *records}))
        is_alone = not records and len({*names, *self._settings.trainer_file.behaviors}) == 1
        for behavior, seen in first.items():
            self._record(behavior, seen, is_alone)
        if self._settings.demo:
            recorded = behavior_of_recording(self._settings.demo, records)
            for name, record in records.items():
                record.follows_demo = name == recorded
        self._state.begin()
        self._assign(behaviors)
        for name in records:
            if is_wanted(name, self._options["behavior"], self._options["policies"]):
                self._learner_of(name)
        check_memory(self._state.unfinished, self._agents)
        self._check_opponents(list(behaviors))
        self._check_teams()

    def add_late_behaviors(self, behaviors: Mapping[str, SceneBehavior]) -> None:
        """Take in behaviors that have appeared late."""
        behaviors = {
            name: behavior for name, behavior in behaviors.items() if name not in self.known
        }
        late = {name: behavior for name, behavior in behaviors.items() if _can_learn(behavior)}
        for behavior, seen in late.items():
            self._record(behavior, seen, is_alone=False)
        self._assign(behaviors)
        check_memory(self._state.unfinished, self._agents)
        self._folder.save()

    def player_of(self, behavior: str) -> str:
        """Describe what plays a behavior that does not learn."""
        policies = self._options["policies"]
        given = policies.get(behavior) or policies.get(bare_name(behavior))
        given = given or self._options["fallback"]
        return "the default action" if given is None else str(given)

    def suits_sac(self, name: str) -> bool:
        """Tell whether SAC would suit a behavior that learns."""
        record = self._folder.run.behaviors[name]
        is_possible = self._settings.is_of_a_game and name in self._without_groups
        return is_possible and suits_sac(record, record.settings)

    def _record(self, behavior: str, seen: SceneBehavior, is_alone: bool) -> None:
        """Make the record of a behavior, or check it against the one that the run has."""
        name = bare_name(behavior)
        if not seen.has_groups:
            self._without_groups.add(name)
        record = self._folder.run.behaviors.get(name)
        if record is None:
            record = self._folder.add_behavior(name, seen.spec, is_alone)
            is_open = record.resolved is None and self._settings.leaves_the_algorithm_open
            record.plays_as_a_team = seen.has_groups and is_open
            if is_open and not seen.has_groups:
                record.default_algorithm = default_algorithm(self._settings, name, record)
        if found := fit.differences(record.spec, seen.spec, "trained on"):
            if name not in self._recorded:
                raise changed_game(name, found, self._settings, self._folder.path)
            raise UsageError(
                f"{behavior!r} differs from another team of that name. Give the teams different "
                f"Behavior Names.{fit.as_list(found)}"
            )
        record.package = self._package
        self._recorded.add(name)

    def _assign(self, behaviors: Mapping[str, SceneBehavior]) -> None:
        self.known.update(behaviors)
        for behavior, seen in behaviors.items():
            if not _can_learn(seen):
                player = self.player_of(behavior)
                logger.info("%s does not learn. It is played by %s.", behavior, player)
                continue
            name = bare_name(behavior)
            learner = self._state.learners_by_team[behavior] = self._learner_of(name)
            self._agents[name] += seen.agents * self._settings.instance_count
            if seen.has_groups and not learner.needs_teammates:
                logger.info(
                    "%s plays in groups. Only with poca does an agent share in what its teammates "
                    "earn, and in what its group earns after its death.",
                    behavior,
                )
            if learner.settings.self_play:
                folder = self._folder.path / self._folder.run.behaviors[name].folder
                self._state.self_play.add(behavior, learner, folder / "snapshots")

    def _learner_of(self, name: str) -> Algorithm:
        if name in self._state.learners:
            return self._state.learners[name]
        if not self._settings.has_section_for(name):
            hint = suggestion(name, self._settings.trainer_file.behaviors)
            warn(f"The trainer file lacks {name!r}, which gets the defaults.{hint}")
        learner = self._state.add_learner(name)
        kind = learner.settings.trainer_type + (
            " and self-play" if learner.settings.self_play else ""
        )
        logger.info("Training %s with %s, in %s", name, kind, self._folder.path)
        announce(learner, self._settings, len(self._options["parameters"]))
        return learner

    def _check_same_game(self, names: list[str]) -> None:
        """Refuse to resume on a scene that has none of the run's behaviors."""
        records = self._folder.run.behaviors
        if records and not set(names) & {*records, *self._folder.behaviors_foreseen}:
            raise UsageError(
                f"This run trains {list(records)}, and the scene has {names}. Resume it on its own "
                "game, or start a new run."
            )

    def _check_opponents(self, names: list[str]) -> None:
        """Refuse an opponent for a misspelt behavior. A name unlike any may still appear late."""
        for key in unmatched_keys(self._options["policies"], names):
            if hint := suggestion(key, [*names, *map(bare_name, names)]):
                listing = f" names {key!r}, but the scene has {names}.{hint}"
                raise UsageError(Mention.of("policies"), listing)

    def _check_teams(self) -> None:
        """Refuse self-play by the flag in a scene of one team, and warn of it by the file."""
        self_play = self._state.self_play
        if len(self_play.teams) == 1:
            problem = (
                f"Self-play needs two teams that learn, not only {list(self_play.players)}. "
                "Give the sides different Team Ids in Unity."
            )
            if self._settings.self_play:
                raise UsageError(problem)
            warn(problem)


def _can_learn(behavior: SceneBehavior) -> bool:
    """Tell whether a behavior is left to the trainer, and has both sensors and actions."""
    return behavior.is_free and behavior.spec.can_learn
