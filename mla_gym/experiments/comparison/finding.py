"""From the paths that a user gives to the runs and the checkpoints that they stand for."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from mla_gym.errors import Mention, UsageError
from mla_gym.experiments.summary import summarize_run
from mla_gym.files.paths import PathLike, user_path
from mla_gym.policies.references import is_random
from mla_gym.specs import bare_name
from mla_gym.training.checkpoints.manifests import best_step, step_near

Contender = dict[str | None, Path | str]
"""Its model for each behavior. One under None plays all that it fits."""

_DEEPEST = 3


def as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Return one path or several as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def find_runs(paths: Iterable[PathLike]) -> list[Path]:
    """Return the run folders that some paths are or hold, each once."""
    found: dict[Path, Path] = {}
    for path in map(user_path, paths):
        if not path.exists() and "@" in path.name:
            raise UsageError(
                f"'{path}' is no folder. A checkpoint, as in RUN@best, can only be played: on a ",
                Mention.of("scene"),
                ", and without ",
                Mention.of("plot"),
                ".",
            )
        if not path.exists():
            raise UsageError(f"'{path}' does not exist. Give a run folder, or a folder of them.")
        if not (runs := _runs_in(path, _DEEPEST)):
            raise UsageError(f"'{path}' is no run folder of mla_gym, and holds none.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    return list(found.values())


def find_contenders(targets: Iterable[PathLike]) -> dict[str, Contender]:
    """Return what plays for each target, by a short name. `compare_models` says what they are."""
    found: list[tuple[Path, str, Contender]] = []
    for target in targets:
        path = user_path(target)
        run, has_sign, which = os.fspath(target).rpartition("@")
        if is_random(target):
            found.append((user_path("random"), "", {None: "random"}))
        elif path.is_file():
            found.append((path, "", {None: path}))
        elif has_sign and not path.exists():
            for folder in find_runs([run]):
                found += [
                    (folder, f"@{at}", contender) for at, contender in _at(folder, which).items()
                ]
        else:
            found += [(folder, "", {None: folder}) for folder in find_runs([path])]
    names = short_names([path for path, _, _ in found])
    return {names[path] + ending: contender for path, ending, contender in found}


def checkpoint_for(behavior: str | None, target: str) -> dict[str | None, str]:
    """Return the models of RUN@best or RUN@STEPS: for a behavior, or else for each of the run's."""
    run, _, which = target.rpartition("@")
    if which == "all":
        raise UsageError(f"'{target}' is several models. Give one, or use mla-gym compare.")
    (models,) = _at(user_path(run), which).values()
    if len(models) == 1:  # which, like a run's only model, plays whatever it fits
        return {behavior: str(*models.values())}
    if behavior is None:
        return {name: str(model) for name, model in models.items()}
    if bare_name(behavior) not in models:
        raise UsageError(f"'{run}' has trained {list(models)}, and not {behavior!r}.")
    return {behavior: str(models[bare_name(behavior)])}


def short_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Return each path's last parts, as many as it takes to tell it from the others."""

    def name_of(path: Path) -> str:
        others = set(paths) - {path}
        least = 2 if path.name[:1].isdecimal() else 1  # as in trials/3
        for count in range(least, len(path.parts)):
            if all(other.parts[-count:] != path.parts[-count:] for other in others):
                return "/".join(path.parts[-count:])
        return str(path)

    return {path: name_of(path) for path in paths}


def _runs_in(folder: Path, depth: int) -> list[Path]:
    if (folder / "run.json").is_file():
        return [folder]
    if not (depth and folder.is_dir()):
        return []
    return [run for child in sorted(folder.iterdir()) for run in _runs_in(child, depth - 1)]


def _at(folder: Path, which: str) -> dict[str, Contender]:
    """Return the contenders that RUN@best, RUN@all or RUN@STEPS stands for."""
    behaviors = summarize_run(folder).behaviors
    models = {
        name: {checkpoint.steps: checkpoint.model for checkpoint in behavior.checkpoints}
        for name, behavior in behaviors.items()
        if behavior.checkpoints
    }
    if not models:
        raise UsageError(f"'{folder}' has no checkpoint yet.")
    if which == "best":
        best = {name: best_step(folder, name) for name in models}
        return {which: {name: behaviors[name].model_at(steps) for name, steps in best.items()}}
    known = sorted({steps for own in models.values() for steps in own})
    near = step_near(int(which), known) if which.isdecimal() else None
    if which != "all" and near is None:
        raise UsageError(f"After the @ of '{folder}' comes best, all, or one of {known}.")
    contenders: dict[str, Contender] = {}
    for steps in [near] if near else known:
        contender: Contender = {name: own[_nearest(own, steps)] for name, own in models.items()}
        if contender not in contenders.values():
            contenders[str(steps)] = contender
    return contenders


def _nearest(choices: Iterable[int], steps: int) -> int:
    """Behaviors count their own steps, so their checkpoints need not be at the same ones."""
    return min(choices, key=lambda choice: abs(choice - steps))
