"""Workers in other processes: they overlap with learning, keep to the seed, and are replaced."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import games
import numpy as np
import probes
import psutil
import pytest
from builds import HELPERS
from games import quick
from learning import learner_of
from processes import assert_gone, offspring

import mla_gym
from mla_gym import MLAGymWarning, training
from mla_gym.side_channels import EnvironmentParametersChannel
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.updates import thread_count
from mla_gym.training.workers import backends
from mla_gym.training.workers.pool import WorkerPool

AIM = f"{HELPERS / 'games.py'}:Aim"
posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no such signal")


def train(scene, config, **options):
    return training.train(scene, config, **{"seed": 0, "eval_episodes": 0, **options})


def worker_processes():
    return [each for each in psutil.Process().children() if "serve()" in " ".join(each.cmdline())]


@pytest.fixture
def updates(monkeypatch):
    """Gets the version of the weights and the trajectories at each update."""
    update = Algorithm.update
    found = []

    def note(learner, trajectories, *how):
        found.append((learner.version, trajectories))
        return update(learner, trajectories, *how)

    monkeypatch.setattr(Algorithm, "update", note)
    return found


def test_steps_are_exact_and_are_played_with_the_weights_of_the_update_before(updates):
    scene = f"{HELPERS / 'probes.py'}:Desync"
    run = train(
        scene, quick(steps=2000, time_horizon=5, policy_lag=1), instances=3, eval_episodes=7
    )
    trajectories = [each for _, own in updates for each in own]
    assert probes.audit_trajectories(trajectories).transitions > 1900
    assert sum(map(len, trajectories)) == run.steps["Desync"] < 2030
    assert len({each.agent_id for each in trajectories}) == 3 * 4
    ages = [{now - age for each in own for age in each.choices.versions} for now, own in updates]
    # A trajectory that was too short to be cut has begun with still older weights.
    assert ages[:2] == [{0}, {1}] and set().union(*ages[2:]) == {1, 2}
    assert len(run.scores["Desync?team=0"].returns) == 7
    assert not offspring()


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_policy_lag_is_the_share_of_steps_that_older_weights_play(served, updates, share):
    sizes = {"buffer_size": 4096, "batch_size": 4096}
    config = quick(steps=12288, hyperparameters=sizes, time_horizon=1, policy_lag=share)
    training.train(served("Corridor"), config, seed=0, eval_episodes=0)
    version, trajectories = updates[-1]
    versions = np.concatenate([each.choices.versions for each in trajectories])
    assert np.mean(versions < version) == pytest.approx(share, abs=0.01)


def test_steps_that_were_too_few_to_be_cut_count_towards_the_lag(served, updates):
    config = quick(steps=6144, hyperparameters={"buffer_size": 2048, "batch_size": 2048})
    training.train(served("Corridor"), config, seed=0, eval_episodes=0)
    version, trajectories = updates[1]
    versions = np.concatenate([each.choices.versions for each in trajectories])
    assert np.mean(versions < version) == pytest.approx(0.5, abs=0.01)


def test_neither_timing_nor_the_number_of_processes_changes_the_model(monkeypatch, trainer_of):
    def model(**more):
        options = {"instances": 2, "self_play": True, "seed": 0, "eval_episodes": 0, **more}
        run = trainer_of("Arena", quick("poca", steps=1500), **options).run()
        return run.models["Arena"].read_bytes()

    monkeypatch.setattr(backends, "core_count", lambda: 2)
    first = model()
    update = Algorithm.update
    monkeypatch.setattr(Algorithm, "update", lambda *given: time.sleep(0.1) or update(*given))
    monkeypatch.setattr(backends, "core_count", lambda: 4)
    assert model(clock=lambda: 2000 * time.monotonic()) == first  # which brings many autosaves


def test_the_game_plays_on_during_an_update_beside_the_users_own_channels(served, monkeypatch):
    update = Algorithm.update
    gains = []

    def wait_for_steps(learner, trajectories, steps):
        deadline = time.monotonic() + 20
        while steps < 768 and learner.steps == steps and time.monotonic() < deadline:
            time.sleep(0.01)
        gains.append(learner.steps > steps)
        assert not worker_processes()
        return update(learner, trajectories, steps)

    monkeypatch.setattr(Algorithm, "update", wait_for_steps)
    channels = [EnvironmentParametersChannel()]
    train(served("Corridor"), quick(steps=768, time_horizon=1), side_channels=channels)
    assert gains == [True, True, False]


def test_returns_from_an_earlier_lesson_do_not_end_the_next(rounds):
    def lesson(unit):
        criteria = {"behavior": "Aim", "threshold": -9, "min_lesson_length": 1}
        return {"name": "a", "value": unit, "completion_criteria": criteria}

    curriculum = {
        "level": {"curriculum": [lesson(1), lesson(2), lesson(3), {"name": "b", "value": 4}]}
    }
    config = quick(steps=1600) | {"environment_parameters": curriculum}
    levels = [loop.last_request.parameters["level"] for loop in rounds(AIM, config, instances=2)]
    assert levels[:6] == [1, 2, 2, 3, 3, 4]  # each lesson's second round is requested early


def test_a_worker_that_dies_is_replaced_and_takes_its_player_along(served):
    killed = []

    def kill(now):
        if now.steps and not killed:
            (process,) = worker_processes()
            killed.extend([process, *offspring(process.pid)])
            assert any("--mlagents-port" in each.cmdline() for each in killed)
            process.kill()

    with pytest.warns(MLAGymWarning, match="Replacing a worker, 1 of at most 5"):
        run = train(served("Corridor"), quick(steps=3000, summary_freq=256), progress=kill)
    assert run.steps["Corridor"] >= 3000
    assert_gone(killed)


def test_a_lost_worker_ends_a_run_without_restarts_and_keeps_its_work():
    def kill(now):
        if now.is_summary:
            for process in worker_processes():
                process.kill()

    config = quick(steps=10**6, summary_freq=512)
    with pytest.raises(mla_gym.PlayerExitedError, match="Its process"):
        train(AIM, config, instances=2, max_restarts=0, progress=kill, out="run")
    mla_gym.OnnxPolicy("run/Aim.onnx")


@pytest.mark.parametrize("how", ["sleeps", pytest.param("is frozen", marks=posix)])
def test_a_worker_that_hangs_is_replaced(how):
    hang = "time.sleep(999)" if how == "sleeps" else "os.kill(os.getpid(), signal.SIGSTOP)"
    Path("hanging.py").write_text(
        "import os, pathlib, signal, time\n"
        "from games import Aim\n"
        "class Hanging(Aim):\n"
        "    def update(self):\n"
        "        if self.tick == 20 and not os.path.exists('hung'):\n"
        "            pathlib.Path('hung').touch()\n"
        f"            {hang}\n"
    )
    config = quick(steps=2000, network={"hidden_units": 256})  # whose weights fill a pipe
    with pytest.warns(MLAGymWarning, match="Replacing a worker.*has made no step"):
        run = train("hanging.py:Hanging", config, instances=2, timeout_wait=0.1)
    assert run.steps["Aim"] >= 2000 and not offspring()


def test_a_slow_round_is_no_hang():
    Path("slow.py").write_text(
        "import time\n"
        "from games import Aim\n"
        "class Slow(Aim):\n"
        "    def update(self):\n"
        "        time.sleep(0.25)\n"
    )
    config = quick(steps=512, hyperparameters={"buffer_size": 512})
    assert train("slow.py:Slow", config, instances=2, timeout_wait=0.1).steps == {"Aim": 512}


@pytest.mark.parametrize("restarts", [1, 2])
def test_a_replacement_that_fails_to_launch_is_one_more_restart(restarts):
    Path("frail.py").write_text(
        "import os, pathlib\n"
        "import mla_gym\n"
        "from games import Aim\n"
        "class Frail(Aim):\n"
        "    def build(self):\n"
        "        super().build()\n"
        "        if os.path.exists('died') and not os.path.exists(f'failed {os.getppid()}'):\n"
        "            pathlib.Path(f'failed {os.getppid()}').touch()\n"
        "            raise mla_gym.LaunchError('The port is taken.')\n"
        "    def update(self):\n"
        "        if self.tick == 20 and not os.path.exists('died'):\n"
        "            pathlib.Path('died').touch()\n"
        "            os._exit(1)\n"
    )
    ends = pytest.raises(mla_gym.PlayerExitedError, match="port is taken")
    with pytest.warns(MLAGymWarning) as caught, ends if restarts == 1 else contextlib.nullcontext():
        train("frail.py:Frail", quick(steps=2000), instances=2, max_restarts=restarts)
    assert f"{restarts} of at most {restarts}" in str(caught[-1].message)


def test_a_scenes_error_and_its_prints_reach_the_user(capfd):
    Path("broken.py").write_text(
        "from games import Aim\n"
        "class Broken(Aim):\n"
        "    def reward(self, rows, actions):\n"
        "        print('about to fail', flush=True)\n"
        "        return {}['gone']\n"
    )
    with pytest.raises(KeyError, match="gone") as caught:
        train("broken.py:Broken", quick(), instances=2)
    assert "broken.py" in caught.value.__notes__[0] and "about to fail" in capfd.readouterr().err


def test_a_script_needs_no_guard_and_a_killed_one_leaves_no_player(served):
    Path("script.py").write_text(
        "from mla_gym import training\n"
        "print('begun', flush=True)\n"
        f"training.train({str(served('Corridor'))!r}, instances=2, minutes=9,\n"
        "    progress=lambda now: now.steps and print('training', flush=True))\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], stdout=-1, text=True) as script:
        lines = [script.stdout.readline().strip() for _ in range(2)]
        started = offspring(script.pid)
        count = sum("--mlagents-port" in each.cmdline() for each in started)
        script.kill()
    assert lines == ["begun", "training"] and count >= 2
    assert_gone(started, seconds=5)


def test_ctrl_c_does_not_wait_long_for_an_update(trainer_of):
    config = quick(steps=10**6, policy_lag=1)
    config["default_settings"]["hyperparameters"]["num_epoch"] = 10**7

    def interrupt(now):
        if now.steps >= 256:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        options = {"instances": 2, "progress": interrupt, "out": "run"}
        trainer_of(AIM, config, clock=lambda: 60 * time.monotonic(), **options).run()
    assert not [each for each in threading.enumerate() if "ThreadPoolExecutor" in each.name]
    mla_gym.OnnxPolicy("run/Aim.onnx")


def test_the_shares_of_time_show_a_slow_learner(monkeypatch):
    update = Algorithm.update
    monkeypatch.setattr(Algorithm, "update", lambda *given: time.sleep(0.3) or update(*given))
    shares = train(games.Aim, quick(steps=1024)).time_shares
    assert 0 < shares.playing < 0.5 < shares.learning <= shares.waiting < 1


def test_the_final_scores_count_episodes_that_wait_for_their_first_action():
    class Counted(games.Aim):
        ticks = 0

        def on_action(self, agents, rows, actions):
            Counted.ticks += 1
            super().on_action(agents, rows, actions)

    def begin_counting(now):
        if now.is_summary:
            Counted.ticks = 0

    run = train(Counted, quick(steps=16, summary_freq=16), eval_episodes=8, progress=begin_counting)
    assert run.scores["Aim?team=0"].lengths == [1] * 8  # too few to be compared with random play
    assert Counted.ticks == 2  # one for each way of scoring


def test_each_worker_plays_models_that_have_a_memory():
    network = {"memory": {"sequence_length": 4, "memory_size": 8}}
    run = train(AIM, quick(steps=256, network=network), instances=2, eval_episodes=4)
    assert len(run.scores["Aim?team=0"].returns) == 4


def test_an_error_that_cannot_be_pickled_still_reaches_the_user():
    Path("broken.py").write_text(
        "from games import Aim\n"
        "class Broken(Aim):\n"
        "    def reward(self, rows, actions):\n"
        "        raise KeyError(lambda: 0)\n"
    )
    with pytest.raises(RuntimeError, match="KeyError: <function"):
        train("broken.py:Broken", quick(), instances=2)


def test_a_worker_that_dies_in_the_final_scores_is_made_up_for(monkeypatch):
    score = WorkerPool.score

    def kill_first(pool, *what):
        monkeypatch.setattr(WorkerPool, "score", score)
        worker_processes()[0].kill()
        return score(pool, *what)

    monkeypatch.setattr(WorkerPool, "score", kill_first)
    with pytest.warns(MLAGymWarning, match="Replacing a worker"):
        run = train(AIM, quick(steps=256), instances=2, eval_episodes=6)
    assert len(run.deterministic_scores["Aim?team=0"].returns) == 6


@pytest.mark.parametrize(("cpus", "instances", "threads"), [(8, 1, 7), (8, 9, 4), (16, 8, 4)])
def test_a_large_network_gets_the_share_of_eight_cores_that_is_left(
    monkeypatch, cpus, instances, threads
):
    """With hyper-threading, the system counts twice as many as torch does."""
    monkeypatch.setattr(backends, "core_count", lambda: cpus)
    learner = learner_of(network_settings={"hidden_units": 512})
    assert thread_count(learner, 8, backends.Subprocesses(instances).busy_share) == threads
