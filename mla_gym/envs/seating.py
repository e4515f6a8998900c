"""Which of Unity's agent ids sits in which slot."""

import collections
import itertools

import numpy as np

from mla_gym.steps import ALL, Array, Rows


class Seating:
    """Gives each id of one behavior a slot. Slots are stable; ids come and go.

    A new id succeeds an agent that has ended and not returned, and otherwise gets a new slot.
    Among several such agents it prefers one of its own group, then the one that ended first.

    Attributes:
        size: The number of slots.
    """

    def __init__(self) -> None:
        self.size = 0
        self._slot_of: dict[int, int] = {}
        self._last_ids = b""
        self._last_slots: Rows = ALL

    def forget(self) -> None:
        """Forget the ids, which a relaunched scene gives out anew. The slots stay."""
        self._slot_of, self._last_ids = {}, b""

    def grow(self, size: int) -> None:
        """Have at least `size` slots."""
        self.size, self._last_ids = max(size, self.size), b""

    def recall(self, ids: Array) -> Rows | None:
        """Return the slots of the last `seat`, if `ids` are the same as then. They usually are."""
        return self._last_slots if ids.tobytes() == self._last_ids else None

    def find(self, ids: Array) -> Array:
        """Return each id's slot, or -1."""
        slots = map(self._slot_of.get, ids.tolist(), itertools.repeat(-1))
        return np.fromiter(slots, np.intp, len(ids))

    def seat(self, ids: Array, groups: Array, vacant: Array, groups_by_slot: Array) -> Rows:
        """Return each id's slot, finding one for new ids. `vacant` lists free slots, best first."""
        slots = self.find(ids)
        new = np.flatnonzero(slots < 0).tolist()
        if new:
            free = vacant[~np.isin(vacant, slots)].tolist()
            slots[new] = self._choose(groups[new].tolist(), free, groups_by_slot)
            taken = set(slots[new].tolist())
            self._slot_of = {i: slot for i, slot in self._slot_of.items() if slot not in taken}
            self._slot_of.update(zip(ids[new].tolist(), slots[new].tolist(), strict=True))
        in_order = np.array_equal(slots, np.arange(self.size))
        self._last_ids, self._last_slots = ids.tobytes(), ALL if in_order else slots
        return self._last_slots

    def _choose(self, groups: list[int], free: list[int], groups_by_slot: Array) -> list[int]:
        by_group: dict[int, list[int]] = collections.defaultdict(list)
        for slot in reversed(free):
            by_group[groups_by_slot[slot]].append(slot)
        kin = [by_group[group].pop() if group and by_group[group] else None for group in groups]
        claimed = set(kin)
        rest = itertools.chain((s for s in free if s not in claimed), itertools.count(self.size))
        slots = [next(rest) if slot is None else slot for slot in kin]
        self.size = max(self.size, max(slots) + 1)
        return slots
