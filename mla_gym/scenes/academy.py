"""Runs a `Scene` tick by tick, in the order that Unity's Academy keeps."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from mla_gym.errors import NoAgentsError, StepTimeoutError, UsageError
from mla_gym.protocol.builtin_channels import ENGINE_ID, TRAINING_ANALYTICS_ID
from mla_gym.protocol.channel import IncomingMessage, SideChannel
from mla_gym.protocol.router import ChannelRouter
from mla_gym.scenes.scene import Scene, build_scene
from mla_gym.steps import Actions, Steps


class _Ignored(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Drop what only an engine could use."""


class Academy:
    """One scene, from a reset to the next point at which it needs an answer.

    Attributes:
        scene: The scene.
        agents: Its agents by behavior.
    """

    def __init__(self, factory: Callable[[], Any], seed: int, num_areas: int | None) -> None:
        scene = factory()
        if not isinstance(scene, Scene):
            raise UsageError(f"A scene factory must return a mla_gym.Scene, not {scene!r:.80}.")
        parts = build_scene(scene, seed, num_areas)
        if not parts.agents:
            raise UsageError(f"{type(scene).__name__}.build() must call add_agents().")
        self.scene = scene
        self.agents = parts.agents
        ignored = [_Ignored(ENGINE_ID), _Ignored(TRAINING_ANALYTICS_ID)]
        own = [parts.parameters, parts.stats, *ignored]
        self._router = ChannelRouter(own, parts.channels)
        self._reported: set[str] = set()

    def advance(
        self, actions: Mapping[str, Actions] | None, side_channel: bytes, deadline: float
    ) -> tuple[dict[str, Steps], bytes]:
        """Step with `actions`, or reset if they are None, and run on to the next report.

        Behaviors are reported from their first record on.
        """
        if side_channel:
            self._router.deliver(side_channel)
        everyone = list(self.agents.values())
        if actions is None:
            self._reset()
        else:
            for agents in everyone:
                agents.store(actions.get(agents.behavior))
            self._finish_tick()
        while not sum([agents.ask(self.scene.tick) for agents in everyone]):
            self._finish_tick()
            if time.monotonic() > deadline:
                raise (StepTimeoutError if self._reported else NoAgentsError)(
                    "No agent of the scene asked for a decision within timeout_wait. Give agents "
                    "a decision_period or call request_decision, and keep at least one enabled."
                )
        steps = {}
        for agents in everyone:
            report = agents.flush()
            if agents.behavior in self._reported or len(report.decisions) + len(report.terminals):
                self._reported.add(agents.behavior)
                steps[agents.behavior] = report
        return steps, self._router.collect()

    def _reset(self) -> None:
        self.scene.tick = 0
        for agents in self.agents.values():
            agents.clear()
        self.scene.on_reset()
        for agents in self.agents.values():
            agents.begin_all()

    def _finish_tick(self) -> None:
        for agents in self.agents.values():
            agents.act()
        self.scene.update()
        self.scene.tick += 1
