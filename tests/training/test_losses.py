"""One update of PPO against Stable-Baselines3's, from the same weights on one batch."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from learning import feed, learner_of, trajectory

from mla_gym import ActionSpec, BehaviorSpec, ObservationSpec, spaces
from mla_gym.training.algorithms import ppo
from mla_gym.training.data.experience import Batch
from mla_gym.training.models.inputs import Inputs

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common.logger import Logger  # noqa: E402

RATE = 0.01
NETWORK = {"hidden_units": 8}
POLICY = {"net_arch": [8, 8], "activation_fn": torch.nn.SiLU, "optimizer_kwargs": {"eps": 1e-5}}


def spec_with(actions):
    return BehaviorSpec([ObservationSpec.vector(3)], actions)


def reference(algorithm, spec, **settings):
    env = gym.Env()
    env.observation_space = spaces.observation_space(spec)
    env.action_space = spaces.action_space(spec.action_spec)
    model = algorithm("MlpPolicy", env, RATE, policy_kwargs=dict(POLICY), device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return model


def parameters(*modules):
    return [each for module in modules for each in module.parameters()]


class Twins:
    """Our tensors and SB3's, pair by pair. SB3's get our values."""

    def __init__(self, ours, theirs):
        self.pairs = list(zip(ours, theirs, strict=True))
        self.before = [each.detach().clone() for each in ours]
        with torch.no_grad():
            for our, their in self.pairs:
                their.copy_(our)

    def assert_changed_alike(self):
        for (our, their), before in zip(self.pairs, self.before, strict=True):
            assert (their - before).abs().max() > 1e-4
            torch.testing.assert_close(our, their, atol=2e-5, rtol=0)


@pytest.mark.parametrize("actions", [ActionSpec(1), ActionSpec(0, (3,))], ids=str)
def test_ppo(actions, monkeypatch):
    """With more actions than one, SB3 has one ratio for all, and we have one for each.

    Nor does it move its values to their right level.
    """
    spec = spec_with(actions)
    given = {"batch_size": 16, "buffer_size": 16, "learning_rate": RATE, "beta": 0.1, "lambd": 0.9}
    learner = learner_of(spec, hyperparameters=given, network_settings=NETWORK)
    model = reference(
        sb3.PPO, spec, n_steps=16, batch_size=16, n_epochs=3, gae_lambda=0.9, ent_coef=0.1
    )
    actor, critic, policy = learner.actor, learner.critic, model.policy
    torch.nn.init.constant_(critic.heads["extrinsic"].weight, 0.1)
    # With statistics of its own, the critic's head is not taken to be in the game's units.
    learner.load_networks(learner.state() | {"returns.extrinsic.count": np.ones(())})
    ours = parameters(actor, critic)
    extractor = policy.mlp_extractor
    theirs = [policy.log_std] if actions.continuous_size else []
    theirs += parameters(
        extractor.policy_net, policy.action_net, extractor.value_net, policy.value_net
    )
    twins = Twins(ours, theirs)

    torch.manual_seed(0)
    seen = torch.randn(17, 3)
    with torch.no_grad():
        chosen, values, log_probs = policy(seen)
    log_probs += 0.3 * torch.randn(17)  # so that some ratios are clipped
    rewards = 5 * torch.randn(16).numpy()

    def part(start, stop, **fields):
        kind = "continuous" if actions.continuous_size else "discrete"
        own = {kind: chosen.reshape(-1, 1), "log_probs": log_probs[:, None]}
        own = {name: values[start:stop].numpy() for name, values in own.items()}
        return trajectory(
            seen[start : stop + 1].numpy(), rewards[start:stop], spec, **own, **fields
        )

    monkeypatch.setattr(ppo, "value_offsets", lambda *_: np.zeros(1, np.float32))
    feed(learner, [part(0, 6, terminated=True), part(6, 16)])
    scale = np.sqrt(learner.state()["returns.extrinsic.var"])
    assert scale > 3
    for step in range(16):
        facts = seen[step].numpy(), chosen[step].numpy(), rewards[step] / scale, step == 6
        model.rollout_buffer.add(*facts, values[step], log_probs[step])
    model.rollout_buffer.compute_returns_and_advantage(values[16], np.array([False]))
    model.train()
    twins.assert_changed_alike()


def test_ppo_clips_the_ratio_of_each_action_apart():
    learner = learner_of(spec_with(ActionSpec(1, (2,))), hyperparameters={"beta": 0})
    batch = Batch(None, Inputs([torch.zeros(1, 3)]), torch.zeros(1, 1), torch.zeros(1, 1).long())
    now = learner.actor.distribution(batch.inputs).log_probs(*batch[2:])
    before = now - torch.tensor([1.5, 1.1]).log()
    targets = ppo.Targets(before, torch.ones(1, 2), torch.ones(1), torch.zeros(1, 1))
    assert learner.loss(batch, targets).item() == pytest.approx(-(1.2 + 1.1) / 2)
    weighted = targets._replace(importance=torch.tensor([[2, 0.5]]))
    assert learner.loss(batch, weighted).item() == pytest.approx(-(2.4 + 0.55) / 2)


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_a_choice_that_the_weights_had_ruled_out_leaves_ppo_finite(advantage):
    """Older weights have played it. Its importance rounds to 0, and its ratio would overflow."""
    learner = learner_of(spec_with(ActionSpec(0, (2,))))
    batch = Batch(None, Inputs([torch.ones(1, 3)]), torch.zeros(1, 0), torch.zeros(1, 1).long())
    ruled_out = torch.tensor([[-200.0]])
    targets = ppo.Targets(ruled_out, ruled_out.exp(), torch.tensor([advantage]), torch.zeros(1, 1))
    loss = learner.loss(batch, targets)
    loss.backward()
    assert loss.isfinite() and learner.actor.head.weight.grad.isfinite().all()
