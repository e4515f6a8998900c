"""Training every behavior of a scene, and choosing among the results, as the commands do."""

from mla_gym.training.api import train
from mla_gym.training.comparison.models import Standing, compare_models
from mla_gym.training.comparison.runs import Comparison, compare
from mla_gym.training.export import export_run
from mla_gym.training.results import Progress, Run
from mla_gym.training.settings.schema import Config
from mla_gym.training.settings.trainer_file import load_config
from mla_gym.training.summary import RunSummary, summarize_run
from mla_gym.training.tuning.api import tune
from mla_gym.training.tuning.results import Study
from mla_gym.training.workers.ray_session import ray_session

__all__ = [
    "Comparison",
    "Config",
    "Progress",
    "Run",
    "RunSummary",
    "Standing",
    "Study",
    "compare",
    "compare_models",
    "export_run",
    "load_config",
    "ray_session",
    "summarize_run",
    "train",
    "tune",
]
