"""A user's encoder, reward or algorithm gets all that a built-in one gets."""

import re
import subprocess
import sys
from pathlib import Path

import games
import numpy as np
import pytest
import torch
from builds import HELPERS
from games import quick
from torch import nn

import mla_gym
from mla_gym import ExportError, UsageError, training
from mla_gym.training.checkpoints.arrays import read_arrays

RUN = Path("run")
MANUAL = Path(__file__).parents[2] / "docs/extending.md"
AIM = f"{HELPERS / 'games.py'}:Aim"
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}


class Flat(nn.Module):
    """One layer on all sensors. Its bias shows whether anything has overwritten it."""

    def __init__(self, sensors, hidden_units):
        super().__init__()
        self.layer = nn.Linear(sum(int(np.prod(sensor.shape)) for sensor in sensors), hidden_units)
        nn.init.constant_(self.layer.bias, 0.25)

    def forward(self, observations):
        return self.finish(self.layer(torch.cat([batch.flatten(1) for batch in observations], 1)))

    def finish(self, features):
        return features.tanh()


class Visits(training.Reward):
    """Learns the mean of the observations, and rewards the distance from it."""

    class Settings(training.Reward.Settings):
        power: int = 2

    def build(self):
        self.centre = nn.Parameter(torch.full(self.sensors[0].shape, 3.0))

    def compute_rewards(self, steps):
        distances = (self.tensor(steps.next_observations[0]) - self.centre).abs()
        return distances.pow(self.settings.power).sum(1)

    def loss(self, steps):
        return self.compute_rewards(steps).mean()


class Cautious(training.PPO):
    class Hyperparameters(training.PPO.Hyperparameters):
        num_epoch: int = 2
        decay: float = 0.0

    def loss(self, batch, targets):
        penalty = self.hyperparameters.decay * self.actor.head.weight.square().sum()
        self.log({"Losses/Decay": penalty})
        return super().loss(batch, targets) + penalty


class Soft(training.SAC):
    pass


@pytest.fixture(autouse=True)
def registered():
    training.register_encoder("flat", Flat)
    training.register_reward("visits", Visits)
    training.register_algorithm("cautious", Cautious)
    training.register_algorithm("soft", Soft)


