"""One audit over every API: on Python scenes, over gRPC, and on Unity's own C#."""

import itertools

import loops
import numpy as np
import probes
import pytest
from loops import make
from probes import Audit

import mla_gym

VERSIONS = ["4.0.0", "3.0.0", "2.0.1"]
ECHO_ENDINGS = {(0, 12, False), (1, 23, False), (2, 17, True), (3, 31, True)}


def audited(api, scene, steps=150, width=0, leaks=False, **options):
    audit, env = Audit(width, leaks), make(api, scene, **options)
    try:
        getattr(loops, api)(env, audit, steps * (4 if api == "aec" else 1))
    finally:
        env.close()
    assert audit.transitions > steps / 2
    return audit


def assert_no_episode_skipped(audit):
    for _, endings in itertools.groupby(sorted(audit.endings), lambda ending: ending[0]):
        episodes = [episode for _, episode, *_ in endings]
        assert episodes == list(range(episodes[0], episodes[0] + len(episodes)))


@pytest.mark.parametrize("api", loops.ALL_FORMS)
def test_every_api_is_exact(api):
    audit = audited(api, probes.Echo)
    assert audit.kinds_of_ending() == ({(0, 12, False)} if api == "single" else ECHO_ENDINGS)
    if api in ("single", "vector", "sb3"):
        assert_no_episode_skipped(audit)


@pytest.mark.parametrize("api", [api for api in loops.ALL_FORMS if api != "sb3"])
@pytest.mark.parametrize("scene", [probes.Desync, probes.Masked, probes.Cameras])
def test_exact_for_any_timing_and_kind_of_action(api, scene):
    expected = {(index, *limit) for index, limit in enumerate(scene.limits)}
    found = audited(api, scene, 250, unaligned="pad").kinds_of_ending()
    assert found == ({min(expected)} if api == "single" else expected)


@pytest.mark.parametrize("scene", [probes.Echo, probes.Cameras])
def test_exact_over_grpc(served, scene):
    assert len(audited("vector", served(scene), 60).kinds_of_ending()) == len(scene.limits)


def test_exact_over_several_instances():
    audit = audited("vector", probes.Echo, num_instances=3)
    assert len(audit.endings) == 3 * len(set(audit.endings)) > 100


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("api", ["single", "vector", "next_step", "sb3"])
def test_exact_on_unity(rig, version, api):
    solo = audited(api, rig("Solo", version), 60, width=9)
    assert solo.kinds_of_ending() == {(0, 6, False), (0, 9, True)}
    echo = audited(api, rig("Echo", version), 60)
    assert echo.kinds_of_ending() == ({(0, 12, False)} if api == "single" else ECHO_ENDINGS)
    assert_no_episode_skipped(solo)
    assert_no_episode_skipped(echo)


@pytest.mark.parametrize("api", ["parallel", "fixed", "aec", "rllib"])
@pytest.mark.parametrize(
    ("scene", "agents"), [("Echo", 4), ("Teams", 6), ("Edge", 4), ("Desync", 4)]
)
def test_multi_agent_apis_are_exact_on_unity(rig, api, scene, agents):
    # A scene reset carries unsent reward over, which the audit cannot know.
    audit = audited(api, rig(scene), leaks=True, group_reward=False)
    indices = {index for index, *_ in audit.kinds_of_ending()}
    # Edge's agent 3 is shown only if it spawns, and not if it succeeds an agent that has ended.
    assert len(indices - {3} if scene == "Edge" else indices) == agents


@pytest.mark.parametrize("version", VERSIONS)
def test_desync_on_unity_raises_or_pads(rig, version):
    with pytest.raises(mla_gym.UnalignedAgentsError, match='unaligned="pad"'):
        audited("vector", rig("Desync", version))
    audit = audited("vector", rig("Desync", version), unaligned="pad")
    assert audit.kinds_of_ending() == {(0, 13, False), (1, 20, True), (2, 30, True), (3, 4, False)}
    assert_no_episode_skipped(audit)


def test_group_rewards_and_successors_on_unity(rig, closing):
    env = closing(make("vector", rig("Teams"), behavior="Striker", unaligned="pad"))
    _, infos = env.reset(seed=0)
    totals, endings = np.zeros(3), 0
    for _ in range(100):
        _, rewards, terminated, truncated, infos = env.step(env.action_space.sample())
        assert (rewards == infos["own_reward"] + infos["group_reward"]).all()
        totals += infos["group_reward"]
        for row in np.flatnonzero(terminated | truncated):
            assert totals[row] == probes.vector_of(infos["final_obs"][row])[-1] > 0
            totals[row], endings = 0, endings + 1
    assert endings > 30


@pytest.mark.parametrize("version", VERSIONS)
def test_pixels_on_unity(rig, closing, version):
    def pattern(vector, height, width, channels):
        y, x, c = np.indices((height, width, channels))
        return (50 * c + 7 * y + 3 * x + 11 * vector[probes.ACTS] + 100 * vector[0]) % 256

    session = closing(mla_gym.connect(rig("Pixels", version)))
    steps = session.reset()
    for _ in range(12):
        decisions = steps["Pixels?team=0"].decisions
        for color, raw, gray, vector, exact in zip(
            *decisions.observations, decisions.unrounded[2], strict=True
        ):
            assert color.dtype == gray.dtype == np.uint8
            np.testing.assert_array_equal(color, pattern(vector, 36, 48, 3))
            np.testing.assert_allclose(raw, pattern(vector, 4, 5, 2) / 255, atol=1e-6)
            mean = pattern(vector, 10, 14, 3).mean(axis=-1)
            np.testing.assert_array_equal(gray[..., 1], np.rint(mean))
            np.testing.assert_allclose(exact[..., 1], mean / 255, atol=1e-6)
            assert gray[..., 0].any() == bool(vector[probes.ACTS])
        steps = session.step({"Pixels?team=0": np.zeros(len(decisions), int)})


def test_seed_and_settings_reach_unity_and_outlast_a_relaunch(rig, closing, tmp_path):
    env = closing(make("single", rig("Solo"), parameters={"level": 2.5}, log_folder=tmp_path))
    observation, _ = env.reset(seed=7)
    assert observation[-9:][probes.START] == ((7 * 1664525 + 1013904223) % 2**32 >> 8) / 2**24
    assert observation[-1] == 2.5
    assert "Time.timeScale = 20" in (tmp_path / "Player-0.log").read_text()
    assert env.reset(options={"parameters": {"level": 4}})[0][-1] == 4
    assert env.reset(seed=8)[0][-1] == 4
    env.step([1, 0])
    assert env.unwrapped.take_stats()["Solo/Acts"][-1][0] == 1
