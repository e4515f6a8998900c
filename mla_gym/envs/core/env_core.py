"""The centre of every env: actions by behavior go in, and transitions by behavior come out."""

import enum
import time
from collections.abc import Mapping
from typing import Any

from mla_gym.envs.core.counting import launch_instances, warn_of_surplus
from mla_gym.envs.core.instance import Instance
from mla_gym.envs.core.questions import ask_policies, by_behavior, consult
from mla_gym.envs.core.selection import Selection, is_wanted
from mla_gym.envs.core.sensors import check_sensors
from mla_gym.envs.core.slots import SlotTable
from mla_gym.envs.core.successors import Successors
from mla_gym.envs.core.time_limit import TimeLimit
from mla_gym.envs.core.transitions import Transitions
from mla_gym.envs.core.waiting import not_due, seconds_waited, wind_up
from mla_gym.errors import (
    ActionError,
    LaunchError,
    Mention,
    OptionError,
    PlayerError,
    ResetNeededError,
    StateError,
    StepTimeoutError,
    warn,
)
from mla_gym.options import ParsedOptions, parse_option
from mla_gym.policies.assignments import Assignments
from mla_gym.policies.interface import PolicyLike
from mla_gym.protocol.parameters import Parameter
from mla_gym.protocol.stats import Stats
from mla_gym.session import Session, close_all, distrust
from mla_gym.specs import BehaviorSpec, in_order
from mla_gym.steps import Actions, Array

_SILENCE_IN_PROCESS = 2.0  # seconds


class _State(enum.Enum):
    """The last three are set before the work begins, so an interrupt leaves them standing."""

    NEW = enum.auto()  # made, and not reset yet
    READY = enum.auto()  # waits for the learner
    FAILED = enum.auto()  # a step or reset raised; the next reset resets the scenes
    DECIDING = enum.auto()  # in a step that has sent nothing yet, and so may be tried again
    STEPPING = enum.auto()  # in a step that has sent something
    RESETTING = enum.auto()


_UNFINISHED = (_State.DECIDING, _State.STEPPING, _State.RESETTING)


