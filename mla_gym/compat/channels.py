"""The side channel whose errors scripts for `mlagents_envs` catch by their type."""

import functools
from typing import Any

from mla_gym import side_channels
from mla_gym.compat.exceptions import UnitySideChannelException
from mla_gym.errors import UsageError


class EngineConfigurationChannel(side_channels.EngineConfigurationChannel):
    """Sets the player's window, quality and speed."""

    @functools.wraps(side_channels.EngineConfigurationChannel.set_configuration_parameters)
    def set_configuration_parameters(self, *settings: Any, **by_name: Any) -> None:
        try:
            super().set_configuration_parameters(*settings, **by_name)
        except UsageError as error:
            raise UnitySideChannelException(*error.parts) from None
