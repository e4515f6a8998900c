"""The fast decoder and encoder against plain ones, and against damaged input."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import PICTURE, mutations

from mla_gym import Actions, ActionSpec, MLAGymError, ObservationSpec, ProtocolError, UsageError
from mla_gym.protocol import images, player_codec, png
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import ActionWriter, write_brain
from mla_gym.protocol.observations import write_observation
from mla_gym.protocol.trainer_codec import TrainerCodec

NAME = "Test?team=0"


def greeted(package="4.1.0", protocol="1.5.0", dtype="uint8", order=None):
    hello = wire.PlayerHello(communication_version=protocol, package_version=package)
    trainer = TrainerCodec(dtype, order)
    trainer.greet(envelope(wire.Output(hello=hello)), 0, 1)
    return trainer


def envelope(output):
    return wire.Envelope(header=wire.Header(status=200), output=output).SerializeToString()


def request(records, brain=None):
    output = wire.Output()
    output.hello.brains.append(brain or write_brain(NAME, ActionSpec(0, (2, 1))))
    output.report.behaviors.add(name=NAME, value=wire.RecordList(records=records))
    return envelope(output)


def one(observation, trainer=None):
    steps, _ = (trainer or greeted()).read(
        request([wire.Record(observations=[observation.SerializeToString()])])
    )
    return steps[NAME].decisions.observations[0][0]


def pillow(data):
    with Image.open(io.BytesIO(data)) as image:
        return np.asarray(image.convert("RGB"))


def plain_observation(raw):
    message = wire.Observation.FromString(raw)
    if message.compression:
        files = [b"\x89PNG" + part for part in message.png.split(b"\x89PNG")[1:]]
        planes = np.dstack([pillow(file) for file in files]).astype(float)
        mapping = np.array(message.channel_mapping)
        return np.rint(
            np.dstack([planes[..., mapping == c].mean(-1) for c in range(message.shape[0])])
        )
    values = np.reshape(
        struct.unpack(f"<{len(message.floats.data) // 4}f", message.floats.data), message.shape
    )
    return values.transpose(1, 2, 0) if values.ndim == 3 else values


def assert_equals_plain_decoding(steps, data):
    (entry,) = wire.Envelope.FromString(data).output.report.behaviors
    for done, batch in enumerate(steps[entry.name]):
        records = [(place, r) for place, r in enumerate(entry.value.records) if r.done == done]
        assert len(batch) == len(records)
        for row, (place, r) in enumerate(records):
            scalars = (
                batch.order,
                batch.agent_ids,
                batch.rewards,
                batch.group_ids,
                batch.group_rewards,
                batch.truncated,
            )
            expected = [place, r.id, r.reward, r.group_id, r.group_reward, r.max_step_reached]
            assert [column[row] for column in scalars] == expected
            if batch.masks.size:
                assert batch.masks[row].tolist() == [
                    not f for f in r.forbidden or bytes(batch.masks.shape[1])
                ]
            for column, raw in zip(batch.observations, r.observations, strict=True):
                np.testing.assert_array_equal(column[row], plain_observation(raw))


@st.composite
def requests(draw):
    sizes = st.integers(1, 5)
    sensors = st.one_of(
        st.builds(ObservationSpec.vector, st.integers(0, 40), name=st.sampled_from(["", "é"])),
        st.builds(ObservationSpec.variable_length, sizes, sizes),
        st.builds(ObservationSpec.visual, sizes, sizes, sizes, compressed=st.booleans()),
    )
    specs, rng = (
        draw(st.lists(sensors, max_size=3)),
        np.random.default_rng(draw(st.integers(0, 99))),
    )
    floats, ints = st.sampled_from([0, 0.5, -3]), st.sampled_from([0, 1, 300, -7])
    records = []
    for _ in range(draw(st.integers(1, 5))):
        observations = [
            write_observation(
                s,
                rng.random(s.shape, np.float32),
                images.mapping_for(s.shape[-1]) if s.compressed else None,
            )
            for s in specs
        ]
        fields = {"id": ints, "group_id": ints, "reward": floats, "group_reward": floats}
        fields |= {"done": st.booleans(), "max_step_reached": st.booleans()}
        fields |= {"forbidden": st.sampled_from([b"", b"\1\0\0", b"\0\1\0"])}
        records.append(
            wire.Record(observations=observations, **draw(st.fixed_dictionaries(fields)))
        )
    return request(records)


@settings(max_examples=200)
@given(requests())
def test_fast_decoder_equals_the_plain_one(data):
    assert_equals_plain_decoding(greeted().read(data)[0], data)


@settings(max_examples=600)
@given(st.data())
def test_mutated_requests_give_the_right_arrays_or_our_error(data):
    intact, trainer = data.draw(requests()), greeted()
    damaged = data.draw(mutations(intact))
    trainer.read(intact)
    try:
        steps, _ = trainer.read(damaged)
    except MLAGymError:
        return
    entries = wire.Envelope.FromString(damaged).output.report.behaviors
    if [entry.name for entry in entries] == [NAME]:
        assert_equals_plain_decoding(steps, damaged)


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_first_request_raises_only_our_errors(data):
    try:
        steps, _ = greeted().read(data.draw(mutations(data.draw(requests()))))
    except MLAGymError:
        return
    assert all(np.isfinite(batch.rewards).all() for both in steps.values() for batch in both)


@given(
    st.integers(0, 40),
    st.lists(st.sampled_from([1, 2, 128, 129, 20000]), max_size=3),
    st.booleans(),
)
def test_fast_encoder_equals_the_plain_one(size, branches, legacy):
    spec, rng = ActionSpec(size, branches), np.random.default_rng(size)
    indices = np.vstack(
        [rng.integers(0, branches or 1, (2, len(branches))), np.subtract(branches, 1)]
    )
    actions = Actions(rng.normal(size=(3, size)).astype(np.float32), indices.astype(np.int32))
    plain = wire.ActionList()
    for continuous, discrete in zip(*actions, strict=True):
        if legacy:
            plain.actions.add(
                legacy=struct.pack(f"<{size + len(branches)}f", *continuous, *discrete)
            )
        else:
            plain.actions.add(continuous=struct.pack(f"<{size}f", *continuous), discrete=discrete)
    writer = ActionWriter(NAME, spec, legacy)
    writer.write(actions.take(slice(2)))
    (entry,) = wire.Orders.FromString(bytes(writer.write(actions))).behaviors
    assert (entry.name, wire.ActionList.FromString(entry.value)) == (NAME, plain)


def test_replies_are_the_documented_bytes():
    assert greeted().write({}, b"").hex() == "0a0308c8011a020a00"
    assert greeted().write(None, b"").hex() == "0a0308c8011a040a022001"
    assert player_codec.READY.hex() == "0a0308c801"
    with pytest.raises(UsageError, match="4 MiB"):
        greeted().write({}, bytes(4 * 2**20))


def test_packages_before_1_7_use_the_deprecated_action_fields():
    trainer = greeted("1.0.8", "1.0.0")
    trainer.read(request([wire.Record()], wire.Brain(name=NAME, legacy_action_sizes=[3, 2])))
    assert trainer.specs[NAME].action_spec == ActionSpec(0, (3, 2))
    reply = trainer.write({NAME: Actions(np.zeros((1, 0), np.float32), np.array([[2, 1]]))}, b"")
    (action,) = wire.ActionList.FromString(
        wire.Envelope.FromString(reply).input.orders.behaviors[0].value
    ).actions
    assert action == wire.Action(legacy=struct.pack("<2f", 2, 1))


@pytest.mark.parametrize("version", ["0.15.0", "API-14", "2.0.0"])
def test_other_protocol_versions_are_refused(version):
    with pytest.raises(ProtocolError, match=version):
        greeted(protocol=version)


@pytest.mark.parametrize(
    ("package", "order", "shape", "written"),
    [
        ("1.9.1-preview", None, (3, 4, 2), "hwc"),
        ("3.0.0-exp.1", None, (2, 3, 4), "hwc"),
        ("4.0.0", None, (2, 3, 4), "hwc"),
        ("4.0.1", None, (2, 3, 4), "chw"),
        ("4.0.0", "chw", (2, 3, 4), "chw"),
        ("4.1.0", "hwc", (2, 3, 4), "hwc"),
    ],
)
def test_float_images_come_out_channel_last(package, order, shape, written):
    image = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    floats = wire.Floats(data=(image if written == "hwc" else image.transpose(2, 0, 1)).tobytes())
    found = one(wire.Observation(shape=shape, floats=floats), greeted(package, order=order))
    np.testing.assert_array_equal(found, image)


def test_gray_is_the_mean_of_the_colors():
    gray = wire.Observation(shape=(1, 4, 5), compression=1, png=png.encode_rgb(PICTURE))
    red, green, blue = (PICTURE.astype(np.float32) / 255).transpose(2, 0, 1)
    np.testing.assert_array_equal(
        one(gray, greeted(dtype="float32"))[..., 0], (red + green + blue) / 3
    )
    np.testing.assert_array_equal(one(gray)[..., 0], np.rint(PICTURE.mean(-1)))


def test_a_stack_short_of_black_files_is_filled_from_the_front():
    newest = np.dstack([PICTURE, PICTURE[..., :1]])
    data = png.encode_rgb(0 * PICTURE) + images.encode_image(newest, images.mapping_for(4))
    found = images.decode_images([data], (4, 5, 8), images.mapping_for(4, frames=2))[0]
    np.testing.assert_array_equal(found, np.dstack([0 * newest, newest]))


@pytest.mark.parametrize(("mode", "channels"), [("RGBA", 3), ("RGBA", 4), ("P", 3), ("L", 3)])
def test_other_png_color_types(mode, channels):
    image, buffer = Image.fromarray(PICTURE).convert(mode), io.BytesIO()
    image.save(buffer, "PNG")
    found = images.decode_images([buffer.getvalue()], (4, 5, channels), ())[0]
    np.testing.assert_array_equal(found, np.asarray(image.convert("RGBA"))[..., :channels])


def test_compression_may_differ_between_records():
    spec = ObservationSpec.visual(4, 5, 3)
    records = [
        wire.Record(observations=[write_observation(spec, PICTURE, m)]) for m in ((0, 1, 2), None)
    ]
    steps, _ = greeted().read(request(records))
    np.testing.assert_array_equal(steps[NAME].decisions.observations[0], [PICTURE, PICTURE])


def test_large_batches_decode_on_threads_to_the_same_pixels():
    pictures = (
        np.random.default_rng(0).integers(0, 9, (37, 96, 128, 3), np.uint8).cumsum(1, np.uint8)
    )
    with ThreadPoolExecutor() as pool:
        found = images.decode_images([*map(png.encode_rgb, pictures)], (96, 128, 3), (), pool)
    np.testing.assert_array_equal(found, pictures)


@pytest.mark.parametrize("first_filter", range(5))
def test_a_file_in_a_batch_takes_nothing_from_the_one_before(first_filter):
    rows = np.random.default_rng(0).integers(0, 256, (4, 16), np.uint8)
    rows[:, 0] = first_filter, 2, 3, 4
    intact, chunk = png.encode_rgb(PICTURE), b"IDAT" + zlib.compress(rows.tobytes())
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    file = intact[:33] + framed + intact[-12:]
    found = images.decode_images([intact, file, file], (4, 5, 3), ())
    np.testing.assert_array_equal(found, [PICTURE, *[np.asarray(Image.open(io.BytesIO(file)))] * 2])


@settings(max_examples=400)
@given(mutations(2 * png.encode_rgb(PICTURE)))
def test_mutated_pngs_give_the_right_pixels_or_our_error(data):
    try:
        found = images.decode_images([data], (4, 5, 6), ())
    except ProtocolError:
        return
    np.testing.assert_array_equal(found[0], np.dstack([PICTURE, PICTURE]))


@pytest.mark.parametrize("rows", [bytes(3 * 16), bytes(5 * 16), b"\x09" * (4 * 16)])
def test_pixels_that_contradict_a_valid_header_are_refused(rows):
    intact, chunk = png.encode_rgb(PICTURE), b"IDAT" + zlib.compress(rows)
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    with pytest.raises(ProtocolError):
        images.decode_images([intact[:33] + framed + intact[-12:]], (4, 5, 3), ())
