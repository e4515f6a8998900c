"""MA-POCA: what its critic sees, and what only it learns."""

import games
import numpy as np
import pytest
import torch
from games import quick
from learning import CPU, SCALAR, feed, learner_of, targets_of, trajectory

from mla_gym import UsageError, training
from mla_gym.training.data.experience import Experience
from mla_gym.trajectories.records import Observation, Teammates

NOTHING = np.zeros(0, np.float32)


def seeing(value):
    return Observation([np.array([value], np.float32)], NOTHING, NOTHING, 0)


def step_with(teammates, own=(0, 0), later=(), reward=0, **fields):
    """Return one step of an agent, whose teammates each have an observation and an action."""
    observations = [seeing(seen) for seen, _ in teammates], list(map(seeing, later))
    actions = [[(np.array([action]), NOTHING) for _, action in teammates]]
    tracked = Teammates(observations, actions, np.array([reward]))
    return trajectory(own, [0], teammates=tracked, **fields)


def estimates_of(*trajectories, critic=None):
    """Return a critic's value and baseline at each row."""
    if critic is None:
        critic = learner_of(trainer_type="poca").critic
        torch.nn.init.ones_(critic.heads["extrinsic"].weight)
    experience = Experience.of(trajectories, SCALAR.action_spec)
    rows = np.arange(len(experience))
    _, inputs = experience.sequences(rows, np.ones_like(rows), CPU)
    return torch.cat(critic(inputs), 1).detach().numpy()


@pytest.mark.parametrize(
    ("other", "differs"),
    [
        (step_with([(2, -1), (1, 1)]), [False, False]),
        (step_with([(1, 1), (2, -1)], continuous=np.ones((1, 1))), [False, False]),
        (step_with([(1, 1), (2, 1)]), [False, True]),
        (step_with([(1, 1), (3, -1)]), [True, True]),
        (step_with([(1, 1), (2, -1)], own=(1, 0)), [True, True]),
        (step_with([(1, 1), (2, -1)] * 2), [True, True]),
    ],
    ids=["order", "own action", "their action", "their sight", "own sight", "number"],
)
def test_what_the_value_and_the_baseline_depend_on(other, differs):
    estimates = estimates_of(step_with([(1, 1), (2, -1)]), other)
    assert (abs(estimates[0] - estimates[2]) > 1e-3).tolist() == differs


def test_an_estimate_does_not_depend_on_larger_teams_in_its_batch():
    alone = step_with([])
    together = estimates_of(alone, step_with([(1, 1), (2, -1)]))
    np.testing.assert_allclose(together[:2], estimates_of(alone), atol=1e-4)


def test_after_a_death_the_value_is_the_one_that_the_survivors_have():
    dead = step_with([(1, 1), (2, 1)], own=(0, 9), later=(3, 4), terminated=True)
    survivor = step_with([(4, 1)], own=(3, 0))
    values = estimates_of(dead, survivor)[:, 0]
    assert values[1] == pytest.approx(values[2], abs=1e-4)


def test_the_advantage_is_the_teams_return_less_the_baseline():
    given = {"batch_size": 2, "buffer_size": 2, "num_epoch": 1, "learning_rate": 0}
    learner = learner_of(trainer_type="poca", hyperparameters=given)
    outlived = step_with([(1, 1)], later=[2], reward=3, terminated=True)
    steps = [outlived, step_with([(1, 1)], reward=3, terminated=True)]
    torch.nn.init.ones_(learner.critic.heads["extrinsic"].weight)
    advantages = sorted(targets_of(learner, steps).advantages.tolist())

    # Returns that hardly vary have a tenth of their mean as their unit.
    values, baselines = 0.3 * estimates_of(*steps, critic=learner.critic).T
    assert abs(values[0] - baselines[0]) > 0.01
    expected = [3 + 0.99 * values[1] - baselines[0], 3 - baselines[2]]
    assert advantages == pytest.approx(sorted(expected), abs=1e-2)


def test_a_teammates_glitch_is_cut_down_too():
    learner = learner_of(trainer_type="poca", hyperparameters={"batch_size": 2, "buffer_size": 2})
    metrics = feed(learner, [step_with([(1e30, 1)], reward=1), step_with([(1, 1)])])
    assert np.isfinite(metrics["Losses/Baseline Loss"])
    assert all(np.isfinite(values).all() for values in learner.state().values())


def test_a_teammates_observation_is_held_once():
    shared = [seeing(1)], [seeing(2)]
    tracked = Teammates(shared, [[(np.ones(1), NOTHING)]], np.zeros(1))
    steps = [trajectory([0, 0], [0], teammates=tracked) for _ in range(9)]
    assert len(Experience.of(steps, SCALAR.action_spec).teammates.sensors[0]) == 2


@pytest.mark.parametrize("game", [games.Favor, games.Sacrifice])
def test_an_agent_learns_to_pay_for_its_team_which_ppo_does_not(game):
    def return_with(algorithm):
        run = training.train(game, quick(algorithm, 2500), seed=0, eval_episodes=16)
        return run.deterministic_scores["Pair?team=0"].mean_return

    assert return_with("poca") == pytest.approx(0.4) and return_with("ppo") == 0


@pytest.mark.parametrize(("algorithm", "expected"), [(None, "poca"), ("ppo", "ppo")])
def test_a_group_gets_poca_unless_the_user_chooses(state_at_start, algorithm, expected):
    training.train(games.Favor, algorithm=algorithm, steps=16, out="run", eval_episodes=0)
    state = state_at_start(games.Favor, resume="run", steps=32)
    assert state.learners["Pair"].settings.trainer_type == expected
    with pytest.raises(UsageError, match="keeps its algorithm"):
        training.train(
            games.Favor, resume="run", algorithm={"ppo": "poca", "poca": "ppo"}[expected]
        )
