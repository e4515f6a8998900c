"""Reading `.demo` files and folders."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mla_gym import spaces
from mla_gym.demos.container import Container, read_container
from mla_gym.demos.demo import Alignment, Demo, Layout, split_episodes
from mla_gym.demos.entries import read_entries, recorded_actions
from mla_gym.demos.image_order import as_channel_first, detect_order
from mla_gym.errors import DemoError, OptionError, ProtocolError, UsageError, warn
from mla_gym.files.paths import user_path
from mla_gym.options import parse_option
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import read_action_spec, read_actions
from mla_gym.protocol.brain import BrainParameters
from mla_gym.protocol.observations import ImageRules
from mla_gym.protocol.records import RecordReader
from mla_gym.specs import ActionSpec, BehaviorSpec, ImageDtype, ImageOrder, bare_name
from mla_gym.steps import Actions, AgentBatch, Array


class _File(NamedTuple):
    path: Path
    behavior: str
    spec: BehaviorSpec
    batch: AgentBatch
    dones: Array
    actions: Actions
    layout: Layout
    problems: list[str]


def read_demo(
    path: str | os.PathLike[str],
    image_dtype: ImageDtype = "uint8",
    *,
    image_order: ImageOrder | None = None,
    alignment: Alignment | None = None,
) -> Demo:
    """Read a recording of any ML-Agents release, or all those in a folder, in order of name.

    A file that is cut short or was never closed gives its whole entries. That, and values that are
    not finite or out of range, come as warnings and in `Demo.problems`.

    Args:
        path: A `.demo` file or a folder.
        image_dtype: What PNG sensors become, as for the envs.
        image_order: How the floats of an uncompressed image declared channel-first are ordered:
            "hwc" if recorded with packages 3.0 to 4.0.0, "chw" if with later ones. Left out, it is
            taken from the pictures, where they show it plainly.
        alignment: Which entry holds the action chosen for an observation: the "next", as Unity
            writes, or the "same". Left out, it is detected.

    Raises:
        DemoError: If a file is not a recording, is damaged, disagrees with the others, or
            needs `image_order`.
    """
    parse_option("image_dtype", image_dtype)
    parse_option("image_order", image_order)
    if alignment not in (None, "next", "same"):
        raise OptionError(f"`alignment` must be 'next' or 'same'; got {alignment!r}.")
    rules = ImageRules(image_dtype, image_order)
    paths, problems = _list_files(user_path(path))
    files = [_read_file(each, rules) for each in paths]
    problems += [f"'{file.path}' {problem}" for file in files for problem in file.problems]
    files = [file for file in files if len(file.dones)] or files[:1]
    first = files[0]
    for file in files[1:]:
        if _form(file) != _form(first):
            raise DemoError(
                f"'{first.path}' and '{file.path}' differ in behavior, sensors or actions: "
                f"{_form(first)} and {_form(file)}. Read them one by one, or move one away."
            )
    batch = AgentBatch.join([file.batch for file in files])
    episodes, start = [], 0
    for file in files:
        part = batch.take(slice(start, start := start + len(file.dones)))
        layout = file.layout._replace(alignment=alignment or file.layout.alignment)
        episodes += split_episodes(first.spec, part, file.dones, file.actions, layout)
    for problem in problems:
        warn(problem)
    alignments = {alignment or file.layout.alignment for file in files}
    dones = np.concatenate([file.dones for file in files])
    actions = Actions.join([file.actions for file in files])
    return Demo(
        behavior=first.behavior,
        spec=first.spec,
        observations=batch.observations,
        actions=spaces.pack_actions(first.spec.action_spec, actions),
        rewards=batch.rewards,
        group_rewards=batch.group_rewards,
        dones=dones,
        truncations=batch.truncated & dones,
        masks=batch.masks,
        episodes=episodes,
        alignment=alignments.pop() if len(alignments) == 1 else "mixed",
        problems=tuple(problems),
    )


def recorded_behavior(path: str | os.PathLike[str]) -> str:
    """Return the name of the behavior in a recording, or in the first one of a folder."""
    (first, *_), _ = _list_files(user_path(path))
    with _naming(first):
        return read_container(first).brain.name


def _list_files(path: Path) -> tuple[list[Path], list[str]]:
    if not path.is_dir():
        return [path], []
    # macOS leaves "._name" files on foreign drives. Numbers sort by value, so that 9 precedes 10.
    found = [p for p in path.iterdir() if p.suffix.lower() == ".demo" and p.name[:2] != "._"]
    found.sort(key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.stem))
    empty = [file for file in found if file.is_file() and not file.stat().st_size]
    if len(empty) == len(found):
        raise DemoError(f"The folder '{path}' holds no .demo recordings. Subfolders are not read.")
    return [f for f in found if f not in empty], [f"'{f}' is empty and skipped." for f in empty]


def _form(file: _File) -> tuple[object, ...]:
    sensors = [(s.shape, s.dtype) for s in file.spec.observation_specs]
    return bare_name(file.behavior), sensors, str(file.spec.action_spec)


def _read_file(path: Path, rules: ImageRules) -> _File:
    with _naming(path):
        return _decode(path, read_container(path), rules)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn what goes wrong in reading a file into a `DemoError` that names it."""
    try:
        yield
    except OSError as error:
        raise DemoError(f"Cannot read the recording '{path}': {error.strerror}.") from None
    except DemoError as error:
        raise DemoError(f"'{path}' ", *error.parts) from None
    except (ProtocolError, UsageError) as error:
        raise DemoError(f"'{path}' is damaged. {error}") from None
    except MemoryError:
        raise DemoError(f"'{path}' does not fit in memory once its images are decoded.") from None


