"""`train`, which `mla-gym train` calls."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

from mla_gym.files.paths import PathLike
from mla_gym.options import Options, SceneLike
from mla_gym.training.config.schema import Config
from mla_gym.training.folders import IfTaken
from mla_gym.training.request import Request
from mla_gym.training.results import Progress, Run

if TYPE_CHECKING:
    from mla_gym.training.inference import Inference
    from mla_gym.training.trainer import Trainer


def train(
    scene: SceneLike = None,
    config: PathLike | Config | Mapping[str, Any] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    until_return: float | None = None,
    algorithm: str | None = None,
    instances: int | None = None,
    stack: int | None = None,
    self_play: bool | None = None,
    deterministic: bool | None = None,
    out: PathLike | None = None,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    if_taken: IfTaken | None = None,
    resume: PathLike | bool | None = None,
    initialize_from: PathLike | None = None,
    inference: bool = False,
    checkpoint_every: int | None = None,
    eval_episodes: int | None = None,
    device: str | None = None,
    ray: str | None = None,
    demo: PathLike | Literal[False] | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train every behavior of a scene, export the models for Unity, and score them.

    Arguments win over the config. After Ctrl-C or an error, the run is saved and exported before
    the exception goes on. If the run has made steps, the exception has the `Run` as its `run`.

    Args:
        scene: A build's path, a built-in scene's name or a `Scene` class. None stands for the
            config's `env_path`, the resumed run's scene, or else the Editor.
        config: A trainer file of `mlagents-learn`, a `Config`, or a dict with the same keys. Left
            out, the settings suit a small game.
        overrides: Single settings, such as `{"hyperparameters.beta": 0.01}` for all behaviors, or
            `{"behaviors.NAME.max_steps": 1000}` for one. They win over everything else.
        steps: How many decisions each behavior makes in all.
        minutes: A time limit for training and scoring together. Without `steps` or a config, it is
            the only limit.
        until_return: End the run early once the recent episodes of each behavior average this much,
            in the last lesson of any curriculum.
        algorithm: The `trainer_type` of every behavior. Without a config, it is chosen by the
            scene: mostly SAC for a build or the Editor, PPO for a scene in Python, and POCA for
            groups.
        instances: How many copies of the build to launch.
        stack: How many frames to stack in Python.
        self_play: Let one team learn at a time, against earlier snapshots of the others.
        deterministic: Take the most likely actions, even in training.
        out: The run folder. By default it is `runs/SCENE`.
        run_id: The run folder's name within `results_dir`, as `mlagents-learn` takes it.
        results_dir: The folder of the runs that have ids. By default it is `results`.
        if_taken: What to do if a run has that name: give this one a "number", as by default,
            "force" the other aside, or "continue" it.
        resume: A run to continue, with its settings. It may be one of `mlagents-learn`. True
            continues the run that `out` or `run_id` names.
        initialize_from: A run or a checkpoint's file, of either trainer, to take weights from.
            The game may have other sensors by now, and more actions.
        inference: Only play the models of the run to resume or to start from. Nothing is written.
        checkpoint_every: The steps between checkpoints.
        eval_episodes: How many episodes each exported model plays at the end. Left out, it is 24,
            or as many as end within a fifth of the time of training.
        device: torch's device, such as "cuda". Left out, a GPU is used where it is faster.
        ray: The address of a Ray cluster that runs the instances, or "local" to start one here.
        demo: A recording, or a folder of them, which its behavior clones while it learns. False
            takes it from a resumed run.
        progress: Is told how far each behavior has got, and may stop the run.
        options: Those in `docs/connecting.md`. `behavior` chooses who learns, and `policies` gives
            the others their opponents, where "random" may stand for a path.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = train("Corridor", {"default_settings": {"max_steps": 500}}, out=folder)
        >>> run.models["Corridor"].name
        'Corridor.onnx'
    """
    arguments = {
        "overrides": overrides,
        "steps": steps,
        "minutes": minutes,
        "until_return": until_return,
        "algorithm": algorithm,
        "instances": instances,
        "stack": stack,
        "self_play": self_play,
        "deterministic": deterministic,
        "checkpoint_every": checkpoint_every,
        "eval_episodes": eval_episodes,
        "device": device,
        "ray": ray,
        "demo": demo,
        "out": out,
        "run_id": run_id,
        "results_dir": results_dir,
        "if_taken": if_taken,
        "resume": resume,
        "initialize_from": initialize_from,
        "inference": inference,
        **options,
    }
    request = Request(scene, config, arguments)
    if request.folders.is_inference:
        from mla_gym.training.inference import Inference  # loads onnxruntime

        return _carry_out(Inference(request, progress or (lambda _: None)))
    from mla_gym.training.trainer import Trainer  # needs the extra

    return _carry_out(Trainer(request, progress or (lambda _: None)))


def _carry_out(job: "Inference | Trainer") -> Run:
    try:
        return job.run()
    except BaseException as error:
        if job.has_advanced:
            vars(error)["run"] = job.result
        raise
