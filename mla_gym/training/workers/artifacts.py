"""A build or a model on its way to the nodes of a cluster, through Ray's object store."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import filelock
import ray

from mla_gym.policies.onnx.model_file import read_model

# What Unity puts beside a player, apart from its data folder.
_BESIDE_A_PLAYER = ("*.so", "*.so.*", "*.dll", "*.dylib", "Data", "MonoBleedingEdge", "D3D12")


class _File(NamedTuple):
    """One file of an artifact. Its content is a reference, which a node fetches if it must."""

    name: PurePosixPath
    mode: int
    sha256: str
    content: Any


@dataclass(frozen=True)
class Artifact:
    """Some files of one folder.

    Attributes:
        folder: Where they lie on the trainer's machine.
        main: The one that the others belong to.
        files: All of them.
    """

    folder: str
    main: PurePosixPath
    files: list[_File]

    @classmethod
    def of_model(cls, path: Path) -> Self:
        """Pack a model, with any weights that it keeps in other files."""
        model, _ = read_model(path)
        file = _pack(path, path.parent, model.SerializeToString())
        return cls(str(path.parent), file.name, [file])

    @classmethod
    def of_build(cls, program: Path) -> Self:
        """Pack Unity's own files of a build, and none of what else lies in its folder."""
        folder = program.parent
        parts = {program, folder / f"{program.stem}_Data"}
        parts.update(path for pattern in _BESIDE_A_PLAYER for path in folder.glob(pattern))
        if bundle := next(
            (parent for parent in program.parents[:3] if parent.suffix == ".app"), None
        ):
            folder = bundle.parent
            parts = {bundle}
        files = [_pack(path, folder, path.read_bytes()) for path in _files_in(sorted(parts))]
        return cls(str(folder), PurePosixPath(program.relative_to(folder).as_posix()), files)

    def unpack(self, cache: Path) -> Path:
        """Return the main file on this node: at the trainer's path, or else in a cache."""
        if all(_is_at(Path(self.folder), file) for file in self.files):
            return Path(self.folder, self.main)
        listing = [(str(file.name), file.sha256) for file in self.files]
        folder = cache / hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                self._fetch(folder.with_suffix(".part")).rename(folder)
        return folder / self.main

    def _fetch(self, folder: Path) -> Path:
        shutil.rmtree(folder, ignore_errors=True)  # which a worker that died may have left
        for file in self.files:
            path = folder / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(ray.get(file.content))
            path.chmod(file.mode)
        return folder


def _pack(path: Path, folder: Path, content: bytes) -> _File:
    name = PurePosixPath(path.relative_to(folder).as_posix())
    return _File(name, path.stat().st_mode, hashlib.sha256(content).hexdigest(), ray.put(content))


def _files_in(parts: Iterable[Path]) -> Iterator[Path]:
    for part in parts:
        if part.is_dir():
            yield from _files_in(sorted(part.iterdir()))
        elif part.is_file():
            yield part


def _is_at(folder: Path, file: _File) -> bool:
    try:
        with (folder / file.name).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256
    except OSError:
        return False
