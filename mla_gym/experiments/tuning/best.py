"""What a study leaves of its winner: a trainer file and a run. Neither overwrites a user's work."""

import io
import logging
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from mla_gym.files.writing import name_aside, set_aside, store
from mla_gym.training.checkpoints.run_folder import read_run
from mla_gym.training.config.run_file import BehaviorRecord

logger = logging.getLogger(__name__)


def write_trainer_file(run: Path, file: Path) -> None:
    """Write a run's trainer file, with each behavior's settings as the run had them."""
    stored = read_run(run)
    settings = stored.settings
    content = {
        key: value for key, value in (settings.config or {}).items() if key != "default_settings"
    }
    content["behaviors"] = {name: _section_of(record) for name, record in stored.behaviors.items()}
    content["env_settings"] = content.get("env_settings", {}) | {"env_path": settings.scene}
    text = io.BytesIO()
    YAML(pure=True).dump(content, text)
    if file.exists() and file.read_bytes() != text.getvalue():
        set_aside(file)
    store(file, text.getvalue())


def copy_run(run: Path, copy: Path) -> None:
    """Copy a run folder. An earlier copy that differs, as after a resumption, is moved aside."""
    if copy.exists():
        if _contents(copy) == _contents(run):
            return
        aside = copy.rename(name_aside(copy))
        logger.info("The earlier best run is now in %s", aside)
    unfinished = copy.with_name(f".{copy.name}.part")
    shutil.rmtree(unfinished, ignore_errors=True)  # which a kill may have left
    shutil.copytree(run, unfinished).rename(copy)


def _section_of(record: BehaviorRecord) -> dict[str, Any]:
    """Return the settings in which a behavior differs from a trainer file's defaults."""
    settings = record.settings
    # mlagents-learn needs `trainer_type`. It does not know these two, so they stay out if they can.
    unstated = {"policy_lag", "precision"} - record.stated.keys()
    unusual = settings.model_dump(mode="json", exclude_defaults=True, exclude=unstated)
    return {"trainer_type": settings.trainer_type} | unusual


def _contents(run: Path) -> list[bytes]:
    return [file.read_bytes() for file in sorted([*run.glob("*.json"), *run.glob("*.onnx")])]
