"""Paths as users give them, what really lies there, and names that are safe on any system."""

import os
import re
from pathlib import Path

_DEVICE_NAMES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)$")  # reserved on Windows
_REFUSED = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]|[. ]$')
_MOST_BYTES = 200  # of a file system's 255, which leaves room for a suffix and a temporary name

PathLike = str | os.PathLike[str]


def user_path(path: str | os.PathLike[str], start: str | Path = "") -> Path:
    """Return a path made absolute, with `~` expanded. An unknown `~name` stays as it is.

    A relative one counts from `start`, which is by default the working directory.
    """
    expanded = os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser would raise)
    return Path(start, expanded).absolute()


def impostor(start: bytes) -> str | None:
    """Say what a file is, to follow its name, if its first bytes show it to be a stand-in."""
    text = start.removeprefix(b"\xef\xbb\xbf")
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`."
    if text.startswith(b"fileFormatVersion:"):
        return "is Unity's .meta file. Use the file beside it, whose name lacks '.meta'."
    if text.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page. Download the raw file instead."
    return None


def safe_name(text: str) -> str:
    """Turn a name from a game or a file into one harmless part of a file name, on any system."""
    name = re.sub(r"[^\w-]+", "_", text.replace("?team=", "-team")).strip("_-")[:60] or "unnamed"
    return f"{name}_" if _DEVICE_NAMES.match(name) else name


def closest_name(text: str) -> str:
    """Return a name for a file or folder that changes only what Windows, macOS or Linux refuses."""
    short = text.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
    stem, dot, rest = _REFUSED.sub("_", short or "_").partition(".")
    if _DEVICE_NAMES.match(stem.rstrip()):
        stem += "_"
    return stem + dot + rest


def numbered_files(folder: Path, *suffixes: str) -> list[int]:
    """Return the numbers of the files that are named by a number and a suffix, in order."""
    stems = {file.name.removesuffix(end) for end in suffixes for file in folder.glob(f"*{end}")}
    return sorted(int(stem) for stem in stems if stem.isdecimal())
