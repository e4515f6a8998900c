"""The agents of one behavior in one instance, from Unity's events to transitions.

Each agent has a slot, and each slot is in one of four states:

    state     meaning                              on a decision  on its action  on an ending
    VACANT    no episode, or no decision in it     STARTING       -              VACANT
    STARTING  waits for an episode's first action  -              RUNNING        VACANT
    RUNNING   plays on with its last action        WAITING        -              VACANT, delivered
    WAITING   waits for a later action             -              RUNNING        VACANT, delivered

A reset of the scene makes every slot VACANT. An ending is delivered only if an action was taken in
its episode, since otherwise no transition could carry it. Reward gathers in a slot until the slot
is WAITING or ends, so what comes with a first decision goes into the first transition.

An env *shows* the first so many slots, and its learner answers for them. A policy answers for the
others. Without autoreset, a shown slot passes to a policy and back, as its `Roster` decides.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mla_gym.envs.core.endings import Endings, split_overtaking
from mla_gym.envs.core.roster import Roster
from mla_gym.envs.core.sensors import narrowed, positions_of
from mla_gym.envs.core.stale_frames import StaleFrames
from mla_gym.envs.core.succession import Succession
from mla_gym.envs.core.transitions import Transitions
from mla_gym.errors import ProtocolError
from mla_gym.options import ParsedOptions
from mla_gym.specs import BehaviorSpec, team_of
from mla_gym.steps import ALL, Actions, AgentBatch, Array, Rows, Steps, blank_batch, with_rows

_VACANT, _STARTING, _RUNNING, _WAITING = range(4)

# The columns of the table above, and two facts about each state.
_ON_DECISION = np.array([_STARTING, _STARTING, _WAITING, _WAITING])
_ON_ACTION = np.array([_VACANT, _RUNNING, _RUNNING, _RUNNING])
_ASKS = np.array([False, True, False, True])
_HAS_ACTED = np.array([False, False, True, True])

_NO_SLOTS = np.zeros(0, np.intp)


class Question(NamedTuple):
    """Agents that wait for a policy: their slots, their records, and whose episodes begin."""

    slots: Array
    records: AgentBatch
    episode_starts: Array


class SlotTable:
    """The slots of one behavior. It does no I/O: reports go in, and actions come out.

    Args:
        behavior: Its name, with the team.
        spec: Its sensors and actions.
        autoreset: Whether the learner keeps a slot from one episode to the next.
        options: The user's options, of which `group_reward` and `sensors` bear on transitions.
        new_agent_ids: Gives each new slot the number by which policies know it.
        stale_frames: Clears Unity's stacked sensors after a reset of the scene.

    Attributes:
        shown_sensors: The positions of the sensors that the learner sees.
        shown_spec: The spec of those.
        size: The number of slots.
        shown: How many of them, from the first, the env shows.
        agent_ids: Each slot's number for policies.
        waiting: How many slots wait for the learner's action.
        needs_policy: Whether a policy has yet to answer for some agent of the last report.
        roster: Who answers for each slot.
        episodes_ended: How many of the learner's episodes the game has ended.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        autoreset: bool,
        options: ParsedOptions,
        new_agent_ids: Iterator[int],
        stale_frames: StaleFrames,
    ) -> None:
        self.behavior = behavior
        self.spec = spec
        self.shown_sensors = positions_of(spec, options["sensors"])
        self.shown_spec = narrowed(spec, self.shown_sensors)
        self.size = 0
        self.shown = 0
        self.agent_ids = _NO_SLOTS
        self.episodes_ended = 0
        self._autoreset = autoreset
        self._group_reward = options["group_reward"]
        self._new_agent_ids = new_agent_ids
        self._stale_frames = stale_frames
        self._shows_spawns = False
        self._succession = Succession()
        self.roster = Roster(autoreset)
        self._nobody = AgentBatch.empty(spec)
        self._no_finals = [self._nobody.observations[position] for position in self.shown_sensors]
        self._endings: list[Endings] = []

        # One row a slot.
        self._states = _NO_SLOTS
        self._teams = _NO_SLOTS
        self._actions = Actions.zeros(spec.action_spec, 0)
        self._latest = self._nobody  # its last decision; this is replaced, and never written to
        self._own: Array = np.zeros(0)  # reward that has not been delivered
        self._shared: Array = np.zeros(0)  # the same of its group

        # The usual step, in which every slot is the learner's and goes from RUNNING to WAITING,
        # needs none of the bookkeeping by slot. `mark_sent` notes whether the next report can be
        # such a step, anything that changes a single slot rules that out, and the report decides.
        self._may_be_in_step = False
        self._in_step = False
        self.restart(relaunched=True)

    # What the env shows.

    def show(self, count: int | None) -> None:
        """Show the first `count` slots, or with None every slot, later spawns included."""
        self._shows_spawns = count is None
        self.shown = self.size if count is None else count
        self.reserve(self.shown)

    def reserve(self, size: int) -> None:
        """Have at least `size` slots, vacant ones if need be."""
        extra = size - self.size
        if extra <= 0:
            return

        def grown(column: Array, fill: object) -> Array:
            return np.concatenate([column, np.full(extra, fill, column.dtype)])

        if self._shows_spawns:
            self.shown = size
        self._succession.size = size
        self.agent_ids = np.append(self.agent_ids, np.fromiter(self._new_agent_ids, np.intp, extra))
        self._states = grown(self._states, _VACANT)
        self.roster.grow(extra, self._shows_spawns)
        self._teams = grown(self._teams, team_of(self.behavior))
        self._own = grown(self._own, 0)
        self._shared = grown(self._shared, 0)
        self._latest = AgentBatch.join([self._latest, blank_batch(self.spec, extra)])
        self._actions = Actions.join([self._actions, Actions.zeros(self.spec.action_spec, extra)])
        self._last_ids = b""
        self.size = size

    def living(self) -> Array:
        """Return True for each shown slot in which the learner has an episode under way."""
        living: Array = (self.roster.learners & (self._states != _VACANT))[: self.shown]
        return living

    def deciding(self) -> Array:
        """Return the slots that wait for the learner's action, in Unity's order."""
        slots = np.arange(self.size)[self._slots]
        return slots[self._active()[slots]]

    def silent(self) -> Array:
        """Return the learner's slots that do not ask for a decision."""
        return np.flatnonzero(self.roster.learners & ~_ASKS[self._states])

    def asking(self) -> Array:
        """Return True for each slot that asks for a decision, whoever answers for it."""
        asking: Array = _ASKS[self._states]
        return asking

    def running(self) -> Array:
        """Return True for each slot that plays on with its last action, whoever gave that."""
        running: Array = self._states == _RUNNING
        return running

    def has_acted(self) -> Array:
        """Return True for each shown slot in whose present episode an action has been taken."""
        has_acted: Array = _HAS_ACTED[self._states[: self.shown]]
        return has_acted

    def latest(self) -> AgentBatch:
        """Return the record of each shown slot's last decision. Its arrays are not copies."""
        return self._latest.take(slice(self.shown))

    def unity_ids(self) -> set[int]:
        """Return the ids that Unity has for the agents in the slots."""
        return self._succession.ids()

    # Resets.

    def restart(self, relaunched: bool) -> None:
        """Drop all episodes, for a reset of the scene. Ids keep their slots unless `relaunched`."""
        blank = blank_batch(self.spec, self.size)
        if relaunched:
            self._succession.forget_ids()
            self._stale_frames.fresh_frames.clear()
        else:
            in_episode = np.flatnonzero(self._states != _VACANT)
            self._succession.note_reset(in_episode)
            self._stale_frames.note_reset(self._succession.ids_in(in_episode))
            blank.group_ids = self._latest.group_ids
        self.roster.note_scene_reset()
        self._latest = blank
        self._states = np.full(self.size, _VACANT)
        self._own = np.zeros(self.size)
        self._shared = np.zeros(self.size)

        # The last report.
        self._decisions = self._nobody
        self._slots: Rows = _NO_SLOTS  # those of `_decisions`
        self._overtaken = _NO_SLOTS  # those of them whose own ending followed in the same report
        self._last_ids = b""
        self._last_slots: Rows = _NO_SLOTS
        self._may_be_in_step = False
        self._count_waiting()

    def is_between_episodes(self) -> bool:
        """Tell whether each shown slot has ended or has not begun, and has had no action since."""
        return self.roster.is_untouched(self.shown, self._states == _VACANT)

    def resume(self, keep_endings: bool = False, later: Sequence[int] = ()) -> None:
        """Hand the shown slots to the learner, each with its next episode that has no action.

        Those that last ended in one of the reports in `later` also let the next episode pass.
        """
        waits = _HAS_ACTED[self._states] | np.isin(self.roster.ended_in, later)
        self.roster.hand_over(self.shown, under_way=waits)
        if not keep_endings:
            self._endings = []
        self._may_be_in_step = False
        self._count_waiting()

    def truncate(self) -> None:
        """End the learner's episodes where they stand, because the scene cannot go on."""
        self._cut(self.roster.learners & _HAS_ACTED[self._states])
        self.roster.retire(np.arange(self.shown))

    def wind_up(self, wait: bool) -> None:
        """Truncate the learner's episodes, and pass their slots to the policy until `resume`.

        If `wait` is set, a running slot is left alone, since its last action has no outcome yet.
        """
        leaving = self.roster.learners & ~(self.running() & wait)
        self._cut(leaving & _HAS_ACTED[self._states])
        self.roster.withdraw(leaving, under_way=_HAS_ACTED[self._states])
        self._may_be_in_step = False
        self._count_waiting()

    # One exchange, in the order in which it happens.

    def give(self, actions: Actions, first_row: int) -> None:
        """Take the learner's actions: a row for each shown slot, from `first_row` on."""
        if self._in_step:
            rows = slice(first_row, first_row + self.size)
            self._actions.continuous[:] = actions.continuous[rows]
            self._actions.discrete[:] = actions.discrete[rows]
        else:
            slots = self.roster.learners.nonzero()[0]
            self._actions.put(slots, actions.take(slots + first_row if first_row else slots))

    def question(self, among: Array | None = None) -> Question | None:
        """Return the waiting agents that a policy answers for, or those `among` the shown slots."""
        slots = np.arange(self.size)[self._slots]
        chosen = ~self.roster.learners if among is None else np.zeros(self.size, bool)
        if among is not None:
            chosen[: self.shown] = among
        wanted = (_ASKS[self._states] & chosen)[slots]
        if not wanted.any():
            return None
        records = self._decisions
        if not wanted.all():
            records = records.take(wanted)
            slots = slots[wanted]
        return Question(slots, records, self._states[slots] == _STARTING)

    def answer(self, slots: Array, actions: Actions) -> None:
        """Take a policy's answer to `question`. It stands even if the step is tried again."""
        self._actions.put(slots, actions)
        self.needs_policy = False

    def outgoing(self) -> Actions | None:
        """Return the actions in the order of Unity's decisions, or None if it asked for none."""
        if self._slots is _NO_SLOTS:
            return None
        if self._overtaken is not _NO_SLOTS:  # their action would land in their next episode
            self._actions.put(self._overtaken, Actions.zeros(self.spec.action_spec, 1))
        return self._actions if self._slots is ALL else self._actions.take(self._slots)

    def mark_sent(self) -> None:
        """Note that the `outgoing` actions have left."""
        if not self._in_step:
            self.roster.note_actions(_ASKS[self._states])
            self._may_be_in_step = np.count_nonzero(self._active()) == self.size
        self._states = _ON_ACTION[self._states]
        self._decisions = self._nobody
        self._slots = _NO_SLOTS
        self._overtaken = _NO_SLOTS
        self.waiting = 0

    def absorb(self, steps: Steps, report: int) -> None:
        """Take in one report, whose number is the same for all behaviors and counts from 1."""
        if self._stale_frames.fresh_frames:
            self._stale_frames.clear(steps)
        decisions, terminals = steps
        overtaking = None
        if terminals.agent_ids.size:
            terminals, overtaking = split_overtaking(terminals, decisions)
            self._end(terminals, report)
        if decisions.agent_ids.size:
            self._decide(decisions)
        if overtaking:
            self._overtaken = self._succession.find(overtaking.agent_ids)
            self._end(overtaking, report)
        self._count_waiting()

    def collect(self) -> Transitions:
        """Deliver what has become known about the shown slots, each reward and ending once."""
        shown = self.shown
        latest = self._latest if self._in_step else self.latest()
        if self._in_step:
            own = self._own
            shared = self._shared
            nothing = np.zeros((2, shown))
            self._own = nothing[0]
            self._shared = nothing[1]
            active = self.roster.learners.copy()
        else:
            settled = (self.roster.learners & (self._states == _WAITING))[:shown]
            own = self._own[:shown] * settled
            shared = self._shared[:shown] * settled
            self._own[:shown] -= own
            self._shared[:shown] -= shared
            active = self._active()[:shown]
        flags = np.zeros((2, shown), bool)
        terminated = flags[0]
        truncated = flags[1]
        ended_rows = _NO_SLOTS
        lost_rows = _NO_SLOTS
        final_observations = self._no_finals
        if self._endings:
            ended_rows, finals, own_parts, shared_parts, lost_rows = Endings.join(self._endings)
            self._endings = []
            own[ended_rows] = own_parts
            shared[ended_rows] = shared_parts
            terminated[ended_rows] = ~finals.truncated
            truncated[ended_rows] = finals.truncated
            final_observations = [finals.observations[position] for position in self.shown_sensors]
            if not self._autoreset:
                latest = with_rows(latest, ended_rows, finals)
        return Transitions(
            observations=[latest.observations[position].copy() for position in self.shown_sensors],
            masks=latest.masks.copy(),
            team_ids=self._teams[:shown].copy(),
            group_ids=latest.group_ids.copy(),
            rewards=own + shared if self._group_reward else own.copy(),
            own_rewards=own,
            group_rewards=shared,
            active=active,
            terminated=terminated,
            truncated=truncated,
            ended_rows=ended_rows,
            lost_rows=lost_rows,
            final_observations=final_observations,
        )

    def _active(self) -> Array:
        active: Array = self.roster.learners & _ASKS[self._states]
        return active

    def _count_waiting(self) -> None:
        self._in_step = self._may_be_in_step and self._slots is ALL
        if self._in_step:
            self.waiting = self.size
            self.needs_policy = False
        else:
            self.waiting = int(np.count_nonzero(self._active()))
            asking = self._decisions.agent_ids.size - self._overtaken.size
            self.needs_policy = asking > self.waiting

    def _decide(self, decisions: AgentBatch) -> None:
        ids = decisions.agent_ids.tobytes()
        if ids != self._last_ids:  # most reports repeat the ids of the one before
            self._last_slots = self._find_slots(decisions)
            self._last_ids = ids
        self._decisions = decisions
        self._slots = slots = self._last_slots
        if slots is ALL:
            self._states = _ON_DECISION[self._states]
            self._own += decisions.rewards.astype(float)  # a sum of two dtypes takes twice as long
            self._shared += decisions.group_rewards.astype(float)
            self._latest = decisions
        else:
            self._states[slots] = _ON_DECISION[self._states[slots]]
            self._own[slots] += decisions.rewards
            self._shared[slots] += decisions.group_rewards
            self._latest = with_rows(self._latest, slots, decisions)

    def _find_slots(self, decisions: AgentBatch) -> Rows:
        ids = decisions.agent_ids
        if len(set(ids.tolist())) < len(ids):
            raise ProtocolError(
                f"Behavior {self.behavior!r}: an agent asked for two decisions at once, "
                f"among the ids {ids}."
            )
        slots = self._succession.find(ids)
        if -1 in slots.tolist():
            slots = self._admit(decisions)
        is_everybody = len(slots) == self.size and np.array_equal(slots, np.arange(self.size))
        return ALL if is_everybody else slots

    def _admit(self, decisions: AgentBatch) -> Array:
        """Find slots for the new ids among some decisions, and return the slots of all."""
        slots = self._succession.assign(
            decisions.agent_ids,
            decisions.group_ids,
            vacant=np.flatnonzero(self._states == _VACANT),
            slot_groups=self._latest.group_ids,
            may_grow=self._shows_spawns,
        )
        if self._succession.size > self.size:
            self._may_be_in_step = False
            self.reserve(self._succession.size)
        return slots

    def _end(self, terminals: AgentBatch, report: int) -> None:
        slots = self._succession.find(terminals.agent_ids)
        known = slots >= 0  # an agent that is gone before its first decision never had a slot
        delivered = known.copy()
        slots = slots[known]
        states = self._states[slots]
        delivered[known] = self.roster.learners[slots] & _HAS_ACTED[states]
        if delivered.any():
            ended = slots[delivered[known]]
            records = terminals if delivered.all() else terminals.take(delivered)
            own = self._own[ended] + records.rewards
            shared = self._shared[ended] + records.group_rewards
            self._endings.append(Endings(ended, records, own, shared, _NO_SLOTS))
            self.episodes_ended += len(ended)
            self.roster.retire(ended)
        self.roster.note_endings(slots, report)
        self._succession.note_endings(slots, had_begun=states != _VACANT)
        self._states[slots] = _VACANT
        self._own[slots] = 0
        self._shared[slots] = 0
        self._may_be_in_step = False

    def _cut(self, where: Array) -> None:
        slots = np.flatnonzero(where)
        records = self._latest.take(slots)
        records.truncated = np.ones(len(slots), bool)
        lost = slots[self._states[slots] == _RUNNING]
        self._endings.append(Endings(slots, records, self._own[slots], self._shared[slots], lost))
