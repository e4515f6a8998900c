"""The record of the one behavior in a run folder of format 1, whose `run.json` has none."""

import json
from pathlib import Path

from mla_gym import analytics
from mla_gym.errors import UsageError
from mla_gym.protocol.trainer_codec import unity_package
from mla_gym.specs import bare_name
from mla_gym.training.checkpoints.run_file import BehaviorRecord
from mla_gym.training.checkpoints.run_folder import RunFolder


def recover_record(folder: RunFolder) -> None:
    """Add the record without the scene, from the folder's analytics."""
    settings = folder.run.settings
    try:
        lines = (folder.path / "analytics.jsonl").read_bytes().splitlines()
        events = list(map(json.loads, lines))
        trained = next(each["behavior_hash"] for each in events if "trainer_type" in each)
        connected = next(
            each
            for each in events
            if "package_version" in each and each["behavior_hash"] == trained
        )
        spec = BehaviorRecord(folder="", model="a.onnx", **connected).spec
    except (OSError, ValueError, KeyError, StopIteration):
        raise UsageError(
            f"'{folder.path}' has no record of its sensors. Resume it once, for a few steps."
        ) from None
    names = [file.stem for file in folder.path.glob("*.onnx")]
    names += [bare_name(settings.behavior or ""), Path(settings.scene or "model").stem]
    matching = [name for name in names if analytics.hash_name(name) == trained]
    record = folder.add_behavior(next(filter(None, matching + names)), spec, is_alone=True)
    record.package = unity_package(connected["package_version"])