class EnvCore:
    """Steps the instances of an env together, until the learner is due in each.

    Behaviors keep their own timing: `Transitions.active` tells which agents ask. A behavior's rows
    are the shown slots of its tables, instance after instance.

    Args:
        options: The user's options.
        selection: How the env looks at the scene.

    Attributes:
        instances: The running scenes.
        assignments: The policies that answer where the learner does not.
        max_restarts: How many times in a row an instance that fails is started again.
        restarts: How many times that has happened in all.
    """

    def __init__(self, options: ParsedOptions, selection: Selection) -> None:
        self.options = options
        self.instances: list[Instance] = []
        seed = None if options["seed"] is None else options["seed"] + selection.first_instance
        self.assignments = Assignments(options["policies"], options["fallback"], seed)
        self.max_restarts = options["max_restarts"]
        self.restarts = 0
        self._selection = selection
        self._sessions: list[Session] = []
        self._state = _State.NEW
        self._closed = False  # no state, since another thread may set it at any moment
        self._failure = ""
        self._has_stepped = False
        self._watches_surplus = selection.fixed and (selection.autoreset or not selection.batch)
        limit = options["max_cycles"]
        self._time_limit = TimeLimit(limit, selection.autoreset) if limit else None
        try:
            self.instances = launch_instances(options, selection, self._sessions)
            self._successors = Successors(self.instances, options["timeout_wait"] / 2)
            if options["sensors"]:
                check_sensors(options["sensors"], [(t.behavior, t.spec) for t in self.tables])
            self.assignments.bind(self.specs)
            if not selection.with_played:
                self.assignments.warn_of_unmatched_keys(self.specs)
            self._warn_of_surplus()
        except BaseException:
            self.close()
            raise

    @property
    def tables(self) -> list[SlotTable]:
        """The tables with shown slots, instance after instance."""
        return [table for instance in self.instances for table in instance.shown]

    @property
    def specs(self) -> dict[str, BehaviorSpec]:
        """Every behavior seen so far, shown or not."""
        known = {name: t.spec for each in self.instances for name, t in each.tables.items()}
        return {name: known[name] for name in in_order(known)}

    @property
    def shown_specs(self) -> dict[str, BehaviorSpec]:
        """The shown behaviors, each with the sensors that its transitions hold."""
        return {table.behavior: table.shown_spec for table in self.tables}

    def agents_of(self, behavior: str) -> list[tuple[int, int]]:
        """Return the agent's id and the instance's number for each row of a behavior."""
        return [
            (agent, number)
            for number, instance in enumerate(self.instances)
            for table in instance.shown
            if table.behavior == behavior
            for agent in table.agent_ids[: table.shown].tolist()
        ]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> dict[str, Transitions]:
        """Begin new episodes, and run until the learner is due.

        Args:
            seed: Seeds the scenes, by relaunching them, and the policies.
            options: Under "parameters", environment parameters for the new episodes.
        """
        parameters = (options or {}).get("parameters")
        seed = parse_option("seed", seed)
        self.set_parameters(parameters or {})
        before = self._state
        self._state = _State.RESETTING
        if before in _UNFINISHED:  # an interrupt may have struck in the middle of anything
            for instance in self.instances:
                distrust(instance.session)
        try:
            if seed is not None:
                self.assignments.seed(seed)
            is_sound = before in (_State.NEW, _State.READY)
            if not (is_sound and self._successors.take_up(seed, self._exchange_for_successors)):
                self._reset_scenes(self.instances, seed)
            if self._time_limit:
                self._time_limit.restart()
            transitions = self._collect()
        except Exception as error:
            self._fail(error)
            raise
        self._state = _State.READY
        return transitions

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Transitions]:
        """Act, and run until the learner is due again.

        Args:
            actions: For each behavior of which an agent is active, checked actions with one row
                for each row of its last transitions. Rows that are not active are ignored.
        """
        if self._state is not _State.READY or self._closed:
            self.check_ready()
        self._state = _State.DECIDING
        self._has_stepped = True
        try:
            self._give(actions)
            self._send(self.instances)
            self._receive(self.instances)
            may_finish = not self._selection.autoreset
            if pending := not_due(self.instances, may_finish):
                self._run_until_due(pending, may_finish)
            if self._successors.may_join:
                self._successors.let_join(self._exchange_for_successors)
            if self._time_limit and (overdue := self._time_limit.count_step(self.instances)):
                self._cut_short(overdue)
            transitions = self._collect()
        except Exception as error:
            if self._state is _State.DECIDING:
                self._state = _State.READY
            else:
                self._fail(error)
            raise
        self._state = _State.READY
        return transitions

    def check_ready(self) -> None:
        """Raise `StateError` unless a step is possible."""
        if self._state is _State.READY and not self._closed:
            return
        self._check_open()
        if self._state is _State.NEW:
            raise ResetNeededError("Call reset() before step().")
        cause = (
            f"failed with {self._failure}" if self._state is _State.FAILED else "did not finish."
        )
        raise ResetNeededError(
            f"The env takes no more steps until reset(), because its last step or reset {cause}"
        )

    def demand_reset(self, cause: BaseException) -> None:
        """Refuse steps until a reset, because a view has lost track of the last one."""
        if self._state is _State.READY:
            self._fail(cause)

    def consult_policies(self, rows: Mapping[str, Array] | None = None) -> dict[str, Actions]:
        """Return the actions with which the policies would answer in the learner's place.

        Args:
            rows: For some behaviors, True for the rows to ask about. The others get zeros. Left
                out, all active rows of all behaviors are asked about.
        """
        self.check_ready()
        return consult(self.assignments, self.tables, rows)

    def set_policies(self, policies: Mapping[str, PolicyLike]) -> None:
        """Replace the policies: all at once, or not at all if one does not fit."""
        policies = parse_option("policies", policies)
        for table in self.tables:
            if not is_wanted(table.behavior, None, policies):
                raise OptionError(
                    f"This env shows {table.behavior!r}, so that cannot be given a policy now. "
                    "Pass ",
                    Mention.of("policies"),
                    " when you create the env, and replace them later.",
                )
        self.assignments.set_policies(policies, self.specs)
        for instance in self.instances:
            instance.played = set(policies)
        self.assignments.warn_of_unmatched_keys(self.specs)

    def set_fallback(self, fallback: PolicyLike | None) -> None:
        """Replace the fallback, unless the new one does not fit."""
        self.assignments.set_fallback(parse_option("fallback", fallback), self.specs)

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Send environment parameters to every instance, with the next step or reset."""
        self._check_open()
        for instance in self.instances:
            instance.session.set_parameters(parameters)

    def take_stats(self) -> Stats:
        """Return the stats of all instances since the last call."""
        return dict(self.instances[0].session.take_stats())  # they share one channel

    def render(self) -> list[Array]:
        """Return a picture for each shown slot that has one, instance after instance."""
        self._check_open()
        return [picture for instance in self.instances for picture in instance.render()]

    def close(self) -> None:
        """End all instances. Safe to repeat."""
        close_all(self._sessions)
        self._closed = True
        for session in self._sessions:
            if session.router.is_held:  # the user's messages went to a game that nobody played
                session.router.rewind()

    def _check_open(self) -> None:
        if self._closed:
            raise StateError("This env is closed. Create a new one to go on.")

    def _fail(self, error: BaseException) -> None:
        self._failure = f"{type(error).__name__}: {error}"
        self._state = _State.FAILED

    def _exchange_for_successors(self, instances: list[Instance]) -> None:
        """Exchange, but raise if a scene falls silent. Unity may be loading, and gets longer."""
        self._send(instances)
        for instance in instances:
            seconds = self.options["timeout_wait"]
            seconds = seconds if instance.is_unity else min(seconds, _SILENCE_IN_PROCESS)
            try:
                instance.receive(time.monotonic() + seconds)
            except StepTimeoutError:
                raise
            except PlayerError as error:
                self._restart(instance, error)

    def _cut_short(self, instances: list[Instance]) -> None:
        """End the episodes of the instances that have reached the time limit."""
        wind_up(instances, self._exchange, self.options["timeout_wait"])
        if self._selection.autoreset:
            self._reset_scenes(instances, None)

    def _reset_scenes(self, instances: list[Instance], seed: int | None) -> None:
        # All builds that must quit are told first, so that they save at the same time.
        seeds = [instance.choose_launch(seed, not self._has_stepped) for instance in instances]
        for instance, own_seed in zip(instances, seeds, strict=True):
            instance.prepare_reset(own_seed)
            for table in instance.shown:
                table.resume(keep_endings=self._state is not _State.RESETTING)
        running = []
        for instance in instances:
            try:
                instance.session.send_reset()
                running.append(instance)
            except PlayerError as error:
                self._restart(instance, error)
        self._receive(running)
        self._run_until_due(instances, may_finish=False)

    def _give(self, actions: Mapping[str, Actions]) -> None:
        next_rows: dict[str, int] = {}
        for instance in self.instances:
            for table in instance.shown:
                name = table.behavior
                if name in actions:
                    first_row = next_rows.get(name, 0)
                    table.give(actions[name], first_row)
                    next_rows[name] = first_row + table.shown
                elif table.waiting:
                    raise ActionError(f"Agents of {name!r} wait for actions, and none were given.")

    def _run_until_due(self, instances: list[Instance], may_finish: bool) -> None:
        """Exchange with each instance until the learner is due in it."""
        while instances := not_due(instances, may_finish):
            give_up_at = seconds_waited(self.instances) + self.options["timeout_wait"]
            while instances and seconds_waited(self.instances) <= give_up_at:
                self._exchange(instances)
                instances = not_due(instances, may_finish)
            for instance in instances:
                self._restart(instance, instance.overdue_error())

    def _exchange(self, instances: list[Instance]) -> None:
        self._send(instances)
        self._receive(instances)

    def _send(self, instances: list[Instance]) -> None:
        unanswered: dict[SlotTable, Array | None] = {}
        for instance in instances:
            for table in instance.tables.values():
                if table.needs_policy:
                    unanswered[table] = None
        if unanswered:
            self._warn_of_surplus()
            for table, slots, actions in ask_policies(self.assignments, unanswered):
                table.answer(slots, actions)
        for instance in instances:
            instance.send()
            if self._state is _State.DECIDING:
                self._state = _State.STEPPING

    def _receive(self, instances: list[Instance]) -> None:
        for instance in instances:
            try:
                instance.receive()
            except PlayerError as error:
                self._restart(instance, error)

    def _restart(self, instance: Instance, error: LaunchError | PlayerError) -> None:
        """Truncate a failed instance's episodes and reset it, or raise past `max_restarts`."""
        if self._state is not _State.RESETTING:
            for table in instance.shown:
                table.truncate()
        while (failures := instance.count_failure()) <= self.max_restarts:
            self.restarts += 1
            count = f"{failures} of at most {self.max_restarts} times in a row"
            warn(f"Relaunching, {count}. ", *error.parts)
            try:
                instance.prepare_reset(None)
                instance.session.send_reset()
                instance.receive()
                return
            except (LaunchError, PlayerError) as next_error:
                error = next_error
        raise error

    def _collect(self) -> dict[str, Transitions]:
        first = self.instances[0]
        if first is self.instances[-1]:
            return {table.behavior: table.collect() for table in first.shown}
        return {
            name: Transitions.join([table.collect() for table in tables])
            for name, tables in by_behavior(self.tables).items()
        }

    def _warn_of_surplus(self) -> None:
        if self._watches_surplus:
            self._watches_surplus = False  # first, in case warnings are raised as errors
            self._watches_surplus = not warn_of_surplus(self.instances, self._selection.batch)
