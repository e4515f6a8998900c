"""The game's stats in Stable-Baselines3's log."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from mla_gym.protocol.builtin_channels import Stats, StatsAggregationMethod
from mla_gym.sb3.vec_env import UnityVecEnv


class GameStatsCallback(BaseCallback):
    """Logs what the game gives its `StatsRecorder`, as `game/<key>`, combined as the game asks.

    A histogram is logged as its mean. It works with `make_vec_env`, and with SB3's own vector envs
    around single-agent envs.
    """

    def _on_step(self) -> bool:
        for stats in _take_stats(self.training_env):
            for key, values in stats.items():
                for value, method in values:
                    _record(self.logger, f"game/{key}", value, method)
        return True


def _take_stats(env: VecEnv) -> list[Stats]:
    base = env.unwrapped
    return (
        [base.unity.take_stats()] if isinstance(base, UnityVecEnv) else env.env_method("take_stats")
    )


def _record(logger: Logger, key: str, value: float, method: StatsAggregationMethod) -> None:
    if method is StatsAggregationMethod.MOST_RECENT:
        logger.record(key, value)
    elif method is StatsAggregationMethod.SUM:
        logger.record(key, logger.name_to_value.get(key, 0) + value)
    elif np.isfinite(value):
        logger.record_mean(key, value)
