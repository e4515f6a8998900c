"""Writing files so that nothing of the user's is overwritten, and nothing is left half written."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from mla_gym.errors import UsageError, warn

T = TypeVar("T")
_UNFINISHED = re.compile(r"\.\d+\..+\.(csv|json|onnx|png|safetensors)")


def claim(path: Path, create: Callable[[Path], T], *, is_folder: bool = False) -> tuple[Path, T]:
    """Create the first free one of name, name-2, name-3, ..., and its parents.

    `create` must raise `FileExistsError` for a name that is taken, so that nothing is overwritten
    even by a race.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    stem, suffix = (path.name, "") if is_folder else (path.stem, path.suffix)
    for number in itertools.count(2):
        try:
            return path, create(path)
        except FileExistsError:
            path = path.with_name(f"{stem}-{number}{suffix}")
    raise AssertionError("unreachable")


def claim_file(path: Path) -> Path:
    """Create an empty file as `claim` does, and return its path."""
    free, _ = claim(path, lambda each: each.touch(exist_ok=False))
    return free


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:  # or a power cut could leave an empty file in its place
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Refuse now a path at which a file could not be made later. Nothing is left behind."""
    folder = next(parent for parent in path.parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror}. Give another path.") from None


def store(path: Path, data: bytes) -> bool:
    """Replace a file that another program may hold open, and tell whether that worked.

    Windows lets nobody replace an open file, though some programs let others write into it.
    """
    try:
        if not _write(path, data):
            warn(f"'{path}' is open in another program, and was overwritten under it.")
    except PermissionError:
        warn(f"'{path}' is open in another program, so it is out of date. Close it there.")
        return False
    return True


def store_new(path: Path, data: bytes) -> None:
    """Write a file that nothing can do without, or else raise."""
    _write(path, data)


def _write(path: Path, data: bytes) -> bool:
    """Write a file, and tell whether it was replaced in one go."""
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(data)
    except PermissionError:
        path.write_bytes(data)
        return False
    return True


def is_unfinished(file: Path) -> bool:
    """Tell whether a file is one that `replacing` was writing when its process was killed."""
    return bool(_UNFINISHED.fullmatch(file.name))


def set_aside(path: Path) -> Path:
    """Rename a file, so that it is neither read again nor lost, and return its new path."""
    return path.replace(claim_file(path.with_name(f"{path.name}.set-aside")))


def name_aside(folder: Path) -> Path:
    """Return the first free one of name.old-1, name.old-2, ..., for a folder that must give way."""
    names = (Path(f"{folder}.old-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def remove_file(file: Path) -> None:
    """Remove a file, or warn that another program holds it."""
    try:
        file.unlink(missing_ok=True)
    except PermissionError:
        warn(f"'{file}' is open in another program, so it stays.")
