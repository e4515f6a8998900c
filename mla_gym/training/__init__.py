"""Training every behavior of a scene, as `mla-gym train` does."""

from mla_gym.training.api import train
from mla_gym.training.results import Progress, Run
from mla_gym.training.settings.schema import Config
from mla_gym.training.settings.trainer_file import load_config
from mla_gym.training.workers.ray_session import ray_session

__all__ = ["Config", "Progress", "Run", "load_config", "ray_session", "train"]
