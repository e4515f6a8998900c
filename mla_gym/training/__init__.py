"""Training every behavior of a scene, and choosing among the results, as the commands do."""

import importlib
from typing import TYPE_CHECKING, Any

from mla_gym.training.api import train
from mla_gym.training.checkpoints.export import export_run
from mla_gym.training.config.loading import load_config
from mla_gym.training.config.schema import Config
from mla_gym.training.results import Progress, Run
from mla_gym.training.workers.ray_session import ray_session

if TYPE_CHECKING:
    from mla_gym.experiments.comparison.models import Standing, compare_models
    from mla_gym.experiments.comparison.runs import Comparison, compare
    from mla_gym.experiments.summary import RunSummary, summarize_run
    from mla_gym.experiments.tuning.api import tune
    from mla_gym.experiments.tuning.results import Study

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

# These load when they are first used. The experiments are built on this package.
_LAZY = {
    "Comparison": "experiments.comparison.runs",
    "RunSummary": "experiments.summary",
    "Standing": "experiments.comparison.models",
    "Study": "experiments.tuning.results",
    "compare": "experiments.comparison.runs",
    "compare_models": "experiments.comparison.models",
    "summarize_run": "experiments.summary",
    "tune": "experiments.tuning.api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"mla_gym.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
