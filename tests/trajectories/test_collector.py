"""Trajectories against players that know the whole truth."""

import numpy as np
import pytest
from collecting import collect
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import MASKED_SPEC, SPEC, RandomPlayer, Record, ScriptedPlayer

from mla_gym.trajectories.episode import Tracking

SPECS = {"A?team=0": MASKED_SPEC, "A?team=1": MASKED_SPEC, "B?team=0": SPEC}


characters = st.tuples(
    st.sampled_from(list(SPECS)), st.integers(0, 2), st.sampled_from([0, 0, 9, 30])
)


@settings(max_examples=80)
@given(
    characters=st.lists(characters, max_size=5),
    ask=st.sampled_from([0.3, 1]),
    end=st.floats(0.02, 0.4),
    instances=st.integers(1, 3),
    horizon=st.sampled_from([1, 3, 64]),
    stack=st.integers(1, 2),
    reset_at=st.sampled_from([None, 20]),
)
def test_every_step_is_exact_on_random_scenes(
    characters, ask, end, instances, horizon, stack, reset_at
):
    log = []
    tracking = Tracking(horizon=horizon, stack_sizes=(stack,), memory_size=1, teammates=True)
    cast = [("A?team=0", 0, 0), *characters]
    collector = collect(
        lambda: RandomPlayer(log, SPECS, cast, ask, end),
        dict.fromkeys(SPECS, tracking),
        steps=60,
        instances=instances,
        reset_at=reset_at,
        flush_at=(7, 41),
    )

    following = {record.previous: serial for serial, record in enumerate(log)}
    learned = []
    for trajectory in collector.take_trajectories():
        seen = trajectory.observations.astype(int)
        assert 0 < len(trajectory) <= horizon
        assert trajectory.starts_episode == (log[seen[0, -1]].previous is None)
        teammates = trajectory.teammates
        assert len(teammates.observations) == len(seen) == len(teammates.rewards) + 1
        for team, actions in zip(teammates.observations[:-1], teammates.actions, strict=True):
            serials = [int(each.sensors[0][-1]) for each in team]
            assert {log[n].behavior for n in serials} <= {trajectory.behavior}
            assert [np.hstack(each)[0] for each in actions] == [n % 5 for n in serials]
        for step, serial in enumerate(seen[:-1, -1].tolist()):
            record = log[serial]
            learned.append(serial)
            assert record.behavior == trajectory.behavior
            assert record.action == np.ravel(trajectory.actions)[step] == serial % 5
            assert trajectory.choices.log_probs[step] == -serial
            assert tuple(trajectory.masks[step]) == record.mask
            assert trajectory.memories[step, 0] == (record.previous or 0)
            assert seen[step, :-1].tolist() == [record.previous or 0] * (stack - 1)
            outcome = following[serial]
            paid = [log[outcome], *([record] if record.previous is None else [])]
            if log[outcome].overtaken:
                outcome = following[outcome]
                paid.append(log[outcome])
            assert trajectory.own_rewards[step] == sum(each.reward for each in paid)
            assert trajectory.group_rewards[step] == sum(each.group_reward for each in paid)
            assert seen[step + 1, -1] == outcome
        assert trajectory.terminated == (log[outcome].done and not log[outcome].truncated)
        assert trajectory.truncated == log[outcome].truncated or reset_at
    answered = [
        n for n, record in enumerate(log) if record.action is not None and not record.overtaken
    ]
    resolved = [serial for serial in answered if serial in following and serial >= min(learned)]
    assert len(set(learned)) == len(learned) == sum(collector.take_step_counts().values()) > 10
    assert not {n for n in resolved if log[n].action == n % 5 != 0} - set(learned), "steps are lost"


def member(number, **fields):
    return Record(id=number, group=1, **fields)


def teammates_by_id(*reports, **specs):
    """Play a script, and return what each agent's first trajectory holds of its teammates."""
    player = ScriptedPlayer(*reports, [Record(id=9)], **specs)
    names = specs.get("specs", ["Test?team=0"])
    trackings = dict.fromkeys(names, Tracking(horizon=9, memory_size=1, teammates=True))
    found = {}
    for each in collect(lambda: player, trackings, len(reports)).take_trajectories():
        seen = [[int(o.sensors[0][0]) for o in team] for team in each.teammates.observations]
        first = player.log[int(each.observations[0, 0])]
        found.setdefault(first.id, (seen, each.teammates.rewards.tolist()))
    return found


def test_teammates_are_the_living_members_as_last_reported():
    """An observation is the number of its record."""
    reports = [member(1), member(2), member(3)], [member(1, done=True), member(2), member(3)]
    found = teammates_by_id(*reports, [member(2)])
    assert found[2][0] == [[0, 2], [5], [5]] and found[1][0] == [[1, 2], [4, 5]]


def test_other_groups_and_other_behaviors_are_no_teammates():
    cast = [member(1), Record(id=2, group=2, reward=5), member(3, behavior="B?team=0", reward=5)]
    found = teammates_by_id(cast, cast, specs={"Test?team=0": SPEC, "B?team=0": SPEC})
    assert found[1] == ([[], []], [0])


@pytest.mark.parametrize(("truncated", "survivors"), [(False, []), (True, [3])])
def test_an_agent_is_outlived_by_no_dead_teammate_and_no_new_episode(truncated, survivors):
    endings = [member(1, done=True), member(2, done=True, truncated=truncated)]
    found = teammates_by_id([member(1), member(2)], [*endings, member(1), member(2)])
    assert found[1][0][-1] == survivors


def test_a_teammates_own_reward_counts_once_however_often_each_decides():
    found = teammates_by_id(
        [member(1), member(2)],
        [member(1, reward=1)],
        [member(1, reward=2), member(2, reward=100)],
        [member(1, reward=4)],
    )
    assert found[1][1] == [0, 100, 0] and found[2][1] == [3]


@pytest.mark.parametrize("ends_too", [False, True])
def test_a_dead_agents_step_gets_what_its_group_earned_in_the_rest_of_it(ends_too):
    later = member(2, group_reward=5, reward=10, done=ends_too)
    found = teammates_by_id([member(1), member(2)], [member(1, group_reward=1, done=True)], [later])
    assert found[1][1] == [10 + 5 - 1] and found[2][1] == [0]


def test_an_episodes_result_covers_all_its_trajectories():
    paid = member(1, reward=1, group_reward=2)
    player = ScriptedPlayer([member(1)], *[[paid]] * 4, [member(1, reward=-3, done=True), paid])
    collector = collect(lambda: player, {"Test?team=0": Tracking(horizon=2, memory_size=1)}, 5)
    assert collector.take_results() == [("Test?team=0", 0, 1, 5, 1, 8, True, -3, False)]
