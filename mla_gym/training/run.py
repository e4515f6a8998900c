"""One run of `mla-gym train`, from launching the scene to the exported model."""

import contextlib
import logging
import math
import platform
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mla_gym.errors import MissingExtraError

try:
    import numpy as np
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.logger import CSVOutputFormat, Logger
    from stable_baselines3.common.utils import LinearSchedule
    from stable_baselines3.common.vec_env import VecNormalize

    from mla_gym.training import learner, plots
except ImportError as error:
    raise MissingExtraError.of("sb3", error) from error

from mla_gym import analytics, sb3
from mla_gym.envs.single import UnityEnv
from mla_gym.errors import ExportError, UsageError, warn
from mla_gym.evaluation.scores import ScoreKeeper, Scores
from mla_gym.files import claim, replacing, safe_name
from mla_gym.references import load_policy, scene_from
from mla_gym.sb3.pipeline import Pipeline
from mla_gym.specs import bare_name, unmatched_keys
from mla_gym.training.run_folder import RunFolder, Settings
from mla_gym.version import __version__

logger = logging.getLogger(__name__)

_MOST_EVAL_STEPS = 10_000
_ENDLESS = 2**40


Progress = Callable[[int, int | None, float | None], object]
"""Takes the steps done, the steps to reach if the run is not timed, and the recent mean return."""


@dataclass(frozen=True)
class Outcome:
    """What a finished run leaves.

    Attributes:
        model: The file for Unity, or None if the policy could not be exported.
        scores: The episodes played at the end, without exploration.
        elo: The last rating, in self-play.
    """

    model: Path | None
    scores: Scores
    elo: float | None


