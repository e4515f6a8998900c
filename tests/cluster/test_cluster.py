"""Workers as Ray's actors. Ray reads its settings at import, so each test has its own process."""

import csv
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import games
import pytest
from builds import HELPERS
from processes import assert_gone, offspring

from mla_gym import UsageError, training

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, **how):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **how)


@needs_ray
def test_a_run_outlives_a_node_and_sends_its_build_once(served):
    done = python(HELPERS / "two_nodes.py", served("Arena"))
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["players"] == [1, 2] and found["copies"] == 1
    assert set(found["addresses"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert len([each for each in found["warnings"] if "Replacing a worker" in each]) == 1
    assert found["steps"] >= 3000 and found["episodes"] == [2, 2]


@needs_ray
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_a_local_ray_gives_the_model_of_processes_brings_logs_and_heeds_sigterm(faulty):
    build = faulty("echoes")
    Path("a.yaml").write_text(json.dumps(games.quick(steps=10**7, checkpoint_interval=600)))
    flags = ["--env", build, "--seed=0", "--instances=2", "--out=ray", "--ray=local"]
    command = [sys.executable, "-m", "mla_gym", "train", "a.yaml", *flags]
    with subprocess.Popen(command, stderr=-1, text=True) as trainer:
        while trainer.poll() is None and not Path("ray/checkpoints/600.json").exists():
            time.sleep(0.02)
        model = Path("ray/checkpoints/600.onnx").read_bytes()
        started = offspring(trainer.pid)
        trainer.send_signal(signal.SIGTERM)
        assert "--ray local" in trainer.communicate(timeout=60)[1]
    assert trainer.returncode == 143
    assert_gone(started, seconds=10)
    logs = {log.name: log.read_text() for log in Path("ray/logs").iterdir()}

    def stop(now):
        return now.steps > 600 and now.stop()

    training.train(build, "a.yaml", seed=0, instances=2, out="here", eval_episodes=0, progress=stop)
    assert Path("here/checkpoints/600.onnx").read_bytes() == model
    assert logs == {log.name: log.read_text() for log in Path("here/logs").iterdir()}
    assert "last words" in logs["Player-1.log"]


@needs_ray
def test_a_run_starts_though_its_core_is_taken_and_plays_in_the_users_home():
    Path("home.py").write_text(
        "import pathlib\nfrom games import Aim\n"
        f"pathlib.Path({str(Path.cwd() / 'home.txt')!r}).write_text(str(pathlib.Path.home()))\n"
    )
    script = """
import pathlib, time
from games import quick
from mla_gym import training
with training.ray_session(cpus=1):
    import ray
    from mla_gym.training.workers import cluster
    other_job = ray.remote(lambda: time.sleep(999)).remote()
    while ray.available_resources().get("CPU"):
        time.sleep(0.05)
    ray.available_resources = lambda: dict(CPU=1)
    cluster._SECONDS_FOR_A_CORE = 1
    print(training.train("home.py:Aim", quick(steps=256), ray="local").steps["Aim"])
"""
    done = python("-c", script, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})
    assert done.stdout.split() == ["256"], done.stderr[-3000:]
    assert Path("home.txt").read_text() == str(Path.home())


@needs_ray
def test_the_trials_of_a_study_play_on_ray_side_by_side():
    pytest.importorskip("optuna")
    Path("noting.py").write_text(
        "import sys\nfrom mla_gym.scenes.corridor import Corridor\n"
        "class Noting(Corridor):\n"
        "    def update(self):\n"
        "        self.record_stat('On Ray', 'ray' in sys.modules and 'torch' not in sys.modules)\n"
        "        super().update()\n"
    )
    flags = ["--trials=2", "--jobs=2", "--leaders=1", "--fresh-seeds=1", "--steps=256"]
    done = python("-m", "mla_gym", "tune", "noting.py:Noting", "--ray=local", *flags)
    assert "2 trials: 2 complete" in done.stdout, done.stderr[-3000:]
    tables = [
        file.read_text().splitlines() for file in Path().glob("studies/*/trials/*/progress.csv")
    ]
    assert [next(csv.DictReader(each))["game/On Ray"] for each in tables] == ["1.0", "1.0"]


@needs_ray
def test_a_process_can_start_a_local_ray_twice():
    script = """
from mla_gym import training
for cpus in (1, 2):
    with training.ray_session(cpus=cpus):
        import ray
        print(ray.cluster_resources()["CPU"])
"""
    done = python("-c", script)
    assert done.stdout.split() == ["1.0", "2.0"], done.stderr[-3000:]


@needs_ray
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray stays on loopback by default")
def test_a_ray_that_would_leave_loopback_is_not_started():
    script = (
        "import ray; ray.init = lambda **_: print('started')\n"
        "from mla_gym import training; training.train('Corridor', ray='local')"
    )
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    done = python("-c", script, env=environment)
    assert "Ray has been imported already" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("scene", "options"),
    [(None, {}), (games.Aim, {}), ("Arena", {"policies": {"Arena?team=1": lambda _: 0}})],
)
def test_what_cannot_leave_the_process_is_refused(scene, options):
    with pytest.raises(UsageError, match="cannot leave this process"):
        training.train(scene, ray="local", **options)
    assert not Path("runs").exists()
