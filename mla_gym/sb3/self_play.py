"""Self-play: the other teams are played by earlier snapshots of the learner."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from mla_gym.errors import UsageError
from mla_gym.export.model import build_model
from mla_gym.files import claim, replacing, user_path
from mla_gym.options import check_count
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.sb3.actor import PolicyActor
from mla_gym.sb3.pipeline import Pipeline
from mla_gym.sb3.vec_env import UnityVecEnv
from mla_gym.specs import bare_name

FORMAT = 1
_FIRST_RATING, _STEP_SIZE = 1200.0, 4.0


class SelfPlayCallback(BaseCallback):
    """Plays the learner against a pool of its own ONNX snapshots, and logs `self_play/elo`.

    Make the env for one team, as with `behavior="Arena?team=0"`; the other teams of that behavior
    get the snapshots. As in ML-Agents, the sign of an episode's last reward tells a win from a
    loss. For an agent in a group the group's reward counts, and an agent that drops out without
    one has not finished a game.

    Args:
        folder: Where snapshots and ratings go. A folder that has some is continued.
        snapshot_every: Steps between snapshots.
        swap_every: Steps between changes of opponent.
        pool_size: How many of the latest snapshots can be drawn.
        latest_share: How often the very latest is.

    Attributes:
        elo: The learner's rating, which starts at 1200.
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
        self._folder, self._pool_size, self._latest_share = (
            user_path(folder),
            pool_size,
            latest_share,
        )
        self._snapshot_every, self._swap_every = snapshot_every, swap_every
        self._record = self._folder / "ratings.json"
        state = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        self.elo: float = state.get("elo", _FIRST_RATING)
        self.history: list[tuple[int, float]] = [(s, r) for s, r in state.get("history", [])]
        self._ratings: dict[str, float] = state.get("snapshots", {})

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
        self._rng = np.random.default_rng(self.model.seed)
        self._snapshot()
        self._swap()
        self._fair[:] = True

    def _on_step(self) -> bool:
        for row in np.flatnonzero(self.locals["dones"]):
            score = _score(self.locals["infos"][row])
            if score is not None and self._fair[row]:
                expected = 1 / (1 + 10 ** ((self._ratings[self._opponent] - self.elo) / 400))
                self.elo += _STEP_SIZE * (score - expected)
                self._ratings[self._opponent] -= _STEP_SIZE * (score - expected)
            self._fair[row] = True
        if self.num_timesteps >= self._next_snapshot:
            self._snapshot()
        if self.num_timesteps >= self._next_swap:
            self._swap()
        self.logger.record("self_play/elo", self.elo)
        return True

    def _on_training_end(self) -> None:
        self._save()

    def _snapshot(self) -> None:
        pipeline = Pipeline(self.training_env)
        actor = PolicyActor(self.model.policy, pipeline, stochastic=True)
        data = build_model(actor, pipeline.package, stochastic=True).SerializeToString()
        wanted = self._folder / f"{self.num_timesteps}.onnx"
        path, _ = claim(wanted, lambda free: Path.touch(free, exist_ok=False))
        path.write_bytes(data)
        self._ratings[path.name] = self.elo
        self._next_snapshot = self.num_timesteps + self._snapshot_every

    def _swap(self) -> None:
        pool = list(self._ratings)[-self._pool_size :]
        latest = self._rng.random() < self._latest_share
        self._opponent = pool[-1 if latest else self._rng.integers(len(pool))]
        policy = OnnxPolicy(self._folder / self._opponent, seed=int(self._rng.integers(2**31)))
        self._unity.set_policies(self._policies | dict.fromkeys(self._rivals, policy))
        self._fair = np.zeros(self._unity.num_envs, bool)  # games under way have two opponents
        self._next_swap = self.num_timesteps + self._swap_every
        self._save()

    def _save(self) -> None:
        self.history.append((self.num_timesteps, self.elo))
        state = {"elo": self.elo, "history": self.history, "snapshots": self._ratings}
        with replacing(self._record) as temporary:
            temporary.write_text(json.dumps({"format": FORMAT, **state}), "utf-8")


def _score(info: dict[str, Any]) -> float | None:
    """Return 1 for a win, 0 for a loss, 0.5 for a draw, or None if no game was decided."""
    reward = info["group_reward"] if info["group_id"] else info["own_reward"]
    if info["group_id"] and not reward and not info["TimeLimit.truncated"]:
        return None
    return float(np.sign(reward) + 1) / 2
