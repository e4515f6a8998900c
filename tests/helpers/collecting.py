"""Trajectories from the players of `stand_ins`."""

import contextlib

import numpy as np
from stand_ins import playing

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.options import parse_options
from mla_gym.trajectories.collector import Collector
from mla_gym.trajectories.records import Choices


def answer(collector):
    """Give an action, a log-probability and a memory that all follow from the record."""
    answers = {}
    for name, asking in collector.asking.items():
        serials = asking.sensors[0][:, -1:]
        chosen, nothing = serials % 5, serials[:, :0]
        continuous, discrete = (nothing, chosen) if asking.masks.size else (chosen, nothing)
        choices = Choices(continuous, discrete.astype(np.int32), chosen, *[-serials[:, 0]] * 2)
        answers[name] = collector.answer(name, choices, serials)
    return answers


def collect(make_player, trackings, steps, instances=1, reset_at=None, flush_at=()):
    with playing(make_player):
        options = parse_options(None, {"seed": 0, "agents_per_instance": 1})
        core = EnvCore(options, Selection(autoreset=True, instances=instances))
    collector = Collector(core)
    collector.follow(trackings)
    with contextlib.closing(core):
        collector.observe(core.reset())
        for step in range(steps):
            if step in flush_at:
                collector.flush(trackings)
            if step == reset_at:
                collector.cut_off()
                collector.observe(core.reset())
            collector.observe(core.step(answer(collector)))
        collector.flush(trackings)
    return collector
