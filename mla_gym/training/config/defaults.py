"""The settings of a run without a trainer file, which learn a small game in a minute or two."""

from typing import Any

SELF_PLAY = {"save_steps": 5000, "team_change": 10_000}
"""What the flag `--self-play` asks for, unless a trainer file says more."""

_CLONING = {"strength": 2, "steps": 50_000}
_ON_POLICY_CLONING = {"batch_size": 64, "num_epoch": 10, "samples_per_update": 2048}
_COMMON = {
    "max_steps": 100_000,
    "summary_freq": 5000,
    "checkpoint_interval": 50_000,
    "keep_checkpoints": -1,
    "network_settings": {"normalize": True},
}
_ON_POLICY = {
    "batch_size": 256,
    "buffer_size": 2048,
    "num_epoch": 10,
    "learning_rate": 5e-4,
    "learning_rate_schedule": "constant",
}
# A CNN costs more for each pass, and has more to learn from each step.
_ON_POLICY_WITH_IMAGES = {
    "batch_size": 256,
    "buffer_size": 1024,
    "num_epoch": 4,
    "learning_rate": 2e-3,
    "lambd": 0.6,
    "beta": 0.02,
}
_OFF_POLICY = {
    "batch_size": 256,
    "buffer_size": 200_000,
    "learning_rate": 1e-3,
    "buffer_init_steps": 1000,
    "steps_per_update": 8,
}


def without_a_file(algorithm: str | None, has_images: bool) -> dict[str, Any]:
    """Return a behavior's section, as a trainer file would have it."""
    if algorithm in ("sac", "dqn"):
        return _COMMON | {"hyperparameters": _OFF_POLICY}
    return _COMMON | {"hyperparameters": _ON_POLICY_WITH_IMAGES if has_images else _ON_POLICY}


def cloning(algorithm: str | None) -> dict[str, Any]:
    """Return what the flag `--demo` asks for. SAC clones after every gradient step."""
    return _CLONING | ({"num_epoch": 1} if algorithm == "sac" else _ON_POLICY_CLONING)
