"""Playing a scene briefly at random, to learn what only running it can tell."""

import contextlib
import time
from pathlib import Path
from typing import Any

import numpy as np

from mla_gym.cli import arguments, facts
from mla_gym.cli.output import command_line
from mla_gym.envs.casting import View, covers
from mla_gym.envs.driver import Driver
from mla_gym.options import Options
from mla_gym.policies.pilots import RandomPolicy
from mla_gym.specs import BehaviorSpec, bare_name
from mla_gym.steps import Array

_MOST_STEPS, _MOST_SECONDS = 300, 3.0


class _Watcher:
    def __init__(self) -> None:
        self.unaligned: set[str] = set()
        self.masked: set[str] = set()
        self.pictures: dict[tuple[str, str], Array] = {}
        self.lively: set[tuple[str, str]] = set()
        self.decisions = 0

    def watch(self, driver: Driver) -> None:
        for lineup in driver.lineups:
            name, step = lineup.behavior, lineup.collect()
            self.decisions += int(step.active.sum())
            if step.active.any() and not step.active.all():
                self.unaligned.add(name)
            if not step.masks.all():
                self.masked.add(name)
            for key, images in zip(lineup.spec.observation_keys, step.observations, strict=True):
                if images.ndim == 4 and images.size and step.active.any():
                    seen = images[step.active]
                    self.pictures[name, key] = seen[0]
                    if np.ptp(seen, axis=(1, 2)).any():
                        self.lively.add((name, key))


def survey(
    scene: str, options: dict[str, Any], frames: Path | None
) -> tuple[dict[str, Any], dict[str, BehaviorSpec]]:
    """Return a scene's description, and its behaviors' specs."""
    settings = options | {"fallback": RandomPolicy(options.get("seed"))}
    driver = Driver(Options.parse(arguments.scene_from(scene), settings), View.SPECTATOR)
    watcher, steps, seconds = _Watcher(), 0, 0.0
    with contextlib.closing(driver):
        driver.reset(None, None)
        watcher.watch(driver)
        while steps < _MOST_STEPS and seconds < _MOST_SECONDS:
            began = time.perf_counter()
            driver.step()
            steps, seconds = steps + 1, seconds + time.perf_counter() - began
            watcher.watch(driver)
    session, specs = driver.instances[0].session, driver.specs
    agents = {lineup.behavior: len(lineup) for lineup in driver.lineups}
    headless = bool(options.get("no_graphics"))
    cause = "because of --no-graphics: leave that out" if headless else "at every step seen"
    report = {
        "package_version": session.package_version,
        "communication_version": session.communication_version,
        "steps_seen": steps,
        "steps_per_second": round(steps / seconds),
        "decisions_per_second": round(watcher.decisions / seconds),
        "behaviors": {
            name: {
                "agents": agents[name],
                "aligned": name not in watcher.unaligned,
                "masks_seen": name in watcher.masked,
                "suits": _suitable_apis(name not in watcher.unaligned, len(specs)),
                "train": _train_command(scene, name, list(specs), watcher.unaligned, headless),
                **facts.of_spec(spec),
            }
            for name, spec in specs.items()
        },
        "frames": [
            facts.save_frame(frames, image, *names)
            for names, image in watcher.pictures.items()
            if frames
        ],
        "warnings": [
            f"The camera {key!r} of {name!r} is blank {cause}."
            for name, key in watcher.pictures
            if (name, key) not in watcher.lively
        ],
    }
    if frames and not watcher.pictures:
        report["warnings"] = ["The scene has no camera sensors, so there are no frames to save."]
    return report, specs


def _suitable_apis(aligned: bool, behaviors: int) -> str:
    if not aligned:
        return 'aec_env, parallel_env or RLlib; the vector envs only with unaligned="pad"'
    return "every API" + ("; parallel_env for all behaviors at once" if behaviors > 1 else "")


def _train_command(
    scene: str, name: str, behaviors: list[str], unaligned: set[str], headless: bool
) -> str:
    words = ["train", scene, *["--no-graphics"] * headless]
    if len(behaviors) > 1:
        words += ["--behavior", name]
    if sum(covers(bare_name(name), other) for other in behaviors) > 1:
        words.append("--self-play")
    return command_line(*words, *["--unaligned", "pad"] * (name in unaligned))
