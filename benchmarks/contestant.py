"""One client in a process of its own. The official one runs under its own interpreter.

Usage: contestant.py KIND BUILD INSTANCES SECONDS. It warms up, steps for so long, and prints one
line of JSON.
"""

import json
import socket
import sys
import time
import tracemalloc

import numpy as np


def official(build, instances):
    """Step as the low-level API of mlagents_envs does."""
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = UnityEnvironment(build, base_port=port, no_graphics=True)
    env.reset()
    ((name, spec),) = env.behavior_specs.items()
    shape = (len(env.get_steps(name)[0]), spec.action_spec.continuous_size)
    actions = np.full(shape, 0.5, np.float32)

    def step():
        env.set_actions(name, ActionTuple(actions))
        env.step()
        return env.get_steps(name)

    return step, env.close


def vector(build, instances):
    """Step our Gymnasium vector env."""
    import mla_gym

    env = mla_gym.UnityVectorEnv(build, num_instances=instances)
    env.reset()
    actions = env.action_space.sample()
    return lambda: env.step(actions), env.close


def sb3(build, instances):
    """Step our Stable-Baselines3 env."""
    from mla_gym.sb3 import make_vec_env

    env = make_vec_env(build, num_instances=instances)
    env.reset()
    actions = env.env.action_space.sample()
    return lambda: env.step(actions), env.close


def parallel(build, instances):
    """Step our PettingZoo parallel env."""
    import mla_gym

    env = mla_gym.parallel_env(build)
    env.reset()
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    return lambda: env.step(actions), env.close


def floor(build, instances):
    """Make the same exchange on our transport, with a prepared reply and nothing decoded."""
    import mla_gym

    session = mla_gym.connect(build)
    ((name, (decisions, _)),) = session.reset().items()
    player = session._player
    actions = mla_gym.Actions.zeros(session.specs[name].action_spec, len(decisions))
    reply, line = player._codec.write({name: actions}, b""), player._transport

    def step():
        line.reply(reply)
        while line.receive(60) is None:
            pass

    return step, session.close


def peak_resident_bytes():
    """Return this process's largest resident size, or None where it cannot be had."""
    if sys.platform != "linux":
        return None
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def timed(step, seconds):
    """Return the time of each step taken within so many seconds."""
    times = []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(times) < 5:
        step()
        times.append(time.perf_counter() - began)
    return times


def main():
    """Measure the client that the arguments name."""
    kind, build, instances, seconds = sys.argv[1:]
    step, close = globals()[kind](build, int(instances))
    timed(step, 0.3)
    times = timed(step, float(seconds))
    tracemalloc.start()
    step()
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print("\n" + json.dumps([times, allocated, peak_resident_bytes()]), flush=True)
    close()


if __name__ == "__main__":
    main()
