"""A survey as `mla-gym inspect` prints it, with the command that trains each behavior."""

import dataclasses
from pathlib import Path
from typing import Any

from mla_gym.cli import output
from mla_gym.cli.figures import INTERVAL, as_range, scores_as_json
from mla_gym.cli.messages import in_flags
from mla_gym.errors import Message
from mla_gym.files.shell import command_line
from mla_gym.inspection import facts
from mla_gym.inspection.scene import BehaviorSurvey, Survey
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
            "random_play": _of_play(behavior),
        }
        for sensor in behaviors[name]["sensors"]:
            sensor["range"] = behavior.play.sensors[sensor["key"]].range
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
        "findings": list(map(dataclasses.asdict, seen.findings)),
    }


def show_random_play(play: dict[str, Any]) -> None:
    """Print a behavior's entry "random_play" as a list of facts."""
    rewards = "none yet"
    if play["rewards"]:
        rewards = "{lowest:.3g} to {highest:.3g}, and {mean:.3g} on average".format(
            **play["rewards"]
        )
    endings = f"{play['ended_by_the_game']} by EndEpisode, {play['cut_off']} at Max Step"
    rows = [("Reward of a decision", rewards), ("Episodes ended", endings)]
    if play["episodes"]:
        interval = f" ({INTERVAL} {as_range(play['interval_95'])})" if play["interval_95"] else ""
        rows.append(("Decisions in an episode", f"{play['mean_length']:.0f} on average"))
        rows.append(("Return of random play", f"{play['mean_return']:.2f}{interval}"))
    output.say_table(["", ""], rows)


def _of_play(behavior: BehaviorSurvey) -> dict[str, Any]:
    """Return a behavior's rewards, its endings, and the scores of a fair sample of its episodes."""
    play = behavior.play
    spread = {name: getattr(play.rewards, name) for name in ("lowest", "highest", "mean")}
    cut_off = sum(episode.truncated for episode in play.episodes)
    scores = scores_as_json(behavior.scores)
    del scores["returns"], scores["win_rate"]
    return {
        "rewards": spread if play.steps else None,
        "ended_by_the_game": len(play.episodes) - cut_off,
        "cut_off": cut_off,
        **scores,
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
