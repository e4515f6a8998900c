"""Players that know the whole truth: one acts at random, the other follows a script.

Both observe a record's serial number, so that a test can trace any observation to its record.
"""

import contextlib
import dataclasses
import itertools
from dataclasses import dataclass
from unittest import mock

import numpy as np

from mla_gym import ActionSpec, AgentBatch, BehaviorSpec, ObservationSpec, Steps
from mla_gym.protocol.player import Player
from mla_gym.scenes import launch

SPEC = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(1))
MASKED_SPEC = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(0, (5,)))


@dataclass
class Record:
    """One record, and what became of it."""

    id: int
    behavior: str = "Test?team=0"
    group: int = 0
    reward: float = 0
    group_reward: float = 0
    done: bool = False
    truncated: bool = False
    mask: tuple = ()
    previous: int | None = None  # the serial number of the agent's last decision in this episode
    overtaken: bool = False  # a decision that the agent's own ending follows in the same report
    action: float | None = None


class LoggingPlayer(Player):
    """Reports the records that `produce` adds to `log`, and notes the actions they get."""

    package_version = communication_version = "test"

    def __init__(self, log, all_specs):
        self.log = log
        self.all_specs = all_specs
        self.seeds = []

    def start(self, seed):
        self.seeds.append(seed)
        self.specs = {}

    def connect(self, timeout):
        pass

    def stop(self, deadlines, failed=False):
        pass

    def send(self, actions, side_channel):
        self.was_reset = actions is None
        for name, batch in (actions or {}).items():
            for serial, action in zip(self.asking[name], np.hstack(batch)[:, 0], strict=True):
                self.log[serial].action = action

    def receive(self, timeout):
        first = len(self.log)
        self.produce()
        new = range(first, len(self.log))
        for serial in new:
            self.specs[self.log[serial].behavior] = self.all_specs[self.log[serial].behavior]
        steps = {
            name: self.report(name, [n for n in new if self.log[n].behavior == name])
            for name in self.specs
        }
        self.asking = {name: report.decisions.order for name, report in steps.items()}
        return steps, b""

    def report(self, name, serials):
        def column(field, dtype):
            return np.array([getattr(self.log[n], field) for n in serials], dtype)

        seen = (np.array(serials, np.float32).reshape(-1, 1),)
        width = self.specs[name].action_spec.mask_size
        batch = AgentBatch(
            agent_ids=column("id", np.int32),
            observations=seen,
            unrounded=seen,
            rewards=column("reward", np.float32),
            group_ids=column("group", np.int32),
            group_rewards=column("group_reward", np.float32),
            masks=column("mask", bool).reshape(len(serials), width),
            truncated=column("truncated", bool),
            order=np.array(serials, int),
        )
        done = column("done", bool)
        return Steps(batch.take(~done), batch.take(done))


class ScriptedPlayer(LoggingPlayer):
    """Reports one list of records an exchange, and repeats the last list for ever."""

    def __init__(self, *reports, specs=None):
        super().__init__([], specs or {"Test?team=0": SPEC})
        self.reports = reports

    def start(self, seed):
        super().start(seed)
        self.script = itertools.chain(self.reports, itertools.repeat(self.reports[-1]))

    def produce(self):
        self.log += map(dataclasses.replace, next(self.script))


@dataclass
class Character:
    """One agent of a random scene."""

    behavior: str
    group: int
    appears: int  # the report in which it may first ask
    id: int = 0
    previous: int | None = None


class RandomPlayer(LoggingPlayer):
    """Agents spawn, ask, end, return under new ids, and end after asking, all at random."""

    def __init__(self, log, specs, characters, ask, end):
        super().__init__(log, specs)
        self.characters = [Character(*each) for each in characters]
        self.ask = ask
        self.end = end

    def start(self, seed):
        super().start(seed)
        self.rng = np.random.default_rng(seed % 2**32)
        self.new_ids = itertools.count()
        self.age = 0
        for character in self.characters:
            character.id = next(self.new_ids)

    def produce(self):
        if self.was_reset:
            for character in self.characters:
                character.previous = None
        present = [each for each in self.characters if each.appears <= self.age]
        self.age += 1
        first = len(self.log)
        while len(self.log) == first:
            for index in self.rng.permutation(len(present)):
                self.move(present[index])

    def move(self, character):
        if self.rng.random() < self.end:
            self.record(character, done=True)
            if self.rng.random() < 0.3:
                character.id = next(self.new_ids)
        if self.rng.random() < self.ask:
            self.record(character, done=False)
            if self.rng.random() < self.end / 4:
                self.log[-1].overtaken = True
                self.record(character, done=True)

    def record(self, character, done):
        mask = self.rng.random(self.all_specs[character.behavior].action_spec.mask_size) < 0.5
        if mask.size:
            mask[self.rng.integers(mask.size)] = True
        record = Record(
            id=character.id,
            behavior=character.behavior,
            group=character.group,
            reward=self.rng.integers(-4, 5),
            group_reward=self.rng.integers(-4, 5) / 8 if character.group else 0,
            done=done,
            truncated=done and self.rng.random() < 0.5,
            mask=tuple(mask),
            previous=character.previous,
        )
        self.log.append(record)
        character.previous = None if done else len(self.log) - 1


@contextlib.contextmanager
def playing(make):
    """Let envs that are made in this block run on the players that `make()` returns."""
    with mock.patch.object(launch, "players_of", lambda *_: iter(make, None)):
        yield
