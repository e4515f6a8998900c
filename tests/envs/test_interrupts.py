"""An interrupt at any instruction leaves an env that is right, or that `reset()` relaunches."""

import contextlib
import itertools
import os
import sys
import threading

import loops
import numpy as np
import probes
import pytest
from processes import assert_gone, offspring

import mla_gym


@contextlib.contextmanager
def interrupt_at(number, fired, within="mla_gym"):
    """Raise KeyboardInterrupt before the line that runs as the `number`-th in some package."""
    lines = itertools.count(1)

    def on_line(frame, event, _):
        if event == "line" and next(lines) == number:
            fired.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt
        return on_line

    def on_call(frame, *_):
        module = frame.f_globals.get("__name__", "")
        is_finalizer = frame.f_code.co_name in ("__del__", "_abandon")  # which cannot raise
        return on_line if module.startswith(within) and not is_finalizer else None

    sys.settrace(on_call)
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)


def sweep(action, stride=1, within="mla_gym"):
    """Run `action` again and again, interrupted ever later, and yield after each interrupt."""
    for number in itertools.count(1, stride):
        fired = []
        with interrupt_at(number, fired, within):
            action()
        if not fired:
            assert number > 10
            return
        yield fired[0]


def assert_actions_land_on_time(env, where):
    env.reset()
    for value in (0.25, 0.5):
        observations = env.step(np.full((env.num_envs, 2), value))[0]
        assert (observations[:, probes.ECHO] == value).all(), where


@pytest.mark.parametrize("call", ["step", "reset", "seeded reset"])
def test_every_line_in_process(closing, call):
    env = closing(mla_gym.UnityVectorEnv(probes.Echo, 8, parameters={"start": 3}))
    calls = {
        "step": lambda: env.step(np.ones((8, 2))),
        "reset": env.reset,
        "seeded reset": lambda: env.reset(seed=1),
    }
    env.reset()
    for where in sweep(calls[call], stride=3, within=("mla_gym.envs", "mla_gym.session")):
        assert_actions_land_on_time(env, where)
        assert (env.reset()[0][:, probes.START] == 3).all(), where


def test_an_interrupted_step_is_whole_or_refuses_the_next(closing):
    env = closing(mla_gym.UnityVectorEnv(probes.Echo))
    env.reset()
    for where in sweep(lambda: env.step(np.ones((4, 2))), within="mla_gym.envs"):
        with contextlib.suppress(mla_gym.ResetNeededError):
            assert env.step(np.full((4, 2), 0.5))[0][3, probes.ECHO] == 0.5, where
        env.reset()


def test_turns_stay_exact(closing):
    env = closing(mla_gym.aec_env(probes.Desync))
    env.reset()
    for _ in sweep(lambda: env.step([0]), stride=2, within="mla_gym.envs"):
        loops.aec(env, probes.Audit(), 6)
        env.reset()


@pytest.mark.parametrize(("within", "stride"), [("mla_gym.unity", 9), (("h2", "hpack"), 97)])
def test_inside_the_transport(faulty, closing, within, stride):
    env = closing(mla_gym.UnityVectorEnv(faulty("echoes"), agents_per_instance=2))
    env.reset()
    for where in sweep(lambda: env.step(np.ones((2, 1))), stride, within):
        env.reset()
        for value in (0.25, 0.5):
            assert env.step(np.full((2, 1), value))[0]["Lidar"][0, 0] == value, where


def test_an_interrupted_close_leaves_no_player(faulty):
    # Its first lines have not touched anything, and so leave an env that is simply open.
    for number in range(8, 130, 11):
        env = mla_gym.UnityVectorEnv(faulty("none"), 4, agents_per_instance=2)
        fired = []
        with interrupt_at(number, fired):
            env.close()
        assert fired
        assert_gone(offspring())


@pytest.mark.parametrize("delay", [0, 0.003, 0.01, 0.03, 0.1])
def test_a_close_that_races_a_relaunch_leaves_no_player(faulty, delay):
    env = mla_gym.UnityEnv(faulty("none"))
    closer = threading.Timer(delay, env.close)
    closer.start()
    with pytest.raises(mla_gym.StateError, match="closed"):
        for seed in range(100):
            env.reset(seed=seed)
    closer.join()
    assert_gone(offspring())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_player_alone(faulty, closing):
    env = closing(mla_gym.UnityEnv(faulty("none")))
    env.reset()
    if not (child := os.fork()):
        try:
            with pytest.raises(mla_gym.StateError, match="forked child"):
                env.step([0])
            env.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert env.step([0])[1] == 2
