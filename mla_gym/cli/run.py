"""`mla-gym run`: play episodes with trained models."""

import contextlib
import statistics
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.cli.playback import Film, Recorder, Scoreboard
from mla_gym.envs.casting import View, covers
from mla_gym.envs.driver import Driver
from mla_gym.errors import ModelError, UsageError, warn
from mla_gym.options import Options
from mla_gym.policies.pilots import BatchPolicy, Pilot
from mla_gym.specs import BehaviorSpec


class _WhereItFits(BatchPolicy):
    """A model given without a behavior. Those that it does not fit get the default action."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self.fitted: list[str] = []
        self.refusals: list[str] = []

    def pilot(self, behavior: str, spec: BehaviorSpec, instance: int) -> Pilot:
        try:
            pilot: Pilot = self._policy.pilot(behavior, spec, instance)
        except ModelError as error:
            self.refusals.append(str(error))
            return Pilot(spec)
        self.fitted.append(behavior)
        return pilot


def run(
    scene: Annotated[str, typer.Argument(help=args.SCENE_HELP)],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BEHAVIOR=]MODEL",
            help="An .onnx file, a run folder or 'random'. Without a behavior, it drives all that "
            "it fits. Repeatable. Other agents get the default action.",
        ),
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes for each behavior.")] = 12,
    max_steps: Annotated[int, typer.Option(min=1, help="Stop after so many steps.")] = 20_000,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Take the most likely actions.")
    ] = False,
    device: Annotated[str, typer.Option(help="default, gpu, burst or cpu.")] = "default",
    video: Annotated[Path | None, typer.Option(help="Save the first steps as this GIF.")] = None,
    record: Annotated[Path | None, typer.Option(help="Save the episodes as this .demo.")] = None,
    json: args.Json = False,
    seed: args.Seed = None,
    no_graphics: args.NoGraphics = False,
    num_areas: args.NumAreas = None,
    time_scale: args.TimeScale = None,
    timeout_wait: args.TimeoutWait = None,
    base_port: args.BasePort = None,
    log_folder: args.LogFolder = None,
    image_order: args.ImageOrder = None,
    parameters: args.Parameters = None,
    additional_args: args.BuildArguments = None,
) -> None:
    """Play episodes with trained models, and print each behavior's returns."""
    options = args.scene_options(locals())
    given = [args.split_policy(text) for text in policy or ()]
    if len(dict(given)) < len(given):
        raise UsageError("Two policies are for the same agents. Give each as BEHAVIOR=MODEL.")
    loaded = {
        behavior: args.load_policy(model, seed, deterministic=deterministic, device=device)
        for behavior, model in given
    }
    general = _WhereItFits(loaded.pop(None)) if None in loaded else None
    options |= {"policies": loaded, "fallback": general}
    with contextlib.ExitStack() as stack:
        driver = Driver(Options.parse(args.scene_from(scene), options), View.SPECTATOR)
        stack.callback(driver.close)
        driven = _driven(driver, [key for key in loaded if key], general) or list(driver.specs)
        film = Film(video, driver) if video else None
        recorder = Recorder(record, driver, driven) if record else None
        if recorder:
            stack.callback(recorder.close)
        board = Scoreboard(driver, driven, episodes)
        _play(driver, board, film, recorder, max_steps)
    saved = {
        "video": [film.save()] if film else [],
        "recordings": recorder.paths if recorder else [],
    }
    _report(board, saved, json)


def _driven(driver: Driver, keys: list[str], general: _WhereItFits | None) -> list[str]:
    if unmatched := driver.casting.unmatched_keys(driver.specs):
        raise UsageError(f"--policy names {unmatched}, but the scene has {list(driver.specs)}.")
    if general and general.refusals and not general.fitted:
        raise ModelError("\n".join(general.refusals))
    keys = keys + (general.fitted if general else [])
    return [name for name in driver.specs if any(covers(key, name) for key in keys)]


def _play(
    driver: Driver, board: Scoreboard, film: Film | None, recorder: Recorder | None, limit: int
) -> None:
    driver.reset(None, None)
    driver.take_stats()  # those of the census
    with output.progress_bar() as bar:
        task = bar.add_task("Playing", total=board.wanted, detail="")
        for step in range(limit + 1):
            if step:
                driver.step()
            for lineup in driver.lineups:
                transitions = lineup.collect()
                counted = board.add(lineup, transitions)
                if recorder:
                    recorder.add(lineup, transitions, counted)
            board.add_stats(driver.take_stats())
            if film:
                film.shoot()
            bar.update(task, completed=board.finished, detail=f"episodes, {step} steps")
            if board.finished == board.wanted:
                return
    warn(f"Only {board.finished} of {board.wanted} episodes ended within --max-steps {limit}.")


def _report(board: Scoreboard, saved: dict[str, list[Path]], as_json: bool) -> None:
    behaviors = {
        name: {
            "episodes": len(returns),
            "mean_return": statistics.fmean(returns),
            "std_return": statistics.pstdev(returns),
            "min_return": min(returns),
            "max_return": max(returns),
            "mean_length": statistics.fmean(board.lengths[name]),
            "returns": returns,
        }
        for name, returns in sorted(board.returns.items())
    }
    stats = board.stats()
    if as_json:
        files = {kind: list(map(str, paths)) for kind, paths in saved.items()}
        output.say_json({"behaviors": behaviors, "stats": stats, **files})
        return
    cells = ["{episodes}", "{mean_return:.2f} ± {std_return:.2f}", "{min_return:.2f}"]
    cells += ["{max_return:.2f}", "{mean_length:.0f}"]
    rows = [[name, *(cell.format(**facts) for cell in cells)] for name, facts in behaviors.items()]
    output.say_table(["Behavior", "Episodes", "Return", "Lowest", "Highest", "Length"], rows)
    if stats:
        output.say_table(["Stat", "Value"], [(key, f"{value:.4g}") for key, value in stats.items()])
    for path in [path for paths in saved.values() for path in paths]:
        output.say(f"Saved {path}")
