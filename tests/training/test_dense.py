"""Which layers multiply in bfloat16, and what that leaves unchanged."""

import pytest
import torch
from learning import learner_of

from mla_gym.training.models import layers
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.onnx_models import for_unity


@pytest.fixture
def learner_with(monkeypatch):
    """Makes learners as if the CPU had, or lacked, instructions for bfloat16."""

    def make(has_instructions=True, width=256, batch_size=128):
        monkeypatch.setattr(layers, "_cpu_multiplies_bfloat16", lambda: has_instructions)
        return learner_of(
            hyperparameters={"batch_size": batch_size},
            network_settings={"hidden_units": width, "num_layers": 2},
            reward_signals={"extrinsic": {}, "rnd": {"network_settings": {"hidden_units": 256}}},
        )

    return make


def rounding_layers(learner):
    modules = learner.networks.named_modules()
    return [name for name, layer in modules if getattr(layer, "uses_bfloat16", False)]


def test_only_the_inner_layers_of_the_actor_and_the_critic_round(learner_with):
    assert rounding_layers(learner_with()) == ["actor.encoder.body.2", "critic.encoder.body.2"]


@pytest.mark.parametrize("case", [{"has_instructions": False}, {"width": 128}, {"batch_size": 64}])
def test_nothing_rounds_where_that_would_not_pay(learner_with, case):
    assert rounding_layers(learner_with(**case)) == []


def test_outputs_and_gradients_stay_within_a_hundredth(learner_with):
    torch.manual_seed(0)
    actors = [learner_with(has_instructions).actor for has_instructions in (False, True)]
    inputs = Inputs([torch.randn(128, *each.shape) for each in actors[0].model_spec.sensors])
    results = []
    for actor in actors:
        head = actor(inputs).head
        (gradient,) = torch.autograd.grad(head.square().sum(), actor.encoder.body[0].weight)
        results.append((head, gradient))
    for exact, rounded in zip(*results, strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() < exact.norm() / 100


def test_the_model_for_unity_does_not_round(learner_with):
    exact, rounding = (for_unity(learner_with(each).actor, "4.0.0") for each in (False, True))
    assert rounding.graph == exact.graph
