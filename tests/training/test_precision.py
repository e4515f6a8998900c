"""Which layers multiply in bfloat16, and what that leaves unchanged."""

import games
import pytest
import torch
from games import quick
from learning import learner_of

from mla_gym import training
from mla_gym.training import hardware
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.onnx_models import for_unity


def learner_with(precision):
    return learner_of(
        precision=precision,
        network_settings={"hidden_units": 256, "num_layers": 2},
        reward_signals={"extrinsic": {}, "rnd": {"network_settings": {"hidden_units": 256}}},
    )


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("float32", []), ("bfloat16", ["actor.encoder.body.2", "critic.encoder.body.2"])],
)
def test_only_the_inner_layers_of_the_actor_and_the_critic_round(precision, expected):
    modules = learner_with(precision).networks.named_modules()
    assert [name for name, layer in modules if getattr(layer, "uses_bfloat16", False)] == expected


@pytest.mark.parametrize(
    ("has_instructions", "width", "batch_size", "expected"),
    [
        (True, 256, 128, "bfloat16"),
        (False, 256, 128, "float32"),
        (True, 128, 128, "float32"),
        (True, 256, 64, "float32"),
    ],
)
def test_bfloat16_is_chosen_only_where_it_pays(
    monkeypatch, state_at_start, has_instructions, width, batch_size, expected
):
    monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: has_instructions)
    config = quick(hyperparameters={"batch_size": batch_size}, network={"hidden_units": width})
    state = state_at_start(games.Aim, config, device="cpu")
    assert state.learners["Aim"].settings.precision == expected


def test_the_choice_is_stored_and_only_the_user_changes_it(monkeypatch):
    def precision_after(steps, has_instructions, **overrides):
        monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: has_instructions)
        overrides["network_settings.hidden_units"] = 256
        options = {"out": "run", "if_taken": "continue", "eval_episodes": 0, "device": "cpu"}
        training.train(games.Aim, steps=steps, overrides=overrides, **options)
        return training.summarize_run("run").behaviors["Aim"].settings["precision"]

    assert precision_after(16, has_instructions=True) == "bfloat16"
    assert precision_after(32, has_instructions=False) == "bfloat16"
    assert precision_after(48, has_instructions=True, precision="float32") == "float32"


def test_outputs_and_gradients_stay_within_a_hundredth():
    torch.manual_seed(0)
    actors = [learner_with(precision).actor for precision in ("float32", "bfloat16")]
    inputs = Inputs([torch.randn(128, *each.shape) for each in actors[0].model_spec.sensors])
    results = []
    for actor in actors:
        head = actor(inputs).head
        (gradient,) = torch.autograd.grad(head.square().sum(), actor.encoder.body[0].weight)
        results.append((head, gradient))
    for exact, rounded in zip(*results, strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() < exact.norm() / 100


def test_the_model_for_unity_does_not_round():
    exact, rounding = (
        for_unity(learner_with(name).actor, "4.0.0") for name in ("float32", "bfloat16")
    )
    assert rounding.graph == exact.graph