def _decode(path: Path, container: Container, rules: ImageRules) -> _File:
    brain, problems = container.brain, _framing_problems(container)
    entries = read_entries(container.entries, brain)
    declared = read_action_spec(brain)
    action_spec = recorded_actions(declared, entries.actions)
    if action_spec != declared:
        problems.append(f"declares {declared} but holds more, read as {action_spec}.")
    if misfits := [
        r for r in entries.records if len(r.forbidden) not in (0, action_spec.mask_size)
    ]:
        problems.append(f"has {len(misfits)} action masks of the wrong length; they are ignored.")
        for record in misfits:
            record.forbidden = b""
    if entries.records:
        if brain.mla_gym_format:
            rules = dataclasses.replace(rules, order="chw")
        spec, batch, done = _read_records(brain.name, action_spec, entries.records, rules)
    else:
        legacy = BrainParameters.from_proto(brain).to_behavior_spec()
        spec = BehaviorSpec(legacy.observation_specs, action_spec)
        batch, done = AgentBatch.empty(spec), ()
    actions = read_actions(action_spec, entries.actions)
    problems += _value_problems(spec, batch, actions)
    dones = np.array(done, bool)
    layout = _detect_layout(container, entries.bare, actions.take(dones))
    return _File(path, brain.name, spec, batch, dones, actions, layout, problems)


def _read_records(
    behavior: str, actions: ActionSpec, records: list[wire.Record], rules: ImageRules
) -> tuple[BehaviorSpec, AgentBatch, tuple[bool, ...]]:
    """Read a file's records. If nobody has stated the order of its images, they must show it."""
    reader = RecordReader(behavior, actions, records[0], rules)
    batch, done = reader.read(records)
    sensors = zip(reader.spec.observation_keys, reader.sensors, batch.observations, strict=True)
    images = {key: values for key, sensor, values in sensors if sensor.order_matters}
    if not rules.order and detect_order(images) == "chw":
        for values in images.values():
            values[:] = as_channel_first(values).copy()
    return reader.spec, batch, done


def _detect_layout(container: Container, bare: bool, endings: Actions) -> Layout:
    brain = container.brain
    if bare:
        return Layout("next", shared_endings=True, blank_endings=not any(map(np.any, endings)))
    if container.has_trailer:
        return Layout("next")
    if brain.legacy_vector_size or brain.legacy_stacks or brain.legacy_cameras:
        return Layout("same", shared_endings=True)  # a bare file that a script has converted
    # Unity leaves out the trailer only if it never gets to close the file.
    closed = 0 < container.header.entries == len(container.entries) and not container.leftover
    return Layout("same" if brain.mla_gym_format or closed else "next")


def _framing_problems(container: Container) -> list[str]:
    stated, found, left = container.header.entries, len(container.entries), container.leftover
    rest = f" Its last {left} bytes are no whole entry." if left else ""
    if not found:
        return [f"holds no entries: it is an empty recording, or cut short.{rest}"]
    if not stated:
        return [f"was never closed. Its {found} whole entries are read.{rest}"]
    if found != stated or left:
        what = "is cut short" if found < stated else "disagrees with its header"
        return [f"{what}: it states {stated} entries, and {found} whole ones are read.{rest}"]
    return []


def _value_problems(spec: BehaviorSpec, batch: AgentBatch, actions: Actions) -> list[str]:
    sensors = [f"sensor {key!r}" for key in spec.observation_keys]
    names = ["the rewards", "the group rewards", "the continuous actions", *sensors]
    columns = [batch.rewards, batch.group_rewards, actions.continuous, *batch.observations]
    problems = [
        f"has {count} non-finite values (NaN or infinity) in {name}."
        for name, values in zip(names, columns, strict=True)
        if values.dtype.kind == "f" and (count := np.count_nonzero(~np.isfinite(values)))
    ]
    outside = (actions.discrete < 0) | (actions.discrete >= spec.action_spec.discrete_branches)
    if outside.any():
        problems.append(
            f"has {np.count_nonzero(outside)} discrete actions out of range for its "
            f"{spec.action_spec}. They are kept as recorded."
        )
    return problems
