"""A copy or a pickle of an env is a new env with the same arguments."""

import copy
import pickle

import loops
import probes
import pytest
from processes import free_port

import mla_gym
from mla_gym.side_channels import StatsSideChannel


def through_pickle(env):
    return pickle.loads(pickle.dumps(env))


@pytest.mark.parametrize("clone", [copy.deepcopy, through_pickle])
@pytest.mark.parametrize("api", loops.APIS)
def test_a_copy_plays_exactly(closing, api, clone):
    original = closing(loops.make(api, probes.Echo))
    getattr(loops, api)(original, probes.Audit(), 3)
    twin = closing(clone(original))
    original.close()
    audit = probes.Audit()
    getattr(loops, api)(twin, audit, 40)
    assert audit.endings


def test_a_copy_of_a_build_has_its_own_player(faulty, closing):
    original = closing(mla_gym.UnityEnv(faulty("none")))
    twin = closing(through_pickle(original))
    original.close()
    twin.reset()
    assert twin.step([0])[1] == 2


class Custom(mla_gym.UnityEnv):
    def __init__(self, opponent):
        super().__init__("TicTacToe", policies={"TicTacToe?team=1": opponent})


def test_a_copy_keeps_its_class_and_the_present_policies(closing):
    original = closing(Custom(lambda observation: 8))
    original.set_policies({"TicTacToe?team=1": lambda observation: 3})
    twin = closing(copy.deepcopy(original))
    twin.reset()
    assert type(twin) is Custom and twin.step(4)[0].nonzero()[0].tolist() == [4, 9 + 3]


def test_what_cannot_be_copied_says_why(faulty, closing):
    with pytest.raises(mla_gym.UsageError, match="one port"):
        copy.deepcopy(closing(mla_gym.UnityEnv(faulty("none"), base_port=free_port())))
    with pytest.raises(mla_gym.UsageError, match="share side channels"):
        copy.deepcopy(closing(mla_gym.UnityEnv("Corridor", side_channels=[StatsSideChannel()])))
    with pytest.raises(mla_gym.UsageError, match="connect again"):
        copy.deepcopy(closing(mla_gym.connect("Corridor")))
