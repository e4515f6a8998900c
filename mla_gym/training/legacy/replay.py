"""From the pickled replay buffer of format 2 to the columns of an `Experience`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mla_gym.specs import ActionSpec
from mla_gym.steps import Array
from mla_gym.training.checkpoints.arrays import DamagedFileError
from mla_gym.training.checkpoints.run_file import BehaviorRecord
from mla_gym.training.legacy.pickles import as_array, read_attributes


def read_replay(file: Path, record: BehaviorRecord, strength: float) -> dict[str, Array]:
    """Return the used rows, oldest first, or raise `DamagedFileError`.

    Args:
        file: The pickle.
        record: The behavior.
        strength: That of the extrinsic reward, by which the stored rewards were multiplied.
    """
    try:
        ring = read_attributes(file)  # of which a run has none ahead of its first update
        return _columns_of(ring, record, strength) if ring else {}
    except Exception as error:  # what a damaged pickle raises has no bounds
        raise DamagedFileError.of(file, error) from None


def _columns_of(
    ring: Mapping[str, Any], record: BehaviorRecord, strength: float
) -> dict[str, Array]:
    rows = np.roll(np.arange(ring["rows_used"]), -ring["_next_row"])
    sensors, masks, memories, _ = ring["situations"].arguments
    pickled = {f"sensors.{place}": values for place, values in enumerate(sensors)}
    pickled |= {"masks": masks, "memories": memories}
    pickled |= {name: ring[name] for name in ("actions", "rewards", "steps_left")}
    pickled["bootstraps"] = ring["bootstrap"]
    columns = {name: as_array(values)[rows] for name, values in pickled.items()}
    columns["log_probs"] = np.zeros((len(rows), 0), np.float32)
    # Own and group reward each had a column. A credit after death is part of the group's.
    columns["rewards"] = columns["rewards"].sum(1) / np.float32(strength or 1)
    columns["terminated"] = (columns.pop("bootstraps")[:, 0] == 0) & (columns["steps_left"] > 0)
    columns["outlived"] = np.zeros(len(rows), bool)
    actions = columns.pop("actions")
    columns["draws"], columns["picks"] = _split(actions, record.action_spec, record.is_of_format_1)
    return columns


def _split(actions: Array, spec: ActionSpec, is_of_format_1: bool) -> tuple[Array, Array]:
    """Return draws and picks. DQN stored its choice, and SAC a score for each after its draws."""
    if actions.dtype.kind == "i":
        return np.zeros((len(actions), 0), np.float32), actions.astype(int)
    scores = actions[:, spec.continuous_size :]
    picks = np.zeros((len(actions), spec.discrete_size), int)
    for column, branch in enumerate(spec.branch_slices):
        picks[:, column] = branch.start + scores[:, branch].argmax(1)
    return actions if is_of_format_1 else actions[:, : spec.continuous_size], picks
