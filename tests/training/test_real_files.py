"""Every valid trainer file from public projects trains, on a scene and a recording that suit it."""

import json
import os
from pathlib import Path

import games
import pytest

from mla_gym import ActionSpec, Scene, training
from mla_gym.scenes import VectorSensor
from mla_gym.training.config.section import merged

CONFIGS = Path(os.environ.get("MLA_GYM_CORPUS", "none"), "configs")
MANIFEST = json.loads((CONFIGS / "manifest.json").read_bytes()) if CONFIGS.exists() else {}


def scene_with(behaviors):
    """Return a game of two teams in groups, in which the given behaviors play."""

    class Game(Scene):
        def build(self):
            for name in behaviors:
                for team in (0, 1):
                    sensor = VectorSensor(3, lambda rows: self.rng.random((len(rows), 3)))
                    actions = ActionSpec(1, (2,))
                    agents = self.add_agents(name, 4, [sensor], actions, team=team, max_step=8)
                    agents.group_ids[:] = 1 + team

        def on_action(self, agents, rows, actions):
            agents.add_reward(rows, actions.continuous[:, 0])

    return Game


def shortened(settings):
    """Return a behavior's section with only its sizes of batches and its steps changed."""
    sizes = {"batch_size": 32, "buffer_size": 64}
    if settings.trainer_type == "sac":
        sizes |= {"buffer_init_steps": 64, "steps_per_update": 32}
    changes = {"hyperparameters": sizes, "max_steps": 192, "summary_freq": 192, "init_path": None}
    if settings.network_settings.memory:
        changes["network_settings"] = {"memory": {"sequence_length": 8}}
    return merged(settings, changes)


@pytest.mark.filterwarnings("ignore::mla_gym.MLAGymWarning")
@pytest.mark.parametrize("name", [name for name in MANIFEST if not name.startswith("faulty/")])
def test_a_real_file_trains(corpus, name):
    file = training.load_config(CONFIGS / name)
    behaviors = file.behaviors or {"Any": file.default_settings}
    game = scene_with(behaviors)
    users = [(each.behavioral_cloning, each.reward_signals.gail) for each in behaviors.values()]
    for path in {Path(each.demo_path) for pair in users for each in pair if each}:
        recording = path if path.suffix else path / "a.demo"
        games.record(scene_with(["Any"]), "random", recording, episodes=4, behavior="Any?team=0")

    config = file.model_dump(exclude_unset=True, exclude={"checkpoint_settings", "torch_settings"})
    config["behaviors"] = {name: shortened(each) for name, each in behaviors.items()}
    updated = set()

    def watch(progress):
        if "Losses/Policy Loss" in progress.metrics:
            updated.add(progress.behavior)

    run = training.train(game, config, instances=1, eval_episodes=0, progress=watch)
    assert updated == run.models.keys() == behaviors.keys()
