"""Behavioral cloning, and how a run finds, checks and reads its recordings."""

import json
from pathlib import Path

import games
import numpy as np
import pytest
import torch
from games import quick, record
from learning import CPU, SCALAR, feed, learner_of, model_spec_of, trajectory

import mla_gym
from mla_gym import ActionSpec, BehaviorSpec, DemoError, ObservationSpec, UsageError, training
from mla_gym.scenes import ImageSensor
from mla_gym.training.config.hyperparameters import Hyperparameters
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.data.demonstrations import read_steps
from mla_gym.training.data.experience import Experience

NO_REWARD = {"extrinsic": {"strength": 0}}
CHOICE = BehaviorSpec([ObservationSpec.vector(1)], ActionSpec(0, (2,)))
RNG = np.random.default_rng(0)


def cloner(recorded, given=(), spec=SCALAR, **section):
    """Return a learner that clones one trajectory."""
    section = {"hyperparameters": {"batch_size": 4, "buffer_size": 4}} | section
    recordings = {"a": Experience.of([recorded], spec.action_spec)}
    cloning = {"demo_path": "a", **dict(given)}
    return learner_of(spec, recordings=recordings, behavioral_cloning=cloning, **section)


def four_steps():
    return [trajectory(RNG.random(5), [0] * 4)]


@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_hybrid_actions_are_cloned_in_the_games_units(trainer_type):
    cloning = {"demo_path": record(games.Forbidden, games.forbidden_expert), "num_epoch": 16}
    steps = 1500 if trainer_type == "ppo" else 400
    config = quick(trainer_type, steps, reward_signals=NO_REWARD, behavioral_cloning=cloning)
    scores = training.train(games.Forbidden, config, seed=0).deterministic_scores
    assert scores["Aim?team=0"].mean_return > 1.85


@pytest.mark.parametrize(
    ("trainer_type", "given", "count"),
    [
        ("ppo", {}, 3 * 5),
        ("ppo", {"num_epoch": 2, "batch_size": 10}, 2 * 2),
        ("ppo", {"batch_size": 99}, 3),
        ("ppo", {"samples_per_update": 9}, 3 * 2),
        ("ppo", {"samples_per_update": 3}, 3 * 5),
        ("sac", {}, 4 * 3),
        ("sac", {"num_epoch": 1, "samples_per_update": 8}, 4 * 2),
    ],
)
def test_the_keys_set_the_number_of_gradient_steps(trainer_type, given, count):
    learner = cloner(trajectory(RNG.random(21), [0] * 20), given, trainer_type=trainer_type)
    feed(learner, four_steps())
    assert learner.state()["cloning.actor.head.bias.step"] == count


