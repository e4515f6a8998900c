"""The Roster against random agent timings, with a player that knows the whole truth."""

import itertools

import loops
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mla_gym
from mla_gym import ActionSpec, AgentBatch, BehaviorSpec, ObservationSpec, Steps
from mla_gym.envs import driver
from mla_gym.session import Player, Session

SPEC = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(1))


class ChaoticPlayer(Player):
    """Agents ask, end, return under new ids, and end after asking, all at random.

    An observation is its record's serial number, under which `log` has the record's facts.
    """

    package_version = communication_version = "test"

    def __init__(self, agents, ask, end):
        self.count, self.ask, self.end, self.log = agents, ask, end, []

    def start(self, seed):
        self.rng, self.specs = np.random.default_rng(seed % 2**32), {"Chaos": SPEC}
        self.new_ids = itertools.count()
        self.ids = [next(self.new_ids) for _ in range(self.count)]

    def connect(self, deadline):
        pass

    def stop(self, deadline, failed=False):
        pass

    def send(self, actions, side_channel):
        if actions is None:
            self.previous = [None] * self.count
            return
        answers = actions["Chaos"].continuous[:, 0] if self.asking else []
        for serial, action in zip(self.asking, answers, strict=True):
            self.log[serial]["action"] = action

    def record(self, agent, done):
        self.log.append(
            {
                "id": self.ids[agent],
                "previous": self.previous[agent],
                "reward": self.rng.integers(-4, 5),
                "done": done,
                "truncated": done and self.rng.random() < 0.5,
            }
        )
        self.previous[agent] = None if done else len(self.log) - 1

    def receive(self, deadline):
        first = len(self.log)
        while len(self.log) == first:
            for agent in self.rng.permutation(self.count):
                if self.rng.random() < self.end:
                    self.record(agent, True)
                    if self.rng.random() < 0.3:
                        self.ids[agent] = next(self.new_ids)
                if self.rng.random() < self.ask:
                    self.record(agent, False)
                    if self.rng.random() < self.end / 4:
                        self.log[-1]["void"] = True
                        self.record(agent, True)
        new = self.log[first:]
        ids, rewards, done, cut = (
            np.array([r[k] for r in new]) for k in ("id", "reward", "done", "truncated")
        )
        serials = np.arange(first, len(self.log))
        seen, rewards = (serials[:, None].astype(np.float32),), rewards.astype(np.float32)
        masks = np.ones((len(new), 0), bool)
        batch = AgentBatch(ids, seen, seen, rewards, 0 * ids, 0.5 * rewards, masks, cut, serials)
        self.asking = serials[~done].tolist()
        return {"Chaos": Steps(batch.take(~done), batch.take(done))}, b""


class Truth:
    """Checks each transition against the player's log."""

    def __init__(self, log):
        self.log, self.open, self.delivered = log, {}, set()

    def act(self, agent, observation, action):
        assert agent not in self.open
        self.open[agent] = int(observation[0]), action[0]

    def outcome(self, agent, observation, reward, terminated, truncated):
        (asked, action), serial = self.open.pop(agent), int(observation[0])
        assert serial not in self.delivered
        self.delivered.add(serial)
        start, record = self.log[asked], self.log[serial]
        assert start["action"] == action
        assert (terminated, truncated) == (
            record["done"] and not record["truncated"],
            record["truncated"],
        )
        earned = record["reward"] + (start["reward"] if start["previous"] is None else 0)
        if record["previous"] != asked:  # only a decision that its own ending overtook is hidden
            hidden = self.log[record["previous"]]
            assert hidden["void"] and hidden["previous"] == asked
            earned += hidden["reward"]
        assert reward == 1.5 * earned


@pytest.mark.filterwarnings("ignore:The env has")
@pytest.mark.parametrize("api", ["single", "vector", "parallel", "aec"])
@settings(max_examples=40)
@given(st.integers(1, 6), st.sampled_from([0.2, 0.6, 1]), st.floats(0.02, 0.5), st.integers(0, 99))
def test_transitions_are_exact_for_random_timings(api, agents, ask, end, seed):
    player = ChaoticPlayer(agents, ask, end)
    kinds = {"single": mla_gym.UnityEnv, "vector": mla_gym.UnityVectorEnv}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "start_session", lambda options, _: Session(player, options))
        env = (kinds.get(api) or getattr(mla_gym, f"{api}_env"))(unaligned="pad", seed=seed)
    truth = Truth(player.log)
    getattr(loops, api)(env, truth, 80)
    assert len(truth.delivered) > 10
    assert not any(record.get("action") for record in player.log if record.get("void"))
    if api != "aec":  # which stops in the middle of an exchange
        followed = {record["previous"] for record in player.log if not record.get("void")}
        assert not followed & {asked for asked, _ in truth.open.values()}, "an outcome is withheld"
