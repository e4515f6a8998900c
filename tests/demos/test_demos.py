import json
import struct
import subprocess
import warnings

import gymnasium as gym
import numpy as np
import probes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import BRAIN, PAIRS, PICTURE, mutations, pair, unity_file

import mla_gym
from mla_gym import BrainParameters, DemoError, MLAGymWarning, read_demo, wrappers
from mla_gym.protocol import png
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import varint


def record(scene, path, steps=12, close=True):
    """Record random play. Return the wrapper, and each episode's (observation, action, reward)s."""
    env = wrappers.RecordDemo(
        gym.make(scene) if isinstance(scene, str) else mla_gym.UnityEnv(scene), path
    )
    observation, episodes = env.reset(seed=0)[0], [[]]
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample()
        after, reward, *ends, _ = env.step(action)
        episodes[-1].append((observation, action, reward))
        observation = after
        if any(ends):
            observation = env.reset()[0]
            episodes.append([])
    if close:
        env.close()
    return env, [episode for episode in episodes if episode]


def row(batch, index):
    return {k: v[index] for k, v in batch.items()} if isinstance(batch, dict) else batch[index]


@pytest.mark.parametrize("scene", [probes.Echo, probes.Masked, probes.Cameras, "CartPole-v1"])
def test_what_was_recorded_is_read_back(tmp_path, scene):
    env, played = record(scene, tmp_path / "a.demo", 22)
    demo = read_demo(env.path)
    assert [len(episode) for episode in demo.episodes] == [len(episode) for episode in played]
    assert demo.episodes[0].terminated
    for episode, steps in zip(demo.episodes, played, strict=True):
        for index, (observation, action, reward) in enumerate(steps):
            np.testing.assert_equal(row(episode.observations, index), observation)
            np.testing.assert_equal(row(episode.actions, index), action)
            assert episode.rewards[index] == pytest.approx(reward)
    assert demo.masks.all() == (scene is not probes.Masked)


def test_a_killed_recording_is_readable_and_none_is_overwritten(tmp_path):
    first, _ = record(probes.Masked, tmp_path / "a.demo", 6, close=False)
    with pytest.warns(MLAGymWarning, match="never closed"):
        demo = read_demo(first.path)
    assert (len(demo.episodes[0]), demo.alignment) == (6, "same")
    first.close()
    second, _ = record(probes.Masked, tmp_path / "a.demo", 3)
    assert second.path.name == "a-2.demo"
    (tmp_path / "a.demo.meta").write_text("fileFormatVersion: 2")
    assert [len(episode) for episode in read_demo(tmp_path).episodes] == [6, 3]
    record(probes.Echo, tmp_path / "b.demo")
    with pytest.raises(DemoError, match="differ"):
        read_demo(tmp_path)


def test_alignment_is_detected_and_can_be_overridden(tmp_path):
    def actions(path, **settings):
        return [episode.actions.tolist() for episode in read_demo(path, **settings).episodes]

    path = unity_file(tmp_path / "a.demo", BRAIN, PAIRS)
    assert actions(path) == [[1, 2], [3]]
    assert actions(path, alignment="same") == [[0, 1], [0]]
    assert actions(unity_file(path, BRAIN, PAIRS, trailer=False)) == [[0, 1], [0]]
    with pytest.warns(MLAGymWarning, match="never closed"):
        assert actions(unity_file(path, BRAIN, PAIRS, count=0, trailer=False)) == [[1, 2], [3]]


def test_a_header_that_ran_over_the_brain_is_repaired(tmp_path):
    path = unity_file(tmp_path / "a.demo", BRAIN, PAIRS[:1] * 16384, name="Sixteen letters!")
    assert path.read_bytes()[0] == 33
    assert len(read_demo(path)) == 16384


def test_odd_values_are_read_and_reported(tmp_path):
    path = unity_file(tmp_path / "a.demo", BRAIN, [pair(np.nan, [9, 4]), pair(0, [0, 1])])
    with pytest.warns(MLAGymWarning):
        demo = read_demo(path)
    assert demo.actions.tolist() == [[9, 4], [0, 1]]
    for problem, words in zip(
        demo.problems, ["holds more", "non-finite", "out of range"], strict=True
    ):
        assert words in problem
    with pytest.warns(MLAGymWarning, match="no entries"):
        assert read_demo(unity_file(path, BRAIN, [])).episodes == []


@pytest.mark.parametrize("release", ["0.10", "0.11"])
def test_bare_entries(tmp_path, release):
    brain, data = (
        BrainParameters(1, 2, vector_action_size=[4], brain_name="Old"),
        png.encode_rgb(PICTURE),
    )
    image = {
        "observations": [
            wire.Observation(shape=[5, 4, 3], compression=1, png=data).SerializeToString()
        ]
    }
    if release == "0.10":
        brain.camera_resolutions, image = (
            [BrainParameters.Resolution(5, 4)],
            {"legacy_images": [data]},
        )
    entries = [
        wire.Record(
            legacy_vector=struct.pack("<2f", 0, n),
            legacy_action=struct.pack("<f", n),
            done=n == 1,
            **image,
        )
        for n in range(4)
    ]
    demo = read_demo(unity_file(tmp_path / "a.demo", brain.to_proto(), entries))
    np.testing.assert_array_equal(demo.observations[0][3], PICTURE)
    first, second = demo.episodes
    assert (first.final_observation, second.actions.tolist()) == (None, [2, 3])
    assert second.observations["obs_1"][:, 1].tolist() == [1, 2]


