"""A script as users of `mlagents_envs` write it. It saves all that it sees.

Usage: official_script.py {official,ours} BUILD PORT OUT
"""

import sys
import uuid

import numpy as np

if sys.argv[1] == "ours":
    import mla_gym.compat

    mla_gym.compat.install()

from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityActionException
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel import OutgoingMessage, SideChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

seen = {}


def note(label, value):
    seen[f"{len(seen):06} {label}"] = np.array(value)


class Mirror(SideChannel):
    def __init__(self):
        super().__init__(uuid.UUID("01234567-89ab-cdef-0123-456789abcdef"))

    def on_message_received(self, msg):
        note("mirror", [msg.read_string(), msg.read_int32()])

    def send(self, number):
        message = OutgoingMessage()
        message.write_string("step")
        message.write_int32(number)
        super().queue_message_to_send(message)


def note_steps(steps, spec):
    for sensor, values in zip(spec.observation_specs, steps.obs):  # noqa: B905 (Python 3.10)
        note(f"obs {sensor.name}", values)
    note("reward", steps.reward)
    note("agent_id", steps.agent_id)
    note("group_reward", steps.group_reward)
    note("group_id", [int(group) for group in steps.group_id])
    note("interrupted", getattr(steps, "interrupted", ""))
    for mask in getattr(steps, "action_mask", None) or ["None"]:
        note("mask", mask)
    for agent in steps:
        one = steps[agent]
        note("one", [one.agent_id, one.reward, steps.agent_id_to_index[agent], *one.obs[-1]])
        note("fields", one._fields)


def act(env, name, decisions, step):
    actions = env.behavior_specs[name].action_spec
    if step % 3 == 0:
        env.set_actions(name, actions.random_action(len(decisions)))
    elif step % 3 == 1 and len(decisions):  # the other agents, and all on the next step, get zeros
        env.set_action_for_agent(name, decisions.agent_id[-1], actions.random_action(1))


def main(build, port, out):
    np.random.seed(0)
    mirror, parameters, stats = Mirror(), EnvironmentParametersChannel(), StatsSideChannel()
    parameters.set_float_parameter("level", 3)
    env = UnityEnvironment(build, base_port=int(port), side_channels=[mirror, parameters, stats])
    note("before", len(env.behavior_specs))
    env.step()
    for step in range(60):
        for name in sorted(env.behavior_specs):
            decisions, terminals = env.get_steps(name)
            note_steps(decisions, env.behavior_specs[name])
            note_steps(terminals, env.behavior_specs[name])
            act(env, name, decisions, step)
        if "Solo" in build:
            mirror.send(step)
        env.reset() if step == 40 else env.step()
    for name, (sensors, actions) in sorted(env.behavior_specs.items()):
        note("actions", [name, str(actions), actions.is_discrete(), actions.is_continuous()])
        for sensor in sensors:
            note("sensor", [*sensor.shape, *map(int, sensor.dimension_property)])
            note("type", [sensor.name, sensor.observation_type.name])
        try:
            env.set_actions(name, ActionTuple(np.zeros((9, 9))))
        except UnityActionException:
            note("refused", name)
    for key, pairs in stats.get_and_reset_stats().items():
        note(key, [value for value, _ in pairs])
    env.close()
    np.savez(out, **seen)


main(*sys.argv[2:])
