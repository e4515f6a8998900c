"""Self-play: the other teams are played by earlier snapshots of the learner."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mla_gym.errors import UsageError
from mla_gym.evaluation.games import Ending, Games
from mla_gym.export.model import build_model
from mla_gym.files.paths import user_path
from mla_gym.options import check_count
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.policies.snapshots import SnapshotPool
from mla_gym.sb3.actor import PolicyActor
from mla_gym.sb3.pipeline import Pipeline
from mla_gym.sb3.vec_env import UnityVecEnv
from mla_gym.specs import bare_name
from mla_gym.steps import Array


class SelfPlayCallback(BaseCallback):
    """Plays the learner against a pool of its own ONNX snapshots, and logs `self_play/elo`.

    Make the env for one team, as with `behavior="Arena?team=0"`; the other teams of that behavior
    get the snapshots. As in ML-Agents, the sign of the last reward, own plus group, tells a win
    from a loss. A group plays one game, which ends with its last agent. A game whose time runs out
    is not rated.

    Args:
        folder: Where snapshots and ratings go. A folder that has some is continued.
        snapshot_every: Steps between snapshots.
        swap_every: Steps between changes of opponent.
        pool_size: How many of the latest snapshots can be drawn.
        latest_share: How often the opponent is no snapshot, but the learner as it is at the swap.

    Attributes:
        history: (steps, rating) at each swap.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        snapshot_every: int = 20_000,
        swap_every: int = 10_000,
        pool_size: int = 10,
        latest_share: float = 0.5,
    ) -> None:
        super().__init__()
        check_count("snapshot_every", snapshot_every)
        check_count("swap_every", swap_every)
        check_count("pool_size", pool_size)
        self._pool = SnapshotPool(user_path(folder))
        self._pool_size = pool_size
        self._latest_share = latest_share
        self._snapshot_every = snapshot_every
        self._swap_every = swap_every
        self.history = self._pool.ratings.history

    @property
    def elo(self) -> float:
        """The learner's rating, which starts at 1200."""
        return self._pool.ratings.elo

    @elo.setter
    def elo(self, rating: float) -> None:
        self._pool.ratings.elo = rating

    def _on_training_start(self) -> None:
        env = self.training_env.unwrapped
        if not isinstance(env, UnityVecEnv):
            raise UsageError("Self-play needs an env from mla_gym.sb3.make_vec_env.")
        self._unity, self._policies = env.unity, env.unity.policies
        name = bare_name(env.unity.behavior)
        teams = [team for team in env.unity.behavior_specs if bare_name(team) == name]
        self._rivals = [team for team in teams if team not in env.unity.behaviors]
        if not self._rivals:
            raise UsageError(
                f"Self-play needs a team of {name!r} that the env does not show, and it shows "
                f"{teams}. Give the teams one behavior name and different Team Ids in Unity, and "
                f"pass behavior={teams[0]!r}."
            )
        self._games = Games()
        self._instance_ids = env.unity.instance_ids
        self._rng = np.random.default_rng(self.model.seed)
        self._snapshot()
        self._swap()

    def _on_step(self) -> bool:
        self._rate_games(self.locals["infos"], self.locals["dones"])
        if self.num_timesteps >= self._next_snapshot:
            self._snapshot()
        if self.num_timesteps >= self._next_swap:
            self._swap()
        self.logger.record("self_play/elo", self.elo)
        return True

    def _on_training_end(self) -> None:
        self._save_ratings()

    def _rate_games(self, infos: Sequence[Mapping[str, Any]], dones: Array) -> None:
        endings = [
            Ending(row, info["own_reward"] + info["group_reward"], info["TimeLimit.truncated"])
            for row, info in enumerate(infos)
            if dones[row]
        ]
        for score in self._games.end(endings).values():
            if score is not None:
                self._pool.rate(score, self._pool, self._opponent)
        for row, info in enumerate(infos):
            if info["active"]:
                self._games.join(row, self._instance_ids[row], info["group_id"])

    def _snapshot(self) -> None:
        self._pool.add(self._export(), self.num_timesteps)
        self._next_snapshot = self.num_timesteps + self._snapshot_every

    def _swap(self) -> None:
        self._opponent = self._pool.draw(self._rng, self._pool_size, self._latest_share)
        seed = int(self._rng.integers(2**31))
        if self._opponent:
            policy = OnnxPolicy(self._pool.folder / self._opponent, seed=seed)
        else:
            with tempfile.TemporaryDirectory() as folder:
                latest = Path(folder, "latest.onnx")
                latest.write_bytes(self._export())
                policy = OnnxPolicy(latest, seed=seed)
        self._unity.set_policies(self._policies | dict.fromkeys(self._rivals, policy))
        self._next_swap = self.num_timesteps + self._swap_every
        self._save_ratings()

    def _export(self) -> bytes:
        pipeline = Pipeline(self.training_env)
        actor = PolicyActor(self.model.policy, pipeline, stochastic=True)
        model: bytes = build_model(actor, pipeline.package, stochastic=True).SerializeToString()
        return model

    def _save_ratings(self) -> None:
        self._pool.note(self.num_timesteps)
        self._pool.save()
