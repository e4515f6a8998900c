"""From the replay buffers of formats 2 and 3 to the columns of an `Experience`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mla_gym.files.validation import DamagedFileError
from mla_gym.specs import ActionSpec
from mla_gym.steps import Array
from mla_gym.training.config.run_file import BehaviorRecord
from mla_gym.training.legacy.pickles import as_array, read_attributes
from mla_gym.training.legacy.run_files import is_of_format_1


def read_pickled_replay(file: Path, record: BehaviorRecord, strength: float) -> dict[str, Array]:
    """Return the used rows of format 2, oldest first, or raise `DamagedFileError`.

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


def with_present_names(columns: dict[str, Array], actions: ActionSpec) -> dict[str, Array]:
    """Rename the actions of format 3, which numbered the choices of all branches through."""
    if "picks" in columns:
        starts = np.array([branch.start for branch in actions.branch_slices], int)
        columns["continuous_actions"] = columns.pop("draws")
        columns["discrete_actions"] = (columns.pop("picks") - starts).clip(0)
    return columns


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
    spec = record.action_spec
    columns["continuous_actions"], columns["discrete_actions"] = _split(actions, spec)
    if is_of_format_1(record) and actions.dtype.kind != "i":
        columns["continuous_actions"] = actions
    return columns


def _split(actions: Array, spec: ActionSpec) -> tuple[Array, Array]:
    """Return continuous and discrete actions. DQN stored its choice, and SAC a value for each."""
    if actions.dtype.kind == "i":
        return np.zeros((len(actions), 0), np.float32), actions.astype(int)
    continuous, of_choices = np.hsplit(actions, [spec.continuous_size])
    discrete = np.zeros((len(actions), spec.discrete_size), int)
    for column, branch in enumerate(spec.branch_slices):
        discrete[:, column] = of_choices[:, branch].argmax(1)
    return continuous, discrete
