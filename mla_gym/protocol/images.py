"""An image's channels to and from the planes of PNG files, by Unity's channel mapping.

A mapping names the channel of each plane. -1 drops a plane; planes that share one are averaged.
"""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from mla_gym.errors import ProtocolError
from mla_gym.protocol import png
from mla_gym.steps import Array

MAX_IMAGE_VALUES = 2**27
"""The most values in one image: a 4096 x 4096 picture of eight channels."""

_BEST_DEFLATE_RATIO = 1032


def mapping_for(channels: int, frames: int = 1) -> tuple[int, ...]:
    """Return the mapping that Unity gives `frames` stacked frames of `channels` each."""
    inner = [0, 0, 0] if channels == 1 else list(range(channels))
    while len(inner) % 3:
        inner.append(-1)  # an unused plane of the frame's last file
    return tuple(c if c < 0 else c + frame * channels for frame in range(frames) for c in inner)


def encode_image(image: Array, mapping: Sequence[int]) -> bytes:
    """Encode uint8 (height, width, channels) as one file for every three entries of `mapping`."""
    planes = image[..., list(mapping)]
    planes[..., np.less(mapping, 0)] = 0
    return b"".join(png.encode_rgb(planes[..., i : i + 3]) for i in range(0, len(mapping), 3))


def decode_images(
    payloads: Sequence[bytes],
    shape: tuple[int, ...],
    mapping: Sequence[int],
    pool: Executor | None = None,
) -> Array:
    """Decode one image a payload into (images, height, width, channels).

    The result is uint8, or float32 from 0 to 1 if planes had to be averaged.
    """
    height, width, channels = shape
    if not 0 < height * width * max(channels, len(mapping)) <= MAX_IMAGE_VALUES:
        raise ProtocolError(f"a PNG image holds 1 to {MAX_IMAGE_VALUES} values, not {shape}")
    if mapping and sorted(set(mapping) - {-1}) != list(range(channels)):
        raise ProtocolError(f"the channel mapping {list(mapping)} does not fit {channels} channels")
    images = [png.split_pngs(payload) for payload in payloads]
    for files in images:
        for file in files:
            if (file.height, file.width) != (height, width):
                raise ProtocolError(
                    f"the PNG is {file.height} high and {file.width} wide, but the sensor declares "
                    f"{height} and {width}. ML-Agents cannot send a grid sensor that is not "
                    "square, compressed or not: give its Grid Size the same X and Z"
                )
            if len(file.deflated) * _BEST_DEFLATE_RATIO < height * width // 8:
                raise ProtocolError("the PNG holds fewer pixels than its header declares")
    planes = _decode_planes(images, height, width, mapping, channels, pool)
    return _mix(planes, mapping or mapping_for(channels), channels)


def _decode_planes(
    images: list[list[png.Png]],
    height: int,
    width: int,
    mapping: Sequence[int],
    channels: int,
    pool: Executor | None,
) -> Array:
    needed = len(mapping) or channels
    count = -(-needed // 3)
    if all(len(files) == count for files in images):
        rgb = png.decode_rgb([file for files in images for file in files], height, width, pool)
        rgb = rgb.reshape(len(images), count, height, width, 3)
        return rgb.transpose(0, 2, 3, 1, 4).reshape(len(images), height, width, 3 * count)
    planes = np.zeros((len(images), height, width, 3 * count), np.uint8)
    for out, files in zip(planes, images, strict=True):
        if mapping and len(files) > count:
            raise ProtocolError(f"{len(files)} PNG files came for a mapping of {needed} planes")
        if len(files) < count and all(file.has_alpha for file in files):
            found = np.concatenate([png.decode_any(file, "RGBA") for file in files], axis=-1)
        else:
            found = np.concatenate(png.decode_rgb(files[:count], height, width), axis=-1)
        missing = max(0, needed - found.shape[-1])
        if missing and not mapping:
            raise ProtocolError(f"the PNG data holds {found.shape[-1]} of {channels} channels")
        # Before 4.1, a stack sends too few black files for the frames it has not filled yet.
        out[..., missing:needed] = found[..., : needed - missing]
    return planes


def _mix(planes: Array, mapping: Sequence[int], channels: int) -> Array:
    sources: list[list[int]] = [[] for _ in range(channels)]
    for plane, channel in enumerate(mapping):
        if channel >= 0:
            sources[channel].append(plane)
    if all(len(source) == 1 for source in sources):
        picked = [source[0] for source in sources]
        return planes if picked == list(range(planes.shape[-1])) else planes.take(picked, axis=-1)
    mixed = np.zeros((*planes.shape[:-1], channels), np.float32)
    for channel, source in enumerate(sources):
        for plane in source:
            mixed[..., channel] += to_unit(planes[..., plane])
        mixed[..., channel] /= len(source)
    return mixed


def to_unit(image: Array) -> Array:
    """Return an image as float32 from 0 to 1. Only uint8 is scaled."""
    if image.dtype == np.uint8:
        return np.divide(image, 255, dtype=np.float32)
    return image.astype(np.float32, copy=False)


def to_bytes(image: Array) -> Array:
    """Return an image as uint8, rounding values that are given from 0 to 1."""
    if image.dtype == np.uint8:
        return image
    rounded: Array = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
    return rounded


def to_rgb(image: Array) -> Array:
    """Return a viewable uint8 copy of a sensor's image: of a stack, its newest frame."""
    newest = image[..., -3:] if image.shape[-1] % 3 == 0 else image[..., -1:].repeat(3, axis=-1)
    return to_bytes(newest).copy()
