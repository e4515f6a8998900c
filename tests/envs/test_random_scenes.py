"""Every API on random scenes, against players that know the whole truth."""

import contextlib
from dataclasses import dataclass

import loops
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import MASKED_SPEC, SPEC, RandomPlayer, playing

RED, BLUE, OTHER = "Team?team=0", "Team?team=3", "Other?team=1"


@dataclass
class Plan:
    """A random scene, and the options of the env that shows it."""

    characters: list
    masked: bool
    ask: float
    end: float
    seed: int
    instances: int
    group_reward: bool
    blue_has_policy: bool
    other_has_policy: bool
    max_cycles: int | None


def characters(behavior, least):
    """Each is (behavior, group, the report in which it appears). The last may spawn late."""
    groups = st.integers(0, 2)
    early = st.lists(st.tuples(st.just(behavior), groups, st.just(0)), min_size=least, max_size=3)
    late = st.lists(st.tuples(st.just(behavior), groups, st.integers(1, 40)), max_size=1)
    return st.builds(list.__add__, early, late)


plans = st.builds(
    Plan,
    characters=st.builds(
        lambda *each: [character for some in each for character in some],
        characters(RED, 1),
        characters(BLUE, 0),
        characters(OTHER, 0),
    ),
    masked=st.booleans(),
    ask=st.sampled_from([0.3, 0.6, 1]),
    end=st.floats(0.02, 0.4),
    seed=st.integers(0, 99),
    instances=st.integers(1, 3),
    group_reward=st.booleans(),
    blue_has_policy=st.booleans(),
    other_has_policy=st.booleans(),
    max_cycles=st.sampled_from([None, None, 3, 7]),
)


class Truth:
    """Checks each transition, info and mask against the players' log."""

    def __init__(self, log, group_reward, has_limit, skips_first):
        self.has_limit = has_limit
        self.skips_first = skips_first
        self.log = log
        self.group_reward = group_reward
        self.open = {}
        self.delivered = set()
        self.acted_on = set()

    def act(self, agent, observation, action, info=None, flat_mask=None):
        serial = int(observation[0])
        record = self.log[serial]
        assert agent not in self.open and serial not in self.acted_on and not record.done
        self.open[agent] = (serial, np.ravel(action)[0])
        self.acted_on.add(serial)
        if isinstance(agent, str):
            assert agent.rpartition("_")[0] == record.behavior
        assert info["team_id"] == int(record.behavior[-1])
        assert info["group_id"] == record.group
        assert tuple(flat_mask) == tuple(info.get("action_mask", ())) == record.mask

    def outcome(self, agent, observation, reward, terminated, truncated, info=None):
        asked, action = self.open.pop(agent)
        serial = int(observation[0])
        assert serial not in self.delivered
        self.delivered.add(serial)
        start, record = self.log[asked], self.log[serial]
        assert start.action == action
        assert terminated == (record.done and not record.truncated)
        assert truncated == record.truncated or (self.has_limit and not record.done)
        paid = [record]
        if asked not in self.delivered:  # the learner's first decision brings all earlier reward
            paid.append(start)
            if start.previous is not None:  # only under NextStep, and only one
                paid.append(self.log[start.previous])
                assert paid[-1].previous is None and self.skips_first
        if record.previous != asked:  # only a decision that its own ending overtook is hidden
            paid.append(self.log[record.previous])
            assert paid[-1].overtaken and paid[-1].previous == asked
        own = sum(each.reward for each in paid)
        shared = sum(each.group_reward for each in paid)
        assert (info["own_reward"], info["group_reward"]) == (own, shared)
        assert reward == (own + shared if self.group_reward else own)


class Witness:
    """A policy that notes what it answered to which record."""

    def __init__(self, log, rank):
        self.log = log
        self.rank = rank
        self.answers = {}

    def __call__(self, observation, mask):
        serial = int(observation[0])
        assert serial not in self.answers
        assert self.log[serial].mask == (() if mask is None else tuple(mask))
        self.answers[serial] = self.rank
        return [self.rank] if mask is None else self.rank


@pytest.mark.filterwarnings("ignore:The env has", "ignore:The key .* matches no behavior")
@pytest.mark.parametrize("api", loops.ALL_FORMS)
@settings(max_examples=25)
@given(plans)
def test_every_api_is_exact_on_random_scenes(api, plan):
    log = []
    spec, other_spec = (MASKED_SPEC, SPEC) if plan.masked else (SPEC, MASKED_SPEC)
    specs = {RED: spec, BLUE: spec, OTHER: other_spec}
    present = {behavior for behavior, *_ in plan.characters}
    fallback, blue, other = (Witness(log, rank) for rank in (2, 3, 4))
    policies = {}
    if plan.blue_has_policy and BLUE in present:
        policies[BLUE] = blue
    if plan.other_has_policy and OTHER in present:
        policies["Other"] = other
    options = {"policies": policies, "fallback": fallback, "group_reward": plan.group_reward}
    options["max_cycles"] = plan.max_cycles
    if api in ("single", "vector", "next_step", "sb3"):
        options["behavior"] = "Team"
    if api in ("vector", "next_step", "sb3"):
        options |= {"num_instances": plan.instances, "unaligned": "pad"}
    with playing(lambda: RandomPlayer(log, specs, plan.characters, plan.ask, plan.end)):
        env = loops.make(api, None, seed=plan.seed, **options)
    truth = Truth(log, plan.group_reward, bool(plan.max_cycles), skips_first=api == "next_step")
    with contextlib.closing(env):
        getattr(loops, api)(env, truth, 80)

    assert len(truth.delivered) > 10
    assert not any(record.action for record in log if record.overtaken)
    answered = [*truth.acted_on, *fallback.answers, *blue.answers, *other.answers]
    assert len(answered) == len(set(answered)), "two parties answered one decision"
    for witness in (fallback, blue, other):
        assert all(log[serial].action == witness.rank for serial in witness.answers)
    for serial in answered:
        owner = policies.get(log[serial].behavior, policies.get(log[serial].behavior[:5]))
        assert serial in owner.answers if owner else serial not in blue.answers | other.answers
    if api != "aec":  # which stops in the middle of an exchange
        followed = {record.previous for record in log if not record.overtaken}
        assert not followed & {asked for asked, _ in truth.open.values()}, "an outcome is withheld"