def test_a_last_action_that_an_old_file_lost_is_not_made_up(tmp_path):
    entries = [
        wire.Record(
            legacy_vector=bytes(4), legacy_action=struct.pack("<f", a), reward=a + 1, done=not a
        )
        for a in (1, 2, 3, 0, 0)
    ]
    brain = BrainParameters(vector_action_size=[4]).to_proto()
    long, short = read_demo(unity_file(tmp_path / "a.demo", brain, entries)).episodes
    assert (long.actions.tolist(), long.rewards.tolist()) == ([2, 3], [3, 5])
    assert (len(short), short.total_reward) == (0, 1)


def test_impostors_and_vast_sizes_are_refused(tmp_path):
    path = tmp_path / "a.demo"
    vast = wire.Observation(shape=[3, 50000, 50000], dimension_properties=[1, 2, 2], compression=1)
    with pytest.raises(DemoError, match="past"):
        read_demo(
            unity_file(
                path, BRAIN, [wire.DemoEntry(record={"observations": [vast.SerializeToString()]})]
            )
        )
    start = unity_file(path, BRAIN, [], count=0, trailer=False).read_bytes()
    for content, words in [
        (start + varint(2**40), "256 MiB"),
        (b"version https://git-lfs.github", "Git LFS"),
        (b"", "empty"),
    ]:
        path.write_bytes(content)
        with pytest.raises(DemoError, match=words):
            read_demo(path)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    return [
        record(scene, folder / "a.demo", 7)[0].path for scene in (probes.Masked, probes.Cameras)
    ]


@settings(max_examples=500)
@given(st.data())
def test_damaged_recordings_give_whole_entries_or_our_error(recordings, data):
    source = data.draw(st.sampled_from(recordings))
    intact, path = source.read_bytes(), source.with_name("damaged.demo")
    cut = data.draw(st.booleans())
    path.write_bytes(
        intact[: data.draw(st.integers(0, len(intact) - 1))]
        if cut
        else data.draw(mutations(intact))
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MLAGymWarning)
            demo = read_demo(path)
    except DemoError:
        assert not cut or path.stat().st_size < 80
        return
    assert all(len(values) == len(demo) for values in demo.observations)
    if cut:
        assert demo.problems
        for found, whole in zip(demo.observations, read_demo(source).observations, strict=False):
            np.testing.assert_array_equal(found, whole[: len(demo)])


OFFICIAL_READER = """
import json, sys
from google.protobuf.internal.decoder import _DecodeVarint32
from mlagents_envs import rpc_utils
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
data, offset, parts, rows = open(sys.argv[1], "rb").read(), 33, [], []
while offset < len(data):
    size, start = _DecodeVarint32(data, offset)
    offset = start + size
    parts.append(data[start:offset])
brain = BrainParametersProto.FromString(parts[0])
for pair in map(AgentInfoActionPairProto.FromString, parts[1:]):
    spec = rpc_utils.behavior_spec_from_proto(brain, pair.agent_info)
    batch = rpc_utils.steps_from_proto([pair.agent_info], spec)[pair.agent_info.done]
    action = [*pair.action_info.continuous_actions, *pair.action_info.discrete_actions]
    rows.append([[o[0].tolist() for o in batch.obs], action])
print(json.dumps(rows))
"""


def test_the_official_decoder_finds_each_action_beside_its_observation(peer, tmp_path):
    env, (steps,) = record(probes.Cameras, tmp_path / "a.demo", 5)
    entries = json.loads(subprocess.check_output([peer, "-c", OFFICIAL_READER, env.path]))
    for (observation, action, _), (sensors, stored) in zip(steps, entries[:-1], strict=True):
        assert stored == probes.flat_action(action).tolist()
        for ours, theirs in zip(observation.values(), sensors, strict=True):
            ours = ours / 255 if ours.dtype == np.uint8 else ours
            np.testing.assert_allclose(
                theirs, ours.transpose(2, 0, 1) if ours.ndim == 3 else ours, atol=1e-6
            )


def test_a_recording_has_the_spaces_of_its_env(tmp_path):
    with wrappers.RecordDemo(mla_gym.UnityEnv("Arena"), tmp_path / "a.demo") as env:
        env.reset()
        env.step(env.action_space.sample())
    demo = mla_gym.read_demo(env.path)
    assert (demo.observation_space, demo.action_space) == (env.observation_space, env.action_space)