def test_the_rate_falls_to_nothing_by_its_last_step():
    learner = cloner(four_steps()[0], {"strength": 0.5, "steps": 8})
    rates = []
    for _ in range(3):
        has_cloned = "Losses/Pretraining Loss" in feed(learner, four_steps())
        rates.append(has_cloned * learner.cloning.optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([1.5e-4, 0.75e-4, 0])


def test_the_recorded_masks_count_and_a_choice_against_them_does_not():
    masks = np.array([[True, True], [True, False], [False, True], [True, True]])
    learner = cloner(trajectory([0] * 4, [0] * 3, CHOICE, masks=masks), {"strength": 0}, CHOICE)
    loss = learner.cloning.update(0)["Losses/Pretraining Loss"]
    assert loss == pytest.approx(np.log(2) / 3)


def test_a_sequence_starts_from_the_memory_that_the_actor_would_have():
    recorded = trajectory(RNG.random(8), [0] * 7, memories=np.zeros((8, 4), np.float32))
    network = {"memory": {"sequence_length": 3, "memory_size": 4}}
    recording = Experience.of([recorded], SCALAR.action_spec)
    cloning = {"demo_path": "a", "strength": 0}
    learner = learner_of(
        recordings={"a": recording}, behavioral_cloning=cloning, network_settings=network
    )
    learner.cloning.update(0)
    _, inputs = recording.sequences(np.array([0]), np.array([6]), CPU)
    torch.testing.assert_close(
        torch.tensor(recording.memories[6:7]), learner.actor(inputs).memories
    )


def read(path, spec, **fields):
    return read_steps(str(path), "A", model_spec_of(spec, **fields), RunSettings())


def test_a_recording_is_stacked_as_the_agent_would_see_it():
    path = record(games.Recall, lambda seen: 1, episodes=32)
    steps = read(path, mla_gym.read_demo(path).spec, stack=2)
    assert (abs(steps.sensors[0][-4:-1]) > 0).astype(int).tolist() == [
        [0, 0, 1, 0],
        [1, 0, 0, 0],
        [0, 0, 0, 1],
    ]
    assert steps.discrete_actions[-4:-1, 0].tolist() == [1] * 3 and steps.terminated[
        -4:-1
    ].tolist() == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_picture_may_have_been_recorded_with_another_compression(compressed):
    class Bright(games.Choose):
        def sensors(self):
            shade = np.uint8(51) if compressed else np.float32(0.2)
            film = lambda rows: np.full((len(rows), 4, 4, 1), shade)  # noqa: E731
            return [ImageSensor(4, 4, 1, film, compressed=compressed)]

    camera = ObservationSpec.visual(4, 4, 1, compressed=not compressed)
    steps = read(record(Bright, lambda seen: 0), BehaviorSpec([camera], CHOICE.action_spec))
    assert steps.sensors[0] == pytest.approx(0.2 if compressed else 51)


REFUSED = {
    "tank_empty": "no step",
    "tank_1_record": "no step",
    "ant_chw_group": "action that cannot be learned",
}


@pytest.mark.filterwarnings("ignore::mla_gym.MLAGymWarning")
def test_real_recordings_of_every_era_are_cloned(corpus):
    for path in sorted(corpus.glob("demos/*.demo")):
        recorded = mla_gym.read_demo(path, image_order="hwc").spec
        sensors = [each for each in recorded.observation_specs if all(each.shape)]
        spec = BehaviorSpec(sensors, recorded.action_spec)
        settings = RunSettings(options={"image_order": "hwc"})
        if path.stem in REFUSED:
            with pytest.raises(DemoError, match=REFUSED[path.stem]):
                read_steps(str(path), "A", model_spec_of(spec), settings)
        elif sensors:
            recordings = {"a": read_steps(str(path), "A", model_spec_of(spec), settings)}
            given = {"demo_path": "a", "batch_size": 16, "samples_per_update": 16}
            learner = learner_of(spec, recordings=recordings, behavioral_cloning=given)
            assert 0 <= learner.cloning.update(0)["Losses/Pretraining Loss"] < 99, path


@pytest.mark.parametrize("key", ["behavioral_cloning", "gail"])
def test_a_recording_that_is_missing_or_does_not_fit_is_refused_before_training(key):
    def train(path):
        given = {key: {"demo_path": path}}
        config = quick(reward_signals=given) if key == "gail" else quick(**given)
        training.train(games.Forbidden, config, out="run")

    with pytest.raises(DemoError, match=r"'gone\.demo' is missing.*trainer file's folder"):
        train("gone.demo")
    differences = r"(?s)does not fit 'Aim'.*recorded \(2,\), found \(1,\).*actions: recorded"
    with pytest.raises(DemoError, match=differences):
        train(record(games.Recall, lambda seen: 1))
    assert not Path("run").exists()


def test_a_recording_is_looked_for_here_and_then_beside_the_file(monkeypatch):
    Path("config/demos").mkdir(parents=True)
    record(games.Aim, lambda seen: seen, "config/demos/a.demo")
    config = quick(steps=16, behavioral_cloning={"demo_path": ".\\demos", "steps": 32})
    Path("config/a.yaml").write_text(json.dumps(config))
    run = training.train(games.Aim, "config/a.yaml", eval_episodes=0)
    Path("demos").mkdir()
    with pytest.raises(DemoError, match="holds no"):
        training.train(games.Aim, "config/a.yaml")

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    training.train(games.Aim, resume=run.folder, steps=32, eval_episodes=0)
    Path("../config/demos/a.demo").unlink()  # which a run needs no more once its cloning is over
    training.train(games.Aim, resume=run.folder, steps=48, eval_episodes=0)


def test_the_flag_clones_without_a_file_even_against_the_games_reward(cli):
    record(games.Aim, lambda seen: -seen, "Wrong.demo", episodes=2048)
    game = f"{games.__file__}:Aim"
    printed = cli("train", game, "--demo", "Wrong.demo", "--steps", 2048, "--seed", 0)
    assert float(printed.partition("Mean return: ")[2].split()[0]) < 0.1


def test_the_flag_is_for_the_behavior_that_was_recorded(state_at_start):
    path = record(games.Duel, "random", behavior="Right")
    learners = state_at_start(games.Duel, demo=path).learners
    assert [bool(each.settings.behavioral_cloning) for each in learners.values()] == [False, True]
    with pytest.raises(UsageError, match=r"shows 'Aim'.*Choose one"):
        training.train(games.Duel, demo=record(games.Choose, lambda seen: 1, "Other.demo"))


def test_the_flag_takes_the_place_of_a_files_demo_path(state_at_start):
    path = record(games.Aim, lambda seen: seen)
    config = quick(reward_signals={"gail": {"demo_path": "gone.demo"}})
    settings = state_at_start(games.Aim, config, demo=path).learners["Aim"].settings
    assert settings.reward_signals.gail.demo_path == path and not settings.behavioral_cloning


def test_the_flag_can_be_taken_back_and_is_refused_once_it_would_do_nothing(cli, monkeypatch):
    monkeypatch.setitem(Hyperparameters.cloning, "steps", 32)
    words = ["train", f"{games.__file__}:Aim", "--out=run", "--continue", "--eval-episodes=0"]
    path = record(games.Aim, lambda seen: seen)
    cli(*words, "--steps=16", "--demo", path)
    Path(path).rename("Other.demo")
    assert "is missing" in cli(*words, "--steps=32", code=1)
    cli(*words, "--steps=32", "--no-demo")
    assert "past the steps" in cli(*words, "--steps=48", "--demo=Other.demo", code=1)


def test_under_sac_the_flag_clones_one_batch_for_each_of_its_own(state_at_start):
    state = state_at_start(
        games.Aim, algorithm="sac", demo=record(games.Aim, "random", episodes=999)
    )
    learner = state.learners["Aim"]
    learner.cloning.update(0)
    assert learner.state()["cloning.actor.head.bias.step"] == 1
