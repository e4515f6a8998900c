"""Distributions of returns, and what SAC's critic makes of discrete choices."""

import itertools

import numpy as np
import pytest
import torch
from learning import learner_of

from mla_gym import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.models.distributions import SoftActions, SquashedDistribution, one_hot
from mla_gym.training.models.values import CategoricalValues, ChoiceValues


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_bootstrap_splits_each_atom_between_its_neighbours():
    coding = CategoricalValues()
    coding.widen(8)
    probs = torch.rand(6, 1, 51).softmax(2)
    rewards = torch.tensor([0, 0.3, -0.77, 2, 99, -99])[:, None]
    discounts = torch.tensor([1, 0.9, 0.5, 0, 0.9, 0.9])[:, None]
    moved = (rewards / 2 + discounts * coding.atoms).clamp(-5, 5)  # (batch, atoms)
    shares = (1 - (moved[..., None] - coding.atoms).abs() / 0.2).clamp(min=0)
    torch.testing.assert_close(coding.bootstrap(rewards, discounts, probs), probs @ shares)


def test_the_atoms_only_ever_widen_and_leave_room_past_the_peak():
    coding = CategoricalValues()
    assert coding.unit == 1
    for peak in (0.02, 0.01):
        coding.widen(peak)
    assert (coding.atoms[-1] * coding.unit).item() == pytest.approx(0.025)


@pytest.mark.parametrize("is_categorical", [True, False])
def test_dqn_acts_on_the_values_that_it_learns(is_categorical):
    head = ChoiceValues(4, 3, is_categorical)
    hidden = torch.randn(5, 4)
    learned = head.coding.mean(head.coding.estimates(head.outputs(hidden)))
    torch.testing.assert_close(head(hidden), learned)


@pytest.mark.parametrize("branches", [(4,), (2, 3), (2, 2, 3)], ids=str)
def test_the_expectation_over_choices_and_its_gradient_are_unbiased(branches):
    actions = ActionSpec(0, branches)
    spec = BehaviorSpec([ObservationSpec.vector(1)], actions)
    critic = learner_of(spec, trainer_type="sac").critic
    terms = 2 * torch.randn(1, 1, 1, 1 + actions.mask_size, 51)
    logits = torch.randn(1, actions.mask_size, requires_grad=True)
    probs = torch.cat([logits[:, branch].softmax(1) for branch in actions.branch_slices], 1)
    exact = found = 0
    for choices in itertools.product(*map(range, branches)):
        discrete = torch.tensor([choices])
        sampled = one_hot(actions, discrete)
        chance = probs[sampled.bool()].prod()
        exact += chance * critic.outputs_of(terms, discrete).softmax(3)
        found += chance.detach() * critic.expectation(
            terms, SoftActions(None, probs, sampled, None)
        )
    torch.testing.assert_close(found, exact)
    gradients = [
        torch.autograd.grad(critic.coding.mean(estimates).sum(), logits, retain_graph=True)
        for estimates in (found, exact)
    ]
    torch.testing.assert_close(*gradients)


def test_branches_are_sampled_by_their_probabilities_and_never_against_a_mask():
    head = torch.tensor([0.0, 1, 0, 2, 9]).expand(20_000, -1)
    masks = torch.tensor([True, True, True, True, False]).expand(20_000, -1)
    distribution = SquashedDistribution(ActionSpec(0, (2, 3)), head, None, masks)
    actions = distribution.soft_actions(torch.randn(20_000, 5))
    np.testing.assert_allclose(actions.sampled.mean(0), actions.probs[0], atol=0.01)
    assert not actions.sampled[:, 4].any()
