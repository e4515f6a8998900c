"""From a `.zip` of Stable-Baselines3, with its `VecNormalize`, to a learner's state."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mla_gym.files.validation import DamagedFileError
from mla_gym.steps import Array
from mla_gym.training.config.run_file import BehaviorRecord
from mla_gym.training.legacy.pickles import as_array, read_attributes
from mla_gym.training.legacy.run_files import is_of_format_1

if TYPE_CHECKING:
    import torch

_MATCH3_STRIDE = 3

# From SB3's names of tensors to ours. Each rule is applied in turn.
_RENAMINGS = [
    # PPO
    (r"^log_std", "actor.log_std"),
    (r"^(pi_)?features_extractor\.", "actor.encoder."),
    (r"^vf_features_extractor\.", "critic.encoder."),
    (r"^mlp_extractor\.policy_net\.", "actor.hidden."),
    (r"^mlp_extractor\.value_net\.", "critic.hidden."),
    (r"^action_net\.", "actor.head."),
    (r"^value_net\.", "critic.heads.extrinsic."),
    (r"^group_net\.", "critic.group."),
    # SAC and DQN
    (r"^(critic|q_net)_target\.", "target."),
    (r"^q_net\.", "actor."),
    (r"^(\w+)\.features_extractor\.", r"\1.encoder."),
    (r"^actor\.latent_pi\.", "actor.hidden."),
    (r"^actor\.mu\.", "actor.head."),
    (r"^(\w+)\.qf(\d)\.", r"\1.twins.\2."),
]
_OF_FORMAT_1 = [
    (r"^(\w+)\.q_net\.4\.", r"\1.head."),
    (r"^(\w+)\.q_net\.", r"\1.hidden."),
    (r"^(\w+\.encoder\.)(?=cnn\.|linear\.)", r"\1cnns.0."),
    (r"(\.cnns\.\d+)\.cnn\.", r"\1."),
    (r"(\.cnns\.\d+)\.linear\.0\.", r"\1.7."),
]
_OF_FORMAT_2 = [(r"^(\w+)\.q_net\.0\.", r"\1.head.")]
_IN_A_TWIN = re.compile(r"\.twins\.\d\.(\d+)")
_IN_A_DICT = re.compile(r"(?<=\.encoder\.)extractors\.([^.]+)")

# The file of each optimizer, and how our names of its parameters begin.
_OPTIMIZERS = {
    "policy.optimizer": ("actor.", "critic."),
    "actor.optimizer": ("actor.",),
    "critic.optimizer": ("critic.",),
    "ent_coef_optimizer": ("entropy.",),
}


def read_zipped_state(
    archive: Path, statistics: Path | None, record: BehaviorRecord
) -> dict[str, Array]:
    """Return the state in a checkpoint, or raise `DamagedFileError`.

    Args:
        archive: Its `.zip`.
        statistics: Its `.vecnormalize.pkl`. None reads only the networks and their optimizers.
        record: The behavior.
    """
    try:
        saved = _read_archive(archive)
        tensors = _renamed(saved["policy"], record)
        if "ent_coef_optimizer" in saved:
            tensors["entropy.log_coefficient"] = saved["pytorch_variables"]["log_ent_coef"]
        state = _resized(tensors | _moments(saved, tensors), record)
    except Exception as error:  # what a damaged zip or pickle raises has no bounds
        raise DamagedFileError.of(archive, error) from None
    if statistics:
        try:
            state |= _statistics(read_attributes(statistics), record, state)
        except Exception as error:
            raise DamagedFileError.of(statistics, error) from None
    return state | {"match3_stride": np.array(_MATCH3_STRIDE)}


def _read_archive(archive: Path) -> dict[str, Any]:
    """Return torch's files in a zip. `weights_only` builds nothing but tensors and containers."""
    import torch  # only now, since a run launches its game first

    with zipfile.ZipFile(archive) as files:
        return {
            name.removesuffix(".pth"): torch.load(
                io.BytesIO(files.read(name)), map_location="cpu", weights_only=True
            )
            for name in files.namelist()
            if name.endswith(".pth")
        }


def _renamed(
    tensors: Mapping[str, torch.Tensor], record: BehaviorRecord
) -> dict[str, torch.Tensor]:
    images: dict[str, int] = {}  # format 1 named a CNN by its sensor's key, and we number them

    def numbered(found: re.Match[str]) -> str:
        return f"cnns.{images.setdefault(found[1], len(images))}"

    renamed = {}
    for name, values in tensors.items():
        for pattern, replacement in _RENAMINGS:
            name = re.sub(pattern, replacement, name)
        name = _IN_A_DICT.sub(numbered, name)
        for pattern, replacement in _OF_FORMAT_1 if is_of_format_1(record) else _OF_FORMAT_2:
            name = re.sub(pattern, replacement, name)
        renamed[name] = values
    return _with_heads(renamed)


def _with_heads(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Name the last layer of each of SAC's twins as the head of the game's reward."""
    layers = [int(found[1]) for name in tensors if (found := _IN_A_TWIN.search(name))]
    last = rf"(?<=\.twins\.\d\.){max(layers, default=0)}\b"
    return {re.sub(last, "heads.extrinsic", name): values for name, values in tensors.items()}


def _moments(saved: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """Name the optimizers' moments. torch numbers the parameters in order, a shared one once."""
    moments: dict[str, torch.Tensor] = {}
    for file in saved.keys() & _OPTIMIZERS.keys():
        first_names: dict[int, str] = {}
        for name, values in tensors.items():
            if name.startswith(_OPTIMIZERS[file]) and ".normalizer." not in name:
                first_names.setdefault(values.data_ptr(), name)
        names = list(first_names.values())
        for number, own in saved[file]["state"].items():
            moments |= {f"optimizer.{names[number]}.{key}": values for key, values in own.items()}
    return moments


def _resized(tensors: Mapping[str, torch.Tensor], record: BehaviorRecord) -> dict[str, Array]:
    """Drop format 2's deviations for discrete choices, and add its group's value to the own."""
    arrays = {}
    size = record.action_spec.continuous_size
    for name, tensor in tensors.items():
        values = tensor.numpy(force=True)
        if "actor.log_std" in name and not is_of_format_1(record):
            if not size:
                continue
            values = values[:size] if values.ndim else values
        elif "critic.heads" in name and values.ndim:
            values = values.sum(0, keepdims=True)
        arrays[name] = values
    return arrays


def _statistics(
    normalization: Mapping[str, Any], record: BehaviorRecord, state: Mapping[str, Array]
) -> dict[str, Array]:
    """Return the statistics of the returns, and for format 1 those of the observations."""
    returns = normalization["ret_rms"].state
    names = ("mean", "var", "count")
    arrays = {f"returns.extrinsic.{name}": as_array(returns[name]) for name in names}
    if not is_of_format_1(record):
        return arrays
    found = normalization["obs_rms"] if normalization["norm_obs"] else {}
    parts = (
        [statistics.state for statistics in found.values()]
        if isinstance(found, dict)
        else [found.state]
    )
    mean, variance = (
        np.concatenate([[], *(as_array(part[name]).ravel() for part in parts)])
        for name in ("mean", "var")
    )
    coarse = mean.astype(np.float32)
    spread = np.sqrt(variance + normalization["epsilon"])
    for network in {name.partition(".")[0] for name in state} & {"actor", "critic", "target"}:
        arrays[f"{network}.encoder.mean"] = coarse
        arrays[f"{network}.encoder.mean_remainder"] = mean - coarse
        arrays[f"{network}.encoder.spread"] = spread
    return arrays
