"""Which agent gets which slot, and who answers for it, on scripted reports."""

import numpy as np
import probes
import pytest
from stand_ins import MASKED_SPEC, SPEC, Record, ScriptedPlayer, playing

import mla_gym


def asks(*ids, **facts):
    return [Record(agent, **facts) for agent in ids]


def ends(*ids, **facts):
    return [Record(agent, done=True, **facts) for agent in ids]


def ids_by_row(*reports):
    """Play a script on a padded vector env, and return the id that each row holds at its end."""
    player = ScriptedPlayer(reports[0], *reports)
    with playing(lambda: player), mla_gym.UnityVectorEnv(unaligned="pad") as env:
        env.reset(seed=0)
        for _ in reports:
            observations = env.step(np.zeros((env.num_envs, 1)))[0]
    return [player.log[int(serial)].id for (serial,) in observations]


@pytest.mark.parametrize(("first", "second", "expected"), [(0, 1, [7, 1, 2]), (1, 0, [0, 7, 2])])
def test_a_successor_takes_the_slot_that_was_vacated_first(first, second, expected):
    assert ids_by_row(asks(0, 1, 2), ends(first), ends(second), asks(2, 7)) == expected


def test_a_successor_prefers_a_slot_of_its_own_group():
    start = asks(0, group=1) + asks(1, group=2)
    returning = asks(7, group=2) + asks(8, group=1)
    assert ids_by_row(start, ends(0, group=1), ends(1, group=2), returning) == [8, 7]


def test_an_agent_that_asks_twice_at_once_is_refused():
    with pytest.raises(mla_gym.ProtocolError, match="two decisions at once"):
        ids_by_row(asks(0, 1), asks(0, 1, 0))


def test_teams_with_different_spaces_are_not_batched():
    specs = {"Test?team=0": SPEC, "Test?team=1": MASKED_SPEC}
    report = asks(0) + asks(1, behavior="Test?team=1", mask=(True,) * 5)
    with (
        playing(lambda: ScriptedPlayer(report, specs=specs)),
        pytest.raises(mla_gym.OptionError, match="cannot share a batch"),
    ):
        mla_gym.UnityVectorEnv()


def test_an_exact_key_in_policies_beats_a_bare_name(closing):
    names = ["Test?team=0", "Rival?team=1", "Rival?team=2"]
    report = [Record(agent, name) for agent, name in enumerate(names)]
    player = ScriptedPlayer(report, specs=dict.fromkeys(names, SPEC))
    policies = {"Rival?team=2": lambda _: [2], "Rival": lambda _: [1]}
    with playing(lambda: player):
        env = closing(mla_gym.UnityEnv(policies=policies))
    env.reset()
    env.step([5])
    assert [record.action for record in player.log[-6:-3]] == [5, 1, 2]


def test_a_relaunch_after_a_crash_gets_a_new_seed(closing):
    class Crashing(probes.Echo):
        def update(self):
            if self.tick == 11:
                raise ZeroDivisionError

    env = closing(mla_gym.UnityEnv(Crashing))
    starts = [env.reset(seed=0)[0][probes.START]]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            for _ in range(3):
                env.step([0, 0])
        starts.append(env.reset()[0][probes.START])
    assert len(set(starts)) == 3


def names_after_resets(*runs):
    """Give each run of reports to one episode of a parallel env, and return the ids by name."""
    player = ScriptedPlayer(runs[0][0], runs[0][0], *[report for run in runs for report in run])
    with playing(lambda: player), mla_gym.parallel_env() as env:
        for run in runs:
            observations, _ = env.reset(options={"parameters": {"whole_scene": 1}})
            for _ in run[1:]:
                observations = env.step(dict.fromkeys(env.agents, (0,)))[0]
    return {name[-1]: player.log[int(serial)].id for name, (serial,) in observations.items()}


def test_an_id_that_is_slow_after_a_reset_keeps_its_name():
    one_died = [asks(0, 1), ends(1) + asks(0)]
    assert names_after_resets(one_died, [asks(7), asks(0, 7)]) == {"0": 0, "1": 7}
    one_went_with_the_reset = [ends(1) + asks(7), asks(0, 7)]
    assert names_after_resets([asks(0, 1)], one_went_with_the_reset) == {"0": 0, "1": 7}


def test_a_spawn_does_not_take_the_name_of_an_id_that_outlasts_resets():
    assert names_after_resets([asks(0)], [asks(7), asks(0, 7)]) == {"0": 0, "1": 7}


def test_agents_that_a_reset_replaces_keep_their_order():
    one_died = [asks(0, 1), ends(1) + asks(0)]
    assert names_after_resets(one_died, [ends(0) + asks(7), asks(7, 8)]) == {"0": 7, "1": 8}


def test_rows_of_two_teams_run_instance_by_instance(closing):
    env = closing(mla_gym.UnityVectorEnv("Arena", num_instances=2, num_areas=1))
    assert env.reset()[1]["team_id"].tolist() == [0, 0, 1, 1] * 2
