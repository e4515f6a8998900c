"""The agents of one behavior in one instance, from Unity's events to transitions.

Each slot is in one of four states, told by two flags:

    waiting  answered
    no       no        vacant: no episode, or one in which no decision has come yet
    yes      no        waits for the first action of an episode
    no       yes       runs on its last action
    yes      yes       waits for a later action, and the last one's outcome is known

A slot is *shown* if the env presents it, and *live* while the learner answers for it. Without
autoreset a shown slot stops being live when its episode ends, until the env's next reset.
"""

from typing import NamedTuple

import numpy as np

from mla_gym.envs.seating import Seating
from mla_gym.errors import ProtocolError
from mla_gym.policies.pilots import Pilot, Request
from mla_gym.specs import BehaviorSpec, team_of
from mla_gym.steps import ALL, Actions, AgentBatch, Array, Rows, Steps


class Endings(NamedTuple):
    """Episodes that ended, in Unity's order: their slots and final records."""

    slots: Array
    records: AgentBatch


class Transitions(NamedTuple):
    """What happened to the shown slots since the last collection. The arrays are the caller's.

    Attributes:
        observations: One array a sensor. A silent slot repeats its last; without autoreset, a slot
            that ended holds its final one.
        masks: Flat action masks for those observations.
        group_ids: Each agent's group.
        own_rewards: The last action's reward, or 0 where its outcome is not known yet.
        group_rewards: The group's share, likewise.
        active: Where the next action will be executed.
        terminated: Where an episode ended by the game's rules.
        truncated: Where one was cut off.
        endings: The final records, if there are any.
    """

    observations: list[Array]
    masks: Array
    group_ids: Array
    own_rewards: Array
    group_rewards: Array
    active: Array
    terminated: Array
    truncated: Array
    endings: Endings | None


