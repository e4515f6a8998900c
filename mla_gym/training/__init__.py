"""Training every behavior of a scene, as `mla-gym train` does."""

from mla_gym.training.api import train
from mla_gym.training.config import Config
from mla_gym.training.config_file import load_config
from mla_gym.training.results import Progress, Run

__all__ = ["Config", "Progress", "Run", "load_config", "train"]
