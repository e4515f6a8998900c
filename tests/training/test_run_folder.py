"""Where a run folder puts each behavior's files."""

import pytest

from mla_gym import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.checkpoints.run_folder import RunFolder
from mla_gym.training.config.run_settings import RunSettings

SPEC = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(1))


@pytest.mark.parametrize(
    ("behaviors", "stems"),
    [
        (["My Behavior", "Bär (v1.2)", "球+[1]"], ["My Behavior", "Bär (v1.2)", "球+[1]"]),
        (["a/b", "a:b", "..", "why?", ""], ["a_b", "a_b_", "._", "why_", "_"]),
        (["CON", "nul.x", "console"], ["CON_", "nul_.x", "console"]),
        (["Ball", "ball", "é", "e\u0301"], ["Ball", "ball_", "é", "e\u0301_"]),
        (["球" * 300], ["球" * 66]),
    ],
    ids=range(5),
)
def test_a_model_has_its_behaviors_name_but_for_what_a_file_system_refuses(
    tmp_path, behaviors, stems
):
    folder = RunFolder.create(tmp_path / "run", RunSettings())
    records = [folder.add_behavior(name, SPEC, is_alone=False) for name in behaviors]
    assert [record.model for record in records] == [f"{stem}.onnx" for stem in stems]
    assert [record.folder for record in records] == [f"behaviors/{stem}" for stem in stems]
