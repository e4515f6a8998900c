"""Runs the instances behind an env: sessions do the I/O, rosters keep the books."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mla_gym.envs import census
from mla_gym.envs.casting import Casting, View, in_order
from mla_gym.envs.lineup import Lineup
from mla_gym.envs.roster import Roster
from mla_gym.errors import (
    OptionError,
    ResetNeededError,
    StateError,
    StepTimeoutError,
    UsageError,
    warn,
)
from mla_gym.launch import start_session
from mla_gym.options import Options, PolicyLike, check_option
from mla_gym.policies.pilots import decide_all
from mla_gym.protocol.builtin_channels import Stats
from mla_gym.protocol.images import to_rgb
from mla_gym.session import Session, check_channels_for, close_all
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Array

_NO_RESET_YET = "Call reset() before step()."


class Instance(NamedTuple):
    """One running scene and the books on its agents."""

    session: Session
    roster: Roster


class Driver:
    """Launches instances, counts their agents, and steps them together until the learner is due.

    Args:
        options: The user's options.
        view: How the env looks at the scene.
        rows: For a batch, how many agents to show; None shows all that the instances have.
        instances: How many instances to launch, if `rows` does not decide it.
    """

    def __init__(
        self, options: Options, view: View, rows: int | None = None, instances: int = 1
    ) -> None:
        self.options, self.instances = options, list[Instance]()
        self.casting = Casting(view, options.behavior, dict(options.policies), options.fallback)
        self._blocked, self._closed, self._counted = _NO_RESET_YET, False, 0
        self._may_finish, self._sent = not view.autoreset, False
        try:
            self._set_up(view, rows, instances)
        except BaseException:
            self.close()
            raise

    @property
    def lineups(self) -> list[Lineup]:
        """The shown lineups of all instances, in the env's order."""
        return [lineup for _, roster in self.instances for lineup in roster.shown]

    @property
    def specs(self) -> dict[str, BehaviorSpec]:
        """Every behavior seen so far, shown or not."""
        known = {n: x.spec for _, roster in self.instances for n, x in roster.lineups.items()}
        return {name: known[name] for name in in_order(known)}

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Begin new episodes, and run until the learner is due."""
        parameters = (options or {}).get("parameters")
        check_option("seed", seed)
        check_option("parameters", parameters)
        self._check_open()
        may_take_up = seed is None and not parameters and not self._blocked
        self._blocked = "The last reset did not finish. Call reset() again."
        if may_take_up and all(roster.take_up() for _, roster in self.instances):
            deadline = self._deadline()
        else:
            deadline = self._reset_scenes(self.instances, seed, parameters or {})
        self._run([i for i in self.instances if not i.roster.is_due(False)], False, deadline)
        self._blocked = ""
        self._note_newcomers()

    def check_ready(self) -> None:
        """Raise unless a step is possible."""
        if self._blocked:
            self._check_open()
            raise ResetNeededError(self._blocked)

    def step(self) -> None:
        """Send the actions that the lineups hold, and run until the learner is due again."""
        self._sent = False
        self._run(self.instances, self._may_finish, self._deadline())
        self._note_newcomers()

    def set_policies(self, policies: Mapping[str, PolicyLike], fallback: PolicyLike | None) -> None:
        """Replace the policies and the fallback: all at once, or not at all if one does not fit."""
        check_option("policies", policies)
        check_option("fallback", fallback)
        casting = dataclasses.replace(self.casting, policies=dict(policies), fallback=fallback)
        for lineup in self.lineups:
            if not casting.wants(lineup.behavior):
                raise OptionError(
                    f"This env shows {lineup.behavior!r}, so that cannot be given a policy now. "
                    "Pass policies= when you create the env, and replace them later."
                )
        pilots = [roster.make_pilots(casting) for _, roster in self.instances]
        for (_, roster), made in zip(self.instances, pilots, strict=True):
            roster.seat_pilots(casting, made)
        self.casting = casting
        casting.warn_of_unmatched_keys(self.specs)

    def take_stats(self) -> Stats:
        """Return the stats of all instances since the last call."""
        merged: Stats = {}
        for session, _ in self.instances:
            for key, values in session.take_stats().items():
                merged.setdefault(key, []).extend(values)
        return merged

    def render(self, instance: int = 0) -> Array:
        """Return a built-in scene's picture, or else what a shown agent's first camera sees."""
        self._check_open()
        session, roster = self.instances[instance]
        if (picture := session.render()) is not None:
            return picture
        for lineup in roster.shown:
            for sensor, images in zip(lineup.spec.observation_specs, lineup.latest, strict=True):
                if len(sensor.shape) == 3 and len(images):
                    return to_rgb(images[0])
        raise UsageError(
            "This scene has no picture to give: Unity sends none apart from camera sensors, and "
            "these agents have none. Watch the build's own window, or add a Camera Sensor."
        )

    def close(self) -> None:
        """End all instances. Safe to repeat."""
        self._closed, self._blocked = True, "closed"
        close_all([session for session, _ in self.instances])

    def _check_open(self) -> None:
        if self._closed:
            raise StateError("This env is closed. Create a new one to go on.")

    def _set_up(self, view: View, rows: int | None, instances: int) -> None:
        stated = self.options.agents_per_instance
        self._launch(math.ceil(rows / stated) if rows and stated else instances)
        counts = [self._count(roster) for _, roster in self.instances]
        while rows and (short := rows - sum(sum(each.values()) for each in counts)) > 0:
            more = self._launch(math.ceil(short / sum(counts[0].values())))
            counts += [self._count(roster) for _, roster in more]
        left = 1 if view is View.SINGLE else rows or sum(sum(each.values()) for each in counts)
        for (_, roster), available in zip(self.instances, counts, strict=True):
            if view.is_fixed:
                share = min(left, sum(available.values()))
                roster.cast(census.deal(available, share))
                left -= share
            else:
                for name, count in available.items():
                    roster.lineups[name].reserve(count)
                roster.cast(dict.fromkeys(self.casting.choose(roster.lineups)))
        if view.is_fixed:
            # Instances can differ in their number of agents, so the last may not be needed.
            close_all([session for session, roster in self.instances if not roster.shown])
            self.instances = [instance for instance in self.instances if instance.roster.shown]
            census.check_same_spaces([roster for _, roster in self.instances])
        self.casting.warn_of_unmatched_keys(self.specs)
        self._note_newcomers()

    def _launch(self, count: int) -> list[Instance]:
        """Start `count` more instances at once, and run each through its census."""
        first = len(self.instances)
        check_channels_for(self.options, first + count)
        for index in range(first, first + count):
            roster = Roster(self.casting, index, self.options.unaligned == "pad", self.options.seed)
            self.instances.append(Instance(start_session(self.options, index), roster))
        new = self.instances[first:]
        self._reset_scenes(new, None, {})
        counting = {i: census.Census(i.roster, self.casting, self.options) for i in new}
        while counting := {i: count for i, count in counting.items() if not count.is_complete()}:
            self._exchange(list(counting), self._deadline())
        return new

    def _count(self, roster: Roster) -> dict[str, int]:
        chosen = self.casting.choose(roster.lineups)
        return census.agent_counts(roster, chosen, self.options.agents_per_instance)

    def _note_newcomers(self) -> None:
        """Warn, once, when a batch leaves agents of its behavior to the fallback."""
        if self.casting.view is not View.BATCH or self._counted < 0:
            return
        slots = sum([len(x) for _, roster in self.instances for x in roster.lineups.values()])
        if slots == self._counted:
            return
        self._counted = slots
        everyone = [x for _, roster in self.instances for x in roster.lineups.values()]
        surplus = sum(len(x) - x.shown for x in everyone if self.casting.wants(x.behavior))
        if surplus > 0:
            self._counted = -1
            rows = sum(lineup.shown for lineup in everyone)
            warn(
                f"The env has {rows} rows, so {surplus} more agents of its behavior are answered "
                "by the fallback and not learned from. To use them, raise num_envs, and for agents "
                "that appear late also agents_per_instance."
            )

    def _reset_scenes(
        self, instances: Sequence[Instance], seed: int | None, parameters: Mapping[str, float]
    ) -> float:
        """Reset, take in the first reports, and return the deadline that began with them."""
        for session, roster in instances:
            session.set_parameters(parameters)
            roster.restart(session.prepare_reset(seed), seed)
        for session, _ in instances:
            session.send_reset()
        self._receive(instances, deadline := self._deadline())
        return deadline

    def _run(self, instances: Sequence[Instance], may_finish: bool, deadline: float) -> None:
        try:
            while instances:
                self._exchange(instances, deadline)
                instances = [i for i in instances if not i.roster.is_due(may_finish)]
                if instances and time.monotonic() > deadline:
                    limit = f"timeout_wait={self.options.timeout_wait:g} s"
                    raise StepTimeoutError(
                        f"The scene runs on, but {limit} passed. An agent that was disabled or "
                        "destroyed, and not replaced, asks no more; reset() starts the scene over."
                    )
        except StepTimeoutError as error:
            missing = next((i for i in instances if i.roster.silent()), instances[0])
            named = StepTimeoutError(f"No decision came from {missing.roster.silent()}. {error}")
            self._block(named)
            raise named from None
        except BaseException as error:
            self._block(error)
            raise

    def _block(self, error: BaseException) -> None:
        """Refuse further steps, unless the error came before anything was sent."""
        if self._blocked or self._sent:
            self._blocked = (
                "The env takes no more steps until reset(), because the last one failed with "
                f"{type(error).__name__}: {error}"
            )

    def _exchange(self, instances: Sequence[Instance], deadline: float) -> None:
        if requests := [request for _, roster in instances for request in roster.requests()]:
            decide_all(requests)
        for session, roster in instances:
            session.send_actions(roster.answers())
            self._sent = True
            roster.mark_answered()
        self._receive(instances, deadline)

    def _receive(self, instances: Sequence[Instance], deadline: float) -> None:
        for session, roster in instances:
            roster.absorb(session.receive(deadline), session.specs)

    def _deadline(self) -> float:
        return time.monotonic() + self.options.timeout_wait
