"""From the tensors of an earlier release, or of `mlagents-learn`, to those of today's networks."""

from collections.abc import Mapping

import numpy as np

from mla_gym.steps import Array
from mla_gym.training.legacy.off_policy import with_stacked_twins


def in_present_layout(state: Mapping[str, Array]) -> dict[str, Array]:
    """Return a learner's state with today's names and shapes. One that has them stays as it is."""
    converted = with_stacked_twins(state)
    for name, count in converted.items():
        if name.endswith(".normalizer.count"):  # which was one number for all values
            means = converted.get(name.removesuffix("count") + "running_mean", count)
            converted[name] = np.broadcast_to(count, means.shape).astype(np.int64)
    return converted
