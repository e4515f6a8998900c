"""All agents of one instance: who is shown, who answers, and whether the learner is due."""

from collections.abc import Mapping

import numpy as np

from mla_gym.envs.casting import Casting, View
from mla_gym.envs.lineup import Lineup
from mla_gym.errors import UnalignedAgentsError
from mla_gym.policies.pilots import Pilot, Request, make_pilot
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, Steps


class Roster:
    """The lineups of one instance. It does no I/O: exchanges go in, and answers come out.

    Until `cast`, nobody is shown and every agent gets the default action.

    Attributes:
        lineups: One for each behavior seen so far.
        shown: Those of which the env presents slots, in the env's order.
    """

    def __init__(self, casting: Casting, instance: int, pad: bool, seed: int | None) -> None:
        self.lineups: dict[str, Lineup] = {}
        self.shown: list[Lineup] = []
        self._casting, self._instance = casting, instance
        self._must_align = casting.view is View.BATCH and not pad
        self._is_cast = False
        self._seed, self._seatings = seed, 0

    def cast(self, counts: Mapping[str, int | None]) -> None:
        """Show so many slots of each given behavior (None for all), and bind the policies."""
        for name, count in counts.items():
            self.lineups[name].show(count)
            self.shown.append(self.lineups[name])
        self._is_cast = True
        self.seat_pilots(self._casting, self.make_pilots(self._casting))

    def make_pilots(self, casting: Casting) -> dict[str, Pilot]:
        """Bind to each behavior what `casting` has for it. A model that does not fit raises."""
        return {name: self._pilot(casting, lineup) for name, lineup in self.lineups.items()}

    def seat_pilots(self, casting: Casting, pilots: Mapping[str, Pilot]) -> None:
        """Let the result of `make_pilots` answer from now on."""
        self._casting = casting
        for name, pilot in pilots.items():
            self.lineups[name].pilot = pilot
            # A policy that is seated again must not repeat the noise it began with.
            pilot.reseed(self._seed, self._seatings)
        self._seatings += 1

    def restart(self, relaunched: bool, seed: int | None) -> None:
        """Drop all episodes, for a reset of the scene. A `seed` restarts the pilots' sampling."""
        if seed is not None:
            self._seed, self._seatings = seed, 1
        for lineup in self.lineups.values():
            lineup.restart(relaunched)
            if seed is not None:
                lineup.pilot.reseed(seed, 0)

    def take_up(self) -> bool:
        """Show the episodes that Unity has begun, if they are untouched. Tell whether they were."""
        untouched = all(lineup.is_between_episodes() for lineup in self.shown)
        if untouched:
            for lineup in self.shown:
                lineup.revive()
        return untouched

    def absorb(self, steps: Mapping[str, Steps], specs: Mapping[str, BehaviorSpec]) -> None:
        """Take in one exchange."""
        for name, report in steps.items():
            if name not in self.lineups:
                self._welcome(name, specs[name])
            self.lineups[name].absorb(report)

    def requests(self) -> list[Request]:
        """Return the waiting agents for which pilots must answer."""
        everyone = self._casting.view is View.SPECTATOR
        return [r for lineup in self.lineups.values() if (r := lineup.request(everyone))]

    def answers(self) -> dict[str, Actions]:
        """Return the reply to the last exchange, once learner and pilots have given their parts."""
        return {name: a for name, lineup in self.lineups.items() if (a := lineup.answers())}

    def mark_answered(self) -> None:
        """Note that the reply was sent."""
        for lineup in self.lineups.values():
            lineup.mark_answered()

    def is_due(self, may_finish: bool) -> bool:
        """Tell whether the learner must act or, if `may_finish`, all its agents have ended."""
        waiting = slots = 0
        for lineup in self.shown:
            waiting += int(np.count_nonzero(lineup.waiting & lineup.live))
            slots += lineup.shown
        if self._must_align and 0 < waiting < slots:
            raise UnalignedAgentsError(
                f"{waiting} of {slots} agents ask for a decision, but not {self.silent()}, so a "
                "fixed batch cannot be exact. In Unity, give all agents the same Decision Period "
                "and Step, and keep them enabled. Or use an API that takes any timing: aec_env, "
                'parallel_env, mla_gym.rllib or a single-agent env. Or accept unaligned="pad", '
                "which fills the silent rows."
            )
        if waiting or not may_finish:
            return bool(waiting)
        return not any(np.count_nonzero(lineup.answered & lineup.live) for lineup in self.shown)

    def silent(self) -> str:
        """Name the live slots that do not ask for a decision."""
        names = [
            f"{lineup.behavior}_{slot}"
            for lineup in self.shown
            for slot in np.flatnonzero(lineup.live & ~lineup.waiting)
        ]
        return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")

    def _welcome(self, name: str, spec: BehaviorSpec) -> None:
        view = self._casting.view
        lineup = Lineup(name, spec, view.autoreset)
        if self._is_cast:
            lineup.pilot = self._pilot(self._casting, lineup)
            lineup.pilot.reseed(self._seed, 0)
            if not view.is_fixed and self._casting.wants(name):
                lineup.show(None)
                self.shown.append(lineup)
        self.lineups[name] = lineup

    def _pilot(self, casting: Casting, lineup: Lineup) -> Pilot:
        name = lineup.behavior
        return make_pilot(casting.pilot_of(name), name, lineup.spec, self._instance)