class Lineup:
    """The slots of one behavior.

    Attributes:
        behavior: Its name, with the team.
        team: The team's number.
        spec: Its sensors and actions.
        pilot: Answers for the slots that are not live.
        actions: The next action by slot. The env writes those of its live slots here.
        latest: The observation of each slot's last decision, one array a sensor.
        shown: How many slots, from the first, the env presents.
        live, waiting, answered: Flags by slot, as the module describes.
    """

    def __init__(self, behavior: str, spec: BehaviorSpec, autoreset: bool) -> None:
        self.behavior, self.team, self.spec = behavior, team_of(behavior), spec
        self.pilot = Pilot(spec)
        self.shown = 0
        self._autoreset, self._shows_all = autoreset, False
        self._seating = Seating()
        self._nobody = self._decisions = nobody = AgentBatch.empty(spec)
        self._slots: Rows = nobody.order  # those of `_decisions`
        self._void = nobody.order
        self._endings: list[tuple[Endings, Array, Array]] = []
        self._clock = 0
        self.actions = Actions.zeros(spec.action_spec, 0)
        self.live = self.waiting = self.answered = nobody.truncated
        self._finished = nobody.truncated  # ended while live, and not answered since
        self._rewards = np.zeros((2, 0))  # of this episode and not yet delivered: own, and shared
        self._own, self._shared = self._rewards
        self._vacated_at, self._groups = nobody.order, nobody.group_ids
        self.latest, self._masks = list(nobody.observations), nobody.masks

    def __len__(self) -> int:
        return self._seating.size

    @property
    def deciding(self) -> Array:
        """The live slots that wait for an action, in Unity's order."""
        slots = np.arange(len(self))[self._slots]
        return slots[self.live[slots] & self.waiting[slots]]

    def show(self, count: int | None) -> None:
        """Present the first `count` slots, or with None every slot, later spawns included."""
        self._shows_all, self.shown = count is None, len(self) if count is None else count
        self.reserve(self.shown)

    def reserve(self, size: int) -> None:
        """Have at least `size` slots, vacant ones if need be."""
        self._seating.grow(size)
        self._make_room()

    def restart(self, relaunched: bool) -> None:
        """Drop all episodes, for a reset of the scene. Ids keep their slots unless `relaunched`."""
        for column in (self.waiting, self.answered, self._own, self._shared, self._vacated_at):
            column[:] = 0
        for column in (*self.latest, self._groups):
            column[:] = 0
        self._masks[:] = True
        self._decisions, self._slots = self._nobody, self._nobody.order
        self._void = self._nobody.order
        if relaunched:
            self._seating.forget()
        self.revive()

    def revive(self) -> None:
        """Hand the shown slots back to the learner, with whatever episodes they have begun."""
        self.live[: self.shown] = True
        self._finished[:] = False
        self._endings = []

    def is_between_episodes(self) -> bool:
        """Tell whether no shown slot has begun acting since its ending, or needs to end first."""
        untouched = self.live & ~self.waiting & ~self.answered
        return bool((self._finished | untouched)[: self.shown].all())

    def absorb(self, steps: Steps) -> None:
        """Take in one exchange."""
        decisions, terminals = steps
        late = None
        if len(terminals):
            if len(decisions) and decisions.order[0] < terminals.order[-1]:
                is_late = _follows_own_decision(terminals, decisions)
                terminals, late = terminals.take(~is_late), terminals.take(is_late)
            self._end(terminals)
        self._decisions = decisions
        self._slots = self._begin_waiting(decisions) if len(decisions) else decisions.order
        if late:
            # These agents still take an action, but it would land in their next episode.
            self._void = self._seating.find(late.agent_ids)
            self.waiting[self._void] = False
            self._end(late)

    def request(self, include_live: bool = False) -> Request | None:
        """Return the waiting agents that the pilot must answer, if there are any."""
        all_live = self._autoreset and self.shown == len(self)
        if not len(self._decisions) or (all_live and not include_live):
            return None
        slots = np.arange(len(self))[self._slots]
        wanted = (self.waiting if include_live else self.waiting & ~self.live)[slots]
        count = np.count_nonzero(wanted)
        if not count:
            return None
        batch = self._decisions
        if count < len(slots):
            batch, slots = batch.take(wanted), slots[wanted]
        return Request(self.pilot, batch, slots, ~self.answered[slots], self.actions)

    def answers(self) -> Actions | None:
        """Return the actions in the order of Unity's decisions, or None if it asked for none."""
        if not len(self._decisions):
            return None
        if len(self._void):
            self.actions.put(self._void, Actions.zeros(self.spec.action_spec, 1))
        return self.actions if self._slots is ALL else self.actions.take(self._slots)

    def mark_answered(self) -> None:
        """Note that the answers were sent."""
        if len(self._decisions):
            self.answered |= self.waiting
            self._finished[self.waiting] = False
            self.waiting.fill(False)
            self._decisions, self._void = self._nobody, self._nobody.order

    def collect(self) -> Transitions:
        """Deliver what has become known about the shown slots, each reward and ending once."""
        shown = slice(self.shown)
        active = (self.waiting & self.live)[shown]
        settled = active & self.answered[shown]  # a first decision's reward waits for its action
        unpaid = self._rewards[:, shown]
        if np.count_nonzero(settled) == self.shown:  # the usual step, in half the time
            paid = unpaid.copy()
            unpaid.fill(0)
        else:
            paid = unpaid * settled
            unpaid -= paid
        own, shared = paid[0], paid[1]
        observations = [column[shown].copy() for column in self.latest]
        masks, groups = self._masks[shown].copy(), self._groups[shown].copy()
        terminated, truncated = np.zeros(self.shown, bool), np.zeros(self.shown, bool)
        endings = None
        if self._endings:
            parts, owns, shares = zip(*self._endings, strict=True)
            self._endings = []
            slots = np.concatenate([part.slots for part in parts])
            records = AgentBatch.join([part.records for part in parts])
            endings = Endings(slots, records)
            own[slots], shared[slots] = np.concatenate(owns), np.concatenate(shares)
            terminated[slots], truncated[slots] = ~records.truncated, records.truncated
            if not self._autoreset:
                masks[slots], groups[slots] = records.masks, records.group_ids
                for column, final in zip(observations, records.observations, strict=True):
                    column[slots] = final
        return Transitions(
            observations, masks, groups, own, shared, active, terminated, truncated, endings
        )

    def masks(self) -> Array:
        """Return a copy of the shown slots' latest flat masks."""
        return self._masks[: self.shown].copy()

    def _begin_waiting(self, decisions: AgentBatch) -> Rows:
        slots = self._seating.recall(decisions.agent_ids)
        if slots is None:
            slots = self._seat(decisions)
        self.waiting[slots] = True
        self._own[slots] += decisions.rewards
        if np.count_nonzero(decisions.group_rewards):
            self._shared[slots] += decisions.group_rewards
        self._groups[slots] = decisions.group_ids
        if self._masks.size:
            self._masks[slots] = decisions.masks
        for column, values in zip(self.latest, decisions.observations, strict=True):
            column[slots] = values
        return slots

    def _seat(self, decisions: AgentBatch) -> Rows:
        ids = decisions.agent_ids
        if len(set(ids.tolist())) < len(ids):
            raise ProtocolError(
                f"Behavior {self.behavior!r}: an agent asked for two decisions at once, "
                f"among the ids {ids}."
            )
        vacant = np.flatnonzero(~self.answered)
        vacant = vacant[np.argsort(self._vacated_at[vacant], kind="stable")]
        slots = self._seating.seat(ids, decisions.group_ids, vacant, self._groups)
        self._make_room()
        return slots

    def _end(self, terminals: AgentBatch) -> None:
        slots = self._seating.find(terminals.agent_ids)
        if np.count_nonzero(slots < 0):  # gone before its first decision: it never had a slot
            terminals, slots = terminals.take(slots >= 0), slots[slots >= 0]
        own = self._own[slots] + terminals.rewards
        shared = self._shared[slots] + terminals.group_rewards
        # An episode in which no action was taken has no transition to carry its ending.
        told = self.answered[slots] & self.live[slots]
        self._clock += 1
        self._vacated_at[slots] = self._clock
        self.answered[slots] = self._own[slots] = self._shared[slots] = 0
        count = np.count_nonzero(told)
        if not count:
            return
        if count < len(slots):
            terminals, slots, own, shared = (
                terminals.take(told),
                slots[told],
                own[told],
                shared[told],
            )
        self._endings.append((Endings(slots, terminals), own, shared))
        self._finished[slots] = True
        if not self._autoreset:
            self.live[slots] = False

    def _make_room(self) -> None:
        extra = len(self) - len(self.live)
        if not extra:
            return

        def grown(column: Array, fill: bool = False) -> Array:
            return np.concatenate([column, np.full((extra, *column.shape[1:]), fill, column.dtype)])

        self.live = grown(self.live, self._shows_all)
        self.waiting, self.answered = grown(self.waiting), grown(self.answered)
        self._finished, self._vacated_at = grown(self._finished), grown(self._vacated_at)
        self._rewards = np.array([grown(self._own), grown(self._shared)])
        self._own, self._shared = self._rewards
        self._groups, self._masks = grown(self._groups), grown(self._masks, True)
        self.latest = [grown(column) for column in self.latest]
        self.actions = Actions(*map(grown, self.actions))
        if self._shows_all:
            self.shown = len(self)


def _follows_own_decision(terminals: AgentBatch, decisions: AgentBatch) -> Array:
    """Flag the endings that Unity queued after a decision of the same agent."""
    asked_at = dict(zip(decisions.agent_ids.tolist(), decisions.order.tolist(), strict=True))
    ends = zip(terminals.agent_ids.tolist(), terminals.order.tolist(), strict=True)
    return np.array([asked_at.get(agent, place) < place for agent, place in ends])
