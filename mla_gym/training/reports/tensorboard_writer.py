"""A behavior's events for TensorBoard."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from mla_gym.training.config.behavior import BehaviorSettings


class TensorBoardWriter:
    """Writes events as `mlagents-learn` does. It begins with the behavior's settings, as text.

    Args:
        folder: Where they go.
        settings: How the behavior learns.
        steps: Where the run goes on from. TensorBoard drops what was written after that.
    """

    def __init__(self, folder: Path, settings: BehaviorSettings, steps: int) -> None:
        resumes = any(folder.glob("events.out.*"))
        self._writer: Any = SummaryWriter(str(folder), purge_step=steps + 1 if resumes else None)
        text = json.dumps(settings.model_dump(mode="json"), indent=2, ensure_ascii=False)
        self._writer.add_text("Hyperparameters", textwrap.indent(text, "    "), steps)

    def write(
        self, scalars: Mapping[str, float], samples: Mapping[str, Sequence[float]], steps: int
    ) -> None:
        """Write a summary: scalars by their tags, and a histogram of each tag's samples."""
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, steps)
        for tag, values in samples.items():
            self._writer.add_histogram(f"{tag}_hist", np.clip(values, -1e19, 1e19), steps)
        self._writer.flush()

    def close(self) -> None:
        """Write out what is left."""
        self._writer.close()