@pytest.fixture
def manuals_plugin():
    """Writes all parts that the manual shows into one file, and returns its name."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text("utf-8"))
    Path("my parts.py").write_text("\n".join(block for block in blocks if "register_" in block))
    return "my parts.py"


def train(scene, config=None, **options):
    return training.train(scene, config, **{"out": RUN, "seed": 0, "eval_episodes": 0} | options)


@pytest.mark.parametrize(
    ("game", "config"),
    [
        (games.Choose, quick(steps=1500)),
        (games.InAGrid, quick("poca", steps=1500)),
        (games.Recall, quick(steps=6000, network=MEMORY)),
        (games.Choose, quick("soft", steps=1500, network={"normalize": True})),
        (games.Choose, quick("dqn")),
    ],
)
def test_an_encoder_learns_with_each_algorithm_and_its_export_plays(game, config):
    run = train(game, config, overrides={"network_settings.encoder": "flat"}, eval_episodes=32)
    assert run.deterministic_scores["Aim?team=0"].mean_return == 1


@pytest.mark.parametrize(("algorithm", "copies"), [("ppo", 2), ("poca", 2), ("sac", 3), ("dqn", 2)])
def test_an_encoder_keeps_its_own_first_weights(state_at_start, algorithm, copies):
    state = state_at_start(games.Choose, quick(algorithm, network={"encoder": "flat"}))
    encoders = [part for part in state.learners["Aim"].networks.modules() if type(part) is Flat]
    assert len(encoders) == copies
    assert all(encoder.layer.bias.eq(0.25).all() for encoder in encoders)


def test_an_encoder_gets_normalised_vectors_and_images_from_0_to_1(rounds):
    seen = []

    class Watching(Flat):
        def forward(self, observations):
            if self.training:
                seen[:] = observations
            return super().forward(observations)

    training.register_encoder("watching", Watching)
    config = quick(steps=256, network={"encoder": "watching", "normalize": True})
    list(rounds(games.Everything, config, parameters={"unit": 50}))
    grid, table, vector = seen
    assert grid.shape[1:] == (4, 4, 6) and grid.unique().tolist() == [0, 1]
    assert table.shape[1:] == (6, 2) and vector.abs().mean() == pytest.approx(1, abs=0.1)


def test_one_seed_gives_one_model_with_lazy_layers_and_dropout():
    class Lazy(nn.Sequential):
        def __init__(self, sensors, hidden_units):
            super().__init__(nn.LazyLinear(hidden_units), nn.Dropout())

        def forward(self, observations):
            return super().forward(observations[0])

    training.register_encoder("lazy", Lazy)
    models = set()
    for number in range(2):
        torch.manual_seed(number)
        run = train(games.Aim, quick(steps=512, network={"encoder": "lazy"}))
        models.add(run.models["Aim"].read_bytes())
    assert len(models) == 1


def test_all_three_kinds_resume_whole_under_self_play_with_workers(rounds, state_at_start):
    signals = {"extrinsic": {}, "visits": {"power": 1, "strength": 0.1}}
    section = {"reward_signals": signals, "self_play": {"save_steps": 160, "team_change": 320}}
    config = quick(
        "cautious", 640, {"decay": 0.1}, {"encoder": "flat"}, summary_freq=320, **section
    )
    tags = set()
    scene = f"{HELPERS / 'games.py'}:Duel"
    options = {"instances": 2, "out": RUN, "progress": lambda now: tags.update(now.metrics)}
    *_, loop = rounds(scene, config, **options)
    assert {"Losses/Decay", "Losses/Visits Loss", "Policy/Visits Reward"} <= tags
    stopped = loop.state.learners["Left"].state()
    assert stopped["visits.centre"] < 3 and stopped["optimizer.visits.centre.step"] > 0

    resumed = state_at_start(resume=RUN, steps=999).learners["Left"]
    np.testing.assert_equal(resumed.state(), stopped)
    assert (
        resumed.hyperparameters.decay == 0.1
        and resumed.signals.learned["visits"].settings.power == 1
    )


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_reward_function_gets_each_step_as_it_was_played_and_is_learned_from(algorithm):
    def wrong_way(steps):
        targets = steps.observations[0][:, 0]
        assert steps.next_observations[0].shape == (len(steps), 1)
        distances = np.abs(steps.continuous_actions[:, 0] - targets)
        choices = steps.discrete_actions[:, 0]
        expected = 1 - distances + (choices == (targets > 0)) + 3 * (choices == 2)
        np.testing.assert_allclose(steps.rewards, expected, atol=1e-5)
        return -steps.rewards

    training.register_reward("wrong_way", wrong_way)
    config = quick(algorithm, 2000, reward_signals={"wrong_way": {}})
    run = train(games.Forbidden, config, eval_episodes=32)
    assert run.deterministic_scores["Aim?team=0"].mean_return < 0


def test_an_algorithms_own_defaults_win_over_those_without_a_file(state_at_start):
    given = state_at_start(games.Aim, algorithm="cautious").learners["Aim"].hyperparameters
    assert (given.num_epoch, given.buffer_size) == (2, 2048)
    with pytest.raises(UsageError, match="Did you mean 'decay'"):
        train(games.Aim, algorithm="cautious", overrides={"hyperparameters.decy": 1})


def test_an_algorithm_may_have_networks_and_optimizers_of_its_own(rounds, state_at_start):
    class Predicting(training.Algorithm):
        def build_networks(self):
            self.encoder = self.make_encoder()
            return {"encoder": self.encoder}

        def build_optimizers(self):
            return [torch.optim.SGD(self.encoder.parameters(), momentum=0.9)]

        def learn(self, experience):
            for batch in self.minibatches(experience):
                features, _ = self.encoder(batch.inputs)
                features.square().mean().backward()
                self.optimizers[0].step()

    training.register_algorithm("predicting", Predicting)
    *_, loop = rounds(games.Aim, algorithm="predicting", steps=256, out=RUN)
    stopped = loop.state.learners["Aim"].state()
    assert stopped["optimizer.encoder.body.0.bias.momentum_buffer"].any()
    assert stopped["actor.encoder.normalizer.count"].all()
    resumed = state_at_start(games.Aim, resume=RUN, steps=999).learners["Aim"]
    np.testing.assert_equal(resumed.state(), stopped)


def encoder_that(finish):
    return type("Faulty", (Flat,), {"finish": staticmethod(finish)})


class Deeper(Flat):
    def __init__(self, sensors, hidden_units):
        super().__init__(sensors, hidden_units)
        self.finish = nn.Linear(hidden_units, hidden_units)


@pytest.mark.parametrize(
    ("edited", "words"),
    [(encoder_that(torch.relu), "give other features"), (Deeper, "other names or shapes")],
    ids=["activation", "layers"],
)
def test_an_edited_encoder_neither_resumes_nor_replaces_the_model(edited, words):
    run = train(games.Aim, quick(steps=256, network={"encoder": "flat"}))
    model = run.models["Aim"].read_bytes()
    training.register_encoder("flat", edited)
    with pytest.raises(UsageError, match=f"'flat' has changed.*{words}"):
        training.export_run(RUN)
    with pytest.raises(UsageError, match=f"'flat' has changed.*{words}"):
        training.train(games.Aim, resume=RUN, steps=512)
    assert run.models["Aim"].read_bytes() == model


class Unstored(Flat):
    def __init__(self, sensors, hidden_units):
        super().__init__(sensors, hidden_units)
        self.shift = torch.randn(hidden_units)

    def finish(self, features):
        return features + self.shift


@pytest.mark.parametrize(
    ("encoder", "error", "words"),
    [
        (encoder_that(lambda x: x[:, :3]), UsageError, r"\(5, 32\) here. It has returned \(5, 3\)"),
        (encoder_that(lambda x: x.mean(0)), UsageError, r"It has returned \(32,\)"),
        (encoder_that(lambda x: (x, None)), UsageError, "It has returned tuple"),
        (encoder_that(lambda x: (x - 9).log()), UsageError, "NaN or infinity"),
        (encoder_that(lambda x: x.double()), UsageError, "float64"),
        (encoder_that(lambda x: x.cumsum(1)), ExportError, "cannot go into a model.*cumsum"),
        (Unstored, UsageError, "register_buffer"),
    ],
    ids=range(7),
)
def test_a_faulty_encoder_is_named_before_the_first_step(encoder, error, words, capfd):
    training.register_encoder("faulty", encoder)
    with pytest.raises(error, match=f"encoder 'faulty'.*{words}"):
        train(games.Aim, quick(steps=10**9, network={"encoder": "faulty"}))
    assert not RUN.exists()
    assert not capfd.readouterr().out  # torch would print its graph


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        (lambda steps: steps.continuous_actions, r"returned the shape \(\d+, 1\)"),
        (lambda steps: 1.0, r"returned the shape \(\)"),
        (lambda steps: None, "returned None"),
        (lambda steps: steps.rewards * np.nan, "NaN or infinity"),
    ],
    ids=range(4),
)
def test_a_faulty_reward_is_named_at_the_first_trajectory(reward, words):
    class Long(games.Steady):
        max_step = 50  # which is more than a round

    training.register_reward("faulty", reward)
    config = quick(
        steps=10**9, hyperparameters={"buffer_size": 10**5}, reward_signals={"faulty": {}}
    )
    with pytest.raises(UsageError, match=f"reward 'faulty'.*{words}"):
        train(Long, config)
    assert not RUN.exists()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda loss: loss.expand(2), UsageError, r"loss of faulty .* the shape \(2,\)"),
        (lambda loss: loss * np.nan, mla_gym.TrainingError, "your algorithm 'faulty'"),
    ],
    ids=range(2),
)
def test_a_faulty_loss_is_named_at_the_first_update(change, error, words):
    class Faulty(training.PPO):
        def loss(self, batch, targets):
            return change(super().loss(batch, targets))

    training.register_algorithm("faulty", Faulty)
    with pytest.raises(error, match=words) as caught:
        train(games.Aim, quick("faulty", steps=10**9))
    assert caught.value.run.steps == {"Aim": 256}


@pytest.mark.parametrize(
    ("register", "name", "part", "words"),
    [
        ("register_algorithm", "ppo", Cautious, "is built in"),
        ("register_algorithm", "mine", Flat, "must be a subclass"),
        (
            "register_algorithm",
            "mine",
            type("A", (training.Algorithm,), {}),
            "lacks the method learn",
        ),
        ("register_encoder", "a.b", Flat, "must consist of"),
        ("register_encoder", "mine", nn.Identity(), "not an instance"),
        ("register_reward", "critic", Visits, "uses the name"),
        ("register_reward", "mine", Flat, "subclass of Reward"),
    ],
)
def test_a_part_that_cannot_work_is_not_registered(register, name, part, words):
    with pytest.raises(UsageError, match=words):
        getattr(training, register)(name, part)


@pytest.mark.parametrize(
    "key", ["trainer_type", "network_settings.encoder", "reward_signals.absent.strength"]
)
def test_an_unknown_name_mentions_the_flag_and_launches_nothing(key):
    with pytest.raises(UsageError, match=r"'absent' is unknown.*--plugin"):
        train("builds/Missing", overrides={key: 1 if "strength" in key else "absent"})


def test_the_manuals_algorithm_learns(cli, manuals_plugin):
    flags = ["--algorithm", "reinforce", "--set", "hyperparameters.buffer_size=256", "--seed", 0]
    flags += ["--set", "network_settings.encoder=residual", "--steps", 8000]
    printed = cli("train", f"{HELPERS / 'games.py'}:Choose", "--plugin", manuals_plugin, *flags)
    assert "Mean return: 1.00" in printed


def test_a_stored_run_imports_nothing_and_needs_its_plugin_only_for_its_weights(
    cli, manuals_plugin
):
    flags = ["--algorithm=reinforce", "--set=reward_signals.novelty.strength=0.1", "--steps=64"]
    flags += ["--set=network_settings.encoder=residual", "--out", RUN, "--eval-episodes=0"]
    cli("train", AIM, "--plugin", manuals_plugin, *flags)
    script = (
        "from mla_gym.cli import main\n"
        "for words in [['inspect', 'run'], ['compare', 'run'],"
        f" ['run', {AIM!r}, '--policy=run@best'],"
        " ['export', 'run'], ['train', '--resume', 'run', '--steps=99'],"
        f" ['export', 'run', '--plugin', {manuals_plugin!r}]]:\n"
        "    try: main(words)\n"
        "    except SystemExit as end: print('exit', end.code or 0)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert re.findall(r"exit (\d)", done.stdout) == ["0", "0", "0", "1", "1", "0"], done.stderr
    assert done.stderr.count("--plugin") == 2
    assert "no plugin 'gone.py'" in cli("export", RUN, "--plugin", "gone.py", code=1)


def test_a_studys_trials_get_the_parts_of_a_plugin(cli, manuals_plugin):
    pytest.importorskip("optuna")
    flags = ["--algorithm=reinforce", "--set=network_settings.encoder=residual", "--steps=256"]
    flags += ["--set=reward_signals.novelty.strength=0.1", "--set=reward_signals.calm.strength=0.1"]
    flags += ["--set=hyperparameters.buffer_size=128", "--set=hyperparameters.batch_size=64"]
    flags += ["--trials=1", "--leaders=1", "--fresh-seeds=1", "--eval-episodes=2", "--out=study"]
    printed = cli("tune", AIM, "--plugin", manuals_plugin, *flags)
    assert "entropy_weight=" in printed and re.search("best.yaml --plugin .my parts.py", printed)
    state = read_arrays(Path("study/best/checkpoints/256.safetensors"))
    assert any(name.startswith("actor.encoder.plugin.") for name in state)
    assert "reinforce" in cli("inspect", "study/best.yaml", "--plugin", manuals_plugin)
