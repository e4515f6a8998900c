"""PNG files as Unity sends them: one or more, back to back, three planes of the image in each.

libdeflate inflates a file's rows, and Pillow gets them uncompressed, only to undo their filters.
Pillow alone takes half as long again, and would accept surplus pixels.
"""

import io
import os
import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import deflate
import numpy as np
from PIL import Image

from mla_gym.errors import ProtocolError
from mla_gym.steps import Array

THREADS = min(os.cpu_count() or 1, 8)
"""How many threads, the caller's included, can share a batch. Inflating releases the GIL."""

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_HEAD = struct.Struct(">I4s")
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # bit depth, color type, compression, filter, interlace
_BYTES_AT_ONCE = 256 * 1024  # which still fits a core's cache
_BYTES_A_THREAD = 64 * 1024  # below this, waking a thread costs more than it saves


class Png(NamedTuple):
    """One file, with its chunks checked but its pixels not yet decoded."""

    height: int
    width: int
    format: bytes
    deflated: bytes
    file: bytes

    @property
    def has_alpha(self) -> bool:
        """Whether the file holds a fourth plane."""
        return self.format[1] == 6


def split_pngs(data: bytes) -> list[Png]:
    """Split concatenated files by walking their chunks, and verify each chunk's checksum."""
    files: list[Png] = []
    offset = 0
    while offset < len(data) or not files:
        png = _read_file(data, offset)
        files.append(png)
        offset += len(png.file)
    return files


def _read_file(data: bytes, start: int) -> Png:
    if not data.startswith(_SIGNATURE + b"\0\0\0\x0dIHDR", start):
        raise ProtocolError(f"no PNG file starts at byte {start} of its {len(data)}")
    view = memoryview(data)
    offset = start + len(_SIGNATURE)
    kind = b""
    pixels = []
    while kind != b"IEND":
        size, kind = _CHUNK_HEAD.unpack_from(data, offset) if offset + 8 <= len(data) else (0, b"")
        end = offset + 8 + size
        if end + 4 > len(data):
            raise ProtocolError(f"the PNG data is cut short after {len(data)} bytes")
        if zlib.crc32(view[offset + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ProtocolError(f"the PNG chunk at byte {offset} fails its checksum")
        if kind == b"IDAT":
            pixels.append(view[offset + 8 : end])
        offset = end + 4
    width, height, image_format = struct.unpack_from(">II5s", data, start + 16)
    return Png(height, width, image_format, b"".join(pixels), data[start:offset])


def decode_rgb(
    files: Sequence[Png], height: int, width: int, pool: Executor | None = None
) -> Array:
    """Decode files of one size into uint8 (files, height, width, 3), with `pool`'s help."""
    pixels = np.empty((len(files), height, width, 3), np.uint8)
    threads = max(1, min(THREADS if pool else 1, len(files), pixels.size // _BYTES_A_THREAD))

    plain = [index for index, file in enumerate(files) if file.format == _PLAIN_RGB]
    at_once = max(1, _BYTES_AT_ONCE // (3 * height * width))

    def decode_share(share: list[int]) -> None:
        for start in range(0, len(share), at_once):
            some = share[start : start + at_once]
            pixels[some] = _decode_plain([files[index] for index in some], height, width)

    shares = [plain[first::threads] for first in range(threads)]
    others = [pool.submit(decode_share, share) for share in shares[1:]] if pool else []
    decode_share(shares[0])
    for index, file in enumerate(files):
        if file.format != _PLAIN_RGB:
            pixels[index] = decode_any(file, "RGB")
    for other in others:
        other.result()
    return pixels


def _decode_plain(files: Sequence[Png], height: int, width: int) -> Array:
    """Undo the filters of several files as those of one tall image, in one call without the GIL.

    Ahead of each file stands a black row, which is what its first row's filter expects.
    """
    black_row = bytes(1 + 3 * width)
    rows = b"".join(part for file in files for part in (black_row, _inflate(file)))
    stored = bytes(deflate.zlib_compress(rows, 0))
    try:
        image = Image.frombytes("RGB", (width, len(files) * (1 + height)), stored, "zip", "RGB")
    except ValueError:
        raise ProtocolError("the PNG has a row with an unknown filter") from None
    return np.frombuffer(image.tobytes(), np.uint8).reshape(-1, 1 + height, width, 3)[:, 1:]


def _inflate(png: Png) -> bytearray:
    """Return the filtered rows, each after a byte that names its filter."""
    size = png.height * (1 + 3 * png.width)
    try:
        rows = deflate.zlib_decompress(png.deflated, size)
    except deflate.DeflateError:
        raise ProtocolError(
            "the PNG's pixels are damaged, or more than its header declares"
        ) from None
    if len(rows) < size:
        raise ProtocolError("the PNG holds fewer pixels than its header declares")
    return rows


def decode_any(png: Png, mode: str) -> Array:
    """Decode a file of any color type, as custom sensors may write, to "RGB" or "RGBA"."""
    if png.format[0] > 8:
        raise ProtocolError("the PNG has 16 bits a channel; only 8 are supported")
    try:
        with Image.open(io.BytesIO(png.file), formats=["PNG"]) as image:
            return np.asarray(image.convert(mode))
    except (OSError, ValueError, SyntaxError) as error:
        raise ProtocolError(f"the PNG cannot be decoded ({error})") from None


def encode_rgb(pixels: Array) -> bytes:
    """Encode uint8 (height, width, 3) as one file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
