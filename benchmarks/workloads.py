"""The requests that the replaying player sends, and a launcher that passes for a build."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mla_gym import ActionSpec, ObservationSpec, Scene
from mla_gym.protocol import player_codec
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import write_brain
from mla_gym.protocol.observations import write_observation
from mla_gym.scenes import ImageSensor, VectorSensor

BEHAVIOR = "Bench?team=0"


class Workload(NamedTuple):
    """Agents, the size of each sensor (None for an 84 x 84 camera), and continuous actions."""

    agents: int
    sensors: tuple[int | None, ...]
    actions: int
    target: float = 0


WORKLOADS = {
    "solo": Workload(1, (8,), 2, 1.7),
    "ball": Workload(12, (8,), 2, 2.2),
    "crawler": Workload(10, (126, 32), 20, 3),
    "crowd": Workload(512, (105, 105, 8), 4, 15),
    "pixels": Workload(16, (None,), 2, 3),
}


def _observation(rng: np.random.Generator, position: int, size: int | None) -> bytes:
    if size is not None:
        spec = ObservationSpec.vector(size, name=f"Sensor{position}")
        return write_observation(spec, rng.normal(size=size).astype(np.float32), None)
    # Shaded blocks with a little grain, which comes to about 8 KB as PNG.
    blocks = rng.integers(0, 150, (7, 7, 3)).repeat(12, 0).repeat(12, 1)
    grain = rng.integers(0, 24, (84, 84, 1))
    image = (blocks + np.arange(84)[:, None, None] + grain).astype(np.uint8)
    return write_observation(ObservationSpec.visual(84, 84, 3, name="Camera"), image, (0, 1, 2))


def make_build(folder: Path, workload: Workload, delay: float = 0) -> Path:
    """Write a workload into a new folder, and return a program that replays it."""
    rng = np.random.default_rng(0)
    records = [
        wire.Record(
            id=agent,
            reward=0.1 * (agent % 3 != 1),  # zeros are absent on the wire, so lengths vary
            observations=[_observation(rng, *sensor) for sensor in enumerate(workload.sensors)],
        )
        for agent in range(workload.agents)
    ]
    envelope = wire.Envelope(header=wire.Header(status=200))
    envelope.output.report.behaviors.add(name=BEHAVIOR, value=wire.RecordList(records=records))
    request = envelope.SerializeToString()
    envelope.output.hello.brains.append(write_brain(BEHAVIOR, ActionSpec(workload.actions)))
    folder.mkdir()
    for number, data in enumerate(
        [player_codec.HELLO, player_codec.READY, envelope.SerializeToString(), request]
    ):
        (folder / f"{number}.bin").write_bytes(data)
    script = Path(__file__).with_name("replay.py")
    return make_launcher(folder / "Replay", [sys.executable, str(script), str(folder), str(delay)])


def as_scene(workload: Workload) -> type[Scene]:
    """Return a scene in Python with a workload's agents, whose steps cost next to nothing."""

    def sensor(size: int | None) -> ImageSensor | VectorSensor:
        shape = (workload.agents, *((84, 84, 3) if size is None else (size,)))
        values = np.random.default_rng(0).integers(0, 9, shape, np.uint8)
        if size is None:
            return ImageSensor(84, 84, 3, values.__getitem__)
        return VectorSensor(size, values.__getitem__)

    class Bench(Scene):
        def build(self) -> None:
            sensors = list(map(sensor, workload.sensors))
            self.add_agents("Bench", workload.agents, sensors, ActionSpec(workload.actions))

        def on_action(self, agents, rows, actions) -> None:
            agents.add_reward(rows, actions.continuous[:, 0])

    return Bench


def make_launcher(stem: Path, command: list[str]) -> Path:
    """Write a script that runs `command` with a build's arguments added, and return its path."""
    if os.name == "nt":
        path, text = stem.with_suffix(".cmd"), f"@{subprocess.list2cmdline(command)} %*\n"
    else:
        path, text = stem.with_suffix(".x86_64"), f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
    path.write_text(text)
    path.chmod(0o755)
    return path
