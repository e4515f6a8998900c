"""A survey as `mla-gym inspect` prints it, with the command that trains each behavior."""

from pathlib import Path
from typing import Any

from mla_gym.cli.messages import in_flags
from mla_gym.errors import Message
from mla_gym.files.shell import command_line
from mla_gym.inspection import facts
from mla_gym.inspection.scene import Survey
from mla_gym.protocol import cameras
from mla_gym.specs import team_of


def scene_report(
    scene: str, seen: Survey, no_graphics: bool, frames: Path | None
) -> dict[str, Any]:
    """Return a survey as plain values, after saving its pictures in the folder `frames`."""
    behaviors = {}
    saved = []
    warnings = []
    for name, behavior in seen.behaviors.items():
        behaviors[name] = {
            "agents": behavior.agents,
            "aligned": behavior.aligned,
            "masks_seen": behavior.masks_seen,
            "suits": _suitable_apis(behavior.aligned, len(seen.behaviors)),
            "train": _train_command(scene, seen, no_graphics),
            **facts.of_spec(behavior.spec),
        }
        if frames:
            saved += [
                facts.save_frame(frames, v, name, key) for key, v in behavior.pictures.items()
            ]
        for camera in behavior.blank_cameras:
            warnings.append(in_flags(Message(*cameras.describe_blank(camera, name, no_graphics))))
    if frames and not saved:
        warnings.append("The scene has no camera sensors, so there are no frames to save.")
    decisions = sum(behavior.decisions for behavior in seen.behaviors.values())
    return {
        "package_version": seen.package_version,
        "communication_version": seen.communication_version,
        "steps_seen": seen.steps,
        "steps_per_second": round(seen.steps / seen.seconds),
        "decisions_per_second": round(decisions / seen.seconds),
        "behaviors": behaviors,
        "frames": saved,
        "warnings": warnings,
    }


def _suitable_apis(aligned: bool, behaviors: int) -> str:
    if not aligned:
        return 'aec_env, parallel_env or RLlib; the vector envs only with unaligned="pad"'
    return "every API" + ("; parallel_env for all behaviors at once" if behaviors > 1 else "")


def _train_command(scene: str, seen: Survey, no_graphics: bool) -> str:
    """Return the command that trains all behaviors. Teams compete, and cameras need graphics."""
    words = ["train", scene]
    is_blinded = any(behavior.blank_cameras for behavior in seen.behaviors.values())
    if no_graphics and not is_blinded:
        words.append("--no-graphics")
    if len(set(map(team_of, seen.behaviors))) > 1:
        words.append("--self-play")
    return command_line(*words)