class Training:
    """A run in `folder`, which it continues, or else in a new folder at `out`.

    Attributes:
        was_cut_short: Whether an error or an interrupt ended the learning, after a checkpoint.
        minutes_left: What then remained of a timed run.
    """

    def __init__(self, settings: Settings, folder: RunFolder | None, out: Path | None) -> None:
        self.was_cut_short = False
        self.minutes_left: float | None = None
        self._settings = settings
        self._checkpoint = folder and folder.latest_checkpoint()
        self._scene = scene_from(settings.scene)
        name = self._scene.__name__ if callable(self._scene) else Path(settings.scene).stem
        self.folder = folder or RunFolder.create(out or Path("runs", safe_name(name)))

    def run(self, steps: int | None, minutes: float | None, progress: Progress) -> Outcome:
        """Train up to the settings' steps; or for `minutes`, if that comes first or alone."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_if_unused)
            stack.enter_context(analytics.subscribe(self._write_record))
            self._env = stack.enter_context(self._make_env())
            self._set_up()
            stack.callback(self.model.logger.close)
            target = _ENDLESS if minutes is not None and not steps else self._settings.steps
            self._learn(target, math.inf if minutes is None else 60 * minutes, progress)
            elo = self._self_play.elo if self._settings.self_play else None
            return Outcome(model=self._finish(), scores=self._evaluate(), elo=elo)

    def save(self) -> None:
        """Write a checkpoint. The model goes last, since its file marks the checkpoint as whole."""
        model, statistics = self.folder.checkpoint(self.model.num_timesteps)
        with replacing(statistics) as temporary:
            self._normalized.save(str(temporary))
        with replacing(model) as temporary:
            self.model.save(temporary)
        for source, name in ((statistics, "vecnormalize.pkl"), (model, "model.zip")):
            with replacing(self.folder.path / name) as temporary:
                shutil.copyfile(source, temporary)

    def _make_env(self) -> sb3.UnityVecEnv:
        settings = self._settings
        seed = settings.options.get("seed")
        opponents = {k: load_policy(v, seed) for k, v in settings.opponents.items()}
        options: dict[str, Any] = {
            "unaligned": settings.unaligned,
            "policies": opponents,
            "log_folder": self.folder.path / "logs",
            **settings.options,
        }
        if settings.self_play and "?team=" not in (settings.behavior or ""):
            with UnityEnv(self._scene, behavior=settings.behavior, **options) as first_team:
                settings.behavior = first_team.behavior
        env = sb3.make_vec_env(
            self._scene,
            num_instances=settings.instances,
            stack=settings.stack,
            behavior=settings.behavior,
            **options,
        )
        try:
            unity = env.unity
            if unknown := unmatched_keys(opponents, unity.behavior_specs):
                raise UsageError(
                    f"--opponent names {unknown}; there are {list(unity.behavior_specs)}."
                )
            return learner.adapt(env, settings.algorithm, settings.max_restarts)
        except BaseException:
            env.close()
            raise

    def _set_up(self) -> None:
        settings = self._settings
        env = self._env
        if self._checkpoint:
            model, statistics = self._checkpoint
            try:
                self._normalized = VecNormalize.load(str(statistics), env)
                kind, device = learner.ALGORITHMS[settings.algorithm], learner.device_for(env)
                self.model = kind.load(model, self._normalized, device)
            except (AssertionError, ValueError) as error:
                raise UsageError(f"Cannot resume '{model}' on this scene: {error}") from None
        else:
            if settings.algorithm == "ppo" and learner.masks_appear(env):
                settings.algorithm = "maskable-ppo"
            self._normalized = learner.normalized(env, settings.algorithm)
            seed = settings.options.get("seed")
            self.model = learner.create(self._normalized, settings.algorithm, seed)
        Pipeline(self._normalized)  # what Unity cannot reproduce is refused now, not hours later
        table, _ = claim(self.folder.path / "progress.csv", lambda free: free.touch(exist_ok=False))
        self.model.set_logger(Logger(str(self.folder.path), [CSVOutputFormat(str(table))]))
        self._report_start()
        if not learner.uses_cnn(env) and any(
            len(s.shape) == 3 for s in env.behavior_spec.observation_specs
        ):
            logger.info("Images are flattened: the CNN needs them all as PNG, 36 x 36 or larger.")
        logger.info(
            f"Training {' and '.join(env.unity.behaviors)} with {type(self.model).__name__} "
            f"({type(self.model.policy).__name__}) on {env.num_envs} agents, in {self.folder.path}"
        )

    def _learn(self, target: int, seconds: float, progress: Progress) -> None:
        remaining = target - self.model.num_timesteps
        if remaining <= 0:
            raise UsageError(
                f"This run has done its {self.model.num_timesteps} steps. To go on, give a higher "
                "--steps, or --minutes."
            )
        if isinstance(self.model, DQN) and target == _ENDLESS:
            # SB3 lowers exploration over a share of all steps, which a timed run does not know.
            share = self.model.exploration_fraction * self._settings.steps / _ENDLESS
            self.model.exploration_schedule = LinearSchedule(
                1, self.model.exploration_final_eps, share
            )
        self.folder.write_settings(self._settings)
        callbacks: list[BaseCallback] = [sb3.GameStatsCallback()]
        self._self_play = sb3.SelfPlayCallback(self.folder.path / "snapshots")
        if self._settings.self_play:
            callbacks.append(self._self_play)
        watcher = _Watcher(self, self._settings, progress, target, seconds)
        try:
            self.model.learn(remaining, [*callbacks, watcher], reset_num_timesteps=False)
            self.model.logger.dump(self.model.num_timesteps)
        except BaseException:
            if self.model.num_timesteps:
                self.save()
                self.was_cut_short = True
                self.minutes_left = watcher.minutes_left() if target == _ENDLESS else None
            raise
        finally:
            watcher.flush()
        self.save()

    def _finish(self) -> Path | None:
        name, path = bare_name(self._env.unity.behavior), self.folder.path
        plots.plot(path / "learning_curve.png", self.folder.read_episodes(), name, "return", True)
        if self._settings.self_play:
            plots.plot(path / "elo.png", self._self_play.history, name, "Elo rating", False)
        try:
            return sb3.export_onnx(self.model, path / f"{safe_name(name)}.onnx")
        except ExportError as error:
            warn(f"The checkpoint is saved, but there is no model for Unity. {error}")
            return None

    def _evaluate(self) -> Scores:
        """Play without exploring, on the env of the training, so that the Editor can stay on."""
        env = self._normalized
        env.training = False
        keeper = ScoreKeeper(self._settings.eval_episodes)
        observations: Any = env.reset()
        infos = self._env.reset_infos
        dones = np.zeros(env.num_envs, bool)
        rewards = np.zeros(env.num_envs)
        for _ in range(_MOST_EVAL_STEPS):
            keeper.add(rewards, dones, np.array([info["active"] for info in infos]))
            if keeper.is_complete:
                return keeper.scores
            masked = self._settings.algorithm == "maskable-ppo"
            masks = {"action_masks": self._env.action_masks()} if masked else {}
            actions, _ = self.model.predict(observations, deterministic=True, **masks)
            observations, _, dones, infos = env.step(actions)
            rewards = env.get_original_reward()
        count = f"{len(keeper.scores.returns)} of {self._settings.eval_episodes}"
        warn(f"Only {count} episodes ended in {_MOST_EVAL_STEPS} steps of play.")
        return keeper.scores

    def _report_start(self) -> None:
        settings = self._settings
        versions = __version__, platform.python_version(), str(torch.__version__)
        counts = settings.instances, len(settings.options.get("parameters", ()))
        analytics.emit(
            analytics.TrainingEnvironmentStarted(*versions, self.model.device.type, *counts)
        )
        analytics.emit(
            analytics.TrainingBehaviorStarted(
                behavior_hash=analytics.hash_name(self._env.unity.behavior),
                trainer_type=settings.algorithm,
                reward_signals=analytics.RewardSignals.EXTRINSIC,
                features=analytics.TrainingFeatures.SELF_PLAY
                if settings.self_play
                else analytics.TrainingFeatures(0),
                visual_encoder="nature_cnn" if learner.uses_cnn(self._env) else "none",
                layers=learner.LAYERS,
                hidden_units=learner.HIDDEN_UNITS,
            )
        )

    def _write_record(self, record: analytics.Record) -> None:
        with (self.folder.path / "analytics.jsonl").open("a", encoding="utf-8") as file:
            print(record.to_json(), file=file)

    def _remove_if_unused(self) -> None:
        """Take back a folder that this run made, if it failed with nothing in it worth keeping."""
        logs = [log for log in self.folder.path.glob("logs/*") if log.stat().st_size]
        if not (self._checkpoint or logs or (self.folder.path / "checkpoints").exists()):
            shutil.rmtree(self.folder.path, ignore_errors=True)


class _Watcher(BaseCallback):
    """Reports progress, keeps the episode table and the checkpoints, and ends training in time."""

    def __init__(
        self,
        training: Training,
        settings: Settings,
        progress: Progress,
        target: int,
        seconds: float,
    ) -> None:
        super().__init__()
        self._training = training
        self._settings = settings
        self._progress = progress
        self._target = None if target == _ENDLESS else target
        self._stop_at = time.monotonic() + seconds
        self._next_checkpoint = training.model.num_timesteps + settings.checkpoint_every
        self._episodes: list[tuple[int, float, int]] = []
        self._next_flush = 0.0
        self._watches_masks = settings.algorithm in ("ppo", "dqn")

    def minutes_left(self) -> float:
        """Return what remains of the time allowed."""
        return max(0, self._stop_at - time.monotonic()) / 60

    def flush(self) -> None:
        """Write out the episodes so far, and show their mean."""
        with contextlib.suppress(PermissionError):  # locked by a spreadsheet: the rows can wait
            self._training.folder.add_episodes(self._episodes)
            self._episodes.clear()
        recent = [episode["r"] for episode in self._training.model.ep_info_buffer or ()][-24:]
        self._progress(
            self.num_timesteps, self._target, statistics.fmean(recent) if recent else None
        )

    def _on_step(self) -> bool:
        for row in np.flatnonzero(self.locals["dones"]):
            episode = self.locals["infos"][row]["episode"]
            self._episodes.append((self.num_timesteps, episode["r"], episode["l"]))
        if self.num_timesteps >= self._next_checkpoint:
            self._next_checkpoint += self._settings.checkpoint_every
            self._training.save()
        now = time.monotonic()
        if now > self._next_flush:
            self._next_flush = now + 0.25
            self.flush()
            self._look_for_masks()
        return now < self._stop_at

    def _look_for_masks(self) -> None:
        discrete = self.training_env.action_space.dtype != np.float32
        if (
            self._watches_masks
            and discrete
            and not np.all(self.training_env.env_method("action_masks"))
        ):
            self._watches_masks = False
            warn("The game masks actions, which this run ignores. Use --algorithm maskable-ppo.")
