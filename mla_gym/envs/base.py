"""What every env offers besides the methods of its API."""

from collections.abc import Mapping
from typing import Any

from mla_gym.envs.driver import Driver
from mla_gym.errors import warn
from mla_gym.options import PolicyLike
from mla_gym.protocol.builtin_channels import Stats
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Array


class Driven:
    """Mixin for the env classes, each of which is a view of a `Driver`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode: str | None

    def _attach(self, driver: Driver) -> None:
        self._driver, self.render_mode = driver, driver.options.render_mode
        self.metadata = self.metadata | {"render_fps": driver.instances[0].session.render_fps}

    def _picture(self, instance: int = 0) -> Array | None:
        if self.render_mode is None:
            warn('render() gives nothing unless the env is made with render_mode="rgb_array".')
            return None
        return self._driver.render(instance)

    @property
    def behavior_specs(self) -> dict[str, BehaviorSpec]:
        """The spec of every behavior seen so far, whether this env shows it or not."""
        return self._driver.specs

    @property
    def policies(self) -> dict[str, PolicyLike]:
        """A copy of the current `policies=`."""
        return dict(self._driver.casting.policies)

    def set_policies(self, policies: Mapping[str, PolicyLike]) -> None:
        """Replace all of `policies=`. They answer from the next decision on, with empty memories.

        What the env shows stays as it is: a behavior that loses its policy goes to the fallback.
        """
        self._driver.set_policies(policies, self._driver.casting.fallback)

    def set_fallback(self, fallback: PolicyLike | None) -> None:
        """Replace `fallback=`, as `set_policies` does."""
        self._driver.set_policies(self._driver.casting.policies, fallback)

    def take_stats(self) -> Stats:
        """Return what the game has recorded since the last call, as `StatsSideChannel` does."""
        return self._driver.take_stats()
