"""`tune`, which `mla-gym tune` calls."""

from collections.abc import Callable, Mapping
from typing import Any

from mla_gym.experiments.tuning.results import Study
from mla_gym.files.paths import PathLike
from mla_gym.options import SceneLike, check_count
from mla_gym.training.config.schema import Config


def tune(
    scene: SceneLike = None,
    config: PathLike | Config | Mapping[str, Any] | None = None,
    *,
    trials: int = 20,
    search: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    leaders: int = 3,
    fresh_seeds: int = 2,
    progress: Callable[[float, int], object] | None = None,
    **arguments: Any,
) -> Study:
    """Search for good settings, check the best on fresh seeds, and write a trainer file with them.

    It needs the extra `tune`. Called again with the same arguments, it continues the study, even
    after a kill, and with more `trials` it extends it.

    Args:
        scene: A build's path, a built-in scene's name, or "FILE.py:CLASS". None stands for the
            config's `env_path`.
        config: The settings to start from, as `train` takes them.
        trials: How many settings to try in all.
        search: Ranges by the keys of `train`'s overrides: "log:A,B", "uniform:A,B", "int:A,B" or
            "choice:A,B,...". Left out, it is what matters most for the algorithm.
        out: The study's folder. By default it is `studies/SCENE`.
        jobs: How many runs there are at a time. By default, each instance has two cores.
        leaders: How many of the best trials are trained again.
        fresh_seeds: On how many seeds.
        progress: Called with the numbers of runs done and wanted, from several threads.
        arguments: More of `train`, such as `steps`, `overrides`, `ray` or `no_graphics`. Here
            `eval_episodes` is 100 by default, and `seed` is 0.
    """
    from mla_gym.experiments.tuning.study import Budget, Tuning  # loads Optuna

    budget = Budget(trials=trials, leaders=leaders, fresh_seeds=fresh_seeds, jobs=jobs)
    for name, count in zip(Budget._fields, budget, strict=True):
        check_count(name, 1 if count is None else count)
    tuning = Tuning(scene, config, search, out, arguments)
    return tuning.run(budget, progress or (lambda done, wanted: None))
