"""A recording as the steps of one behavior, for cloning and GAIL to learn from."""

from collections.abc import Collection

import numpy as np

from mla_gym import spaces
from mla_gym.demos.demo import Demo, Episode
from mla_gym.demos.reader import read_demo, recorded_behavior
from mla_gym.errors import ActionError, DemoError, Mention, UsageError
from mla_gym.files.paths import user_path
from mla_gym.inspection import fit
from mla_gym.specs import BehaviorSpec, ObservationSpec, bare_name
from mla_gym.steps import Array, all_finite
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.spec import ModelSpec
from mla_gym.trajectories.records import Choices, Trajectory


def behavior_of_recording(path: str, behaviors: Collection[str]) -> str:
    """Return the behavior that a recording is for: the only one, or the one of its name."""
    if len(behaviors) == 1:
        return next(iter(behaviors))
    if (recorded := bare_name(recorded_behavior(path))) not in behaviors:
        raise UsageError(
            f"'{path}' shows {recorded!r}, and the scene has {sorted(behaviors)}. Choose one with ",
            Mention.of("behavior"),
            ", or give it the recording as its demo_path in a trainer file.",
        )
    return recorded


def read_steps(
    path: str, behavior: str, model_spec: ModelSpec, settings: RunSettings
) -> Experience:
    """Return a recording's steps as a behavior's networks would see them, or refuse it."""
    if not user_path(path).exists():
        raise DemoError(
            f"The recording '{path}' is missing. A relative demo_path counts from the working "
            "directory, or else from the trainer file's folder. To name another, give ",
            Mention.of("demo"),
            ".",
        )
    demo = read_demo(path, image_order=settings.options.get("image_order"))
    recorded, needed = _without_empty(demo.spec), _without_empty(model_spec.behavior)
    if found := fit.differences(recorded, needed, "recorded"):
        raise DemoError(f"'{path}' does not fit {behavior!r}. Record it again.{fit.as_list(found)}")
    if not (episodes := [episode for episode in demo.episodes if len(episode)]):
        raise DemoError(f"'{path}' holds no step to learn from. Record for longer.")
    try:
        trajectories = [_as_trajectory(episode, demo, model_spec) for episode in episodes]
    except ActionError as error:
        raise DemoError(f"'{path}' holds an action that cannot be learned. {error}") from None
    if not all(all_finite(values) for trajectory in trajectories for values in trajectory.sensors):
        raise DemoError(f"'{path}' holds NaN or infinity. Mend the sensor, and record again.")
    return Experience.of(trajectories, model_spec.behavior.action_spec)


def _without_empty(spec: BehaviorSpec) -> BehaviorSpec:
    """Drop the sensors without values, as old releases recorded one for a lack of vectors."""
    sensors = [sensor for sensor in spec.observation_specs if all(sensor.shape)]
    return BehaviorSpec(sensors, spec.action_spec)


def _as_trajectory(episode: Episode, demo: Demo, model_spec: ModelSpec) -> Trajectory:
    count = len(episode)
    actions = spaces.unpack_actions(demo.spec.action_spec, episode.actions, count)
    return Trajectory(
        behavior=demo.behavior,
        agent_id=0,
        masks=np.pad(episode.masks, [(0, 1), (0, 0)], constant_values=True),
        own_rewards=episode.rewards,
        group_rewards=episode.group_rewards,
        starts_episode=True,
        terminated=episode.terminated,
        truncated=not episode.terminated,
        spec=demo.spec,
        sensors=_sensors_of(episode, model_spec),
        choices=Choices.of(actions),
        memories=np.zeros((count + 1, model_spec.memory_size), np.float32),
        teammates=None,
    )


def _sensors_of(episode: Episode, model_spec: ModelSpec) -> tuple[Array, ...]:
    """Return the sensors that the networks observe. No step reads the last row, a copy."""
    observations = episode.observations
    columns = observations.values() if isinstance(observations, dict) else [observations]
    recorded = (values for values in columns if values.size)
    whole = [
        _as_type_of(sensor, next(recorded))
        if all(sensor.shape)
        else np.zeros((len(episode), *sensor.shape), sensor.dtype)
        for sensor in model_spec.behavior.observation_specs
    ]
    shown = zip(model_spec.shown, model_spec.stack_sizes, strict=True)
    stacks = [_stacked(whole[position], size) for position, size in shown]
    return tuple(np.concatenate([values, values[-1:]]) for values in stacks)


def _as_type_of(sensor: ObservationSpec, values: Array) -> Array:
    """Convert a picture, which may have been recorded with another compression."""
    if values.dtype == sensor.dtype:
        return values
    if sensor.dtype == "uint8":
        values = (255 * values.clip(0, 1)).round()
    else:
        values = values / np.float32(255)
    return values.astype(sensor.dtype)


def _stacked(frames: Array, size: int) -> Array:
    """Join each frame of an episode to those before it, which are zeros at its start."""
    blank_frames = np.zeros((size - 1, *frames.shape[1:]), frames.dtype)
    padded = np.concatenate([blank_frames, frames])
    return np.concatenate([padded[age : age + len(frames)] for age in range(size)], axis=-1)
