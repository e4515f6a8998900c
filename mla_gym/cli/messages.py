"""The library's errors, warnings and log on the command line, with flags in place of options."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

from mla_gym.cli.output import note, paragraph
from mla_gym.errors import Mention, Message
from mla_gym.options import FLAGS

# Arguments that are flags of some commands only.
_OWN_FLAGS = {
    "train": {
        "algorithm": "--algorithm",
        "behavior": "--behavior",
        "demo": "--demo",
        "eval_episodes": "--eval-episodes",
        "initialize_from": "--initialize-from",
        "minutes": "--minutes",
        "out": "--out",
        "overrides": "--set",
        "ray": "--ray",
        "resume": "--resume",
        "steps": "--steps",
        "until_return": "--until-return",
        "max_restarts": "--max-restarts",
        "num_instances": "--instances",
        "policies": "--opponent",
    },
    "compare": {
        "max_steps": "--max-steps",
        "plot": "--plot",
        "scene": "--scene",
        "policies": "--opponent",
    },
    "tune": {
        "algorithm": "--algorithm",
        "behavior": "--behavior",
        "out": "--out",
        "overrides": "--set",
        "policies": "--opponent",
        "ray": "--ray",
        "search": "--search",
        "self_play": "--self-play",
        "stack": "--stack",
        "instances": "--instances",
        "eval_episodes": "--eval-episodes",
        "initialize_from": "--initialize-from",
        "steps": "--steps",
    },
    "export": {
        "behavior": "--behavior",
        "out": "--out",
        "package": "--package",
        "step": "--step",
        "levels": "--levels",
    },
    "run": {
        "max_steps": "--max-steps",
        "policies": "--policy",
        "record": "--record",
        "video": "--video",
    },
}


def in_flags(message: object, command: str | None = None) -> str:
    """Return a message's text, in which each option that it names is a flag of the command."""
    flags = {name: flag.name for name, flag in FLAGS.items()} | _OWN_FLAGS.get(command or "", {})

    def text_of(part: object) -> str:
        if not (isinstance(part, Mention) and part.option in flags):
            return str(part)
        has_value = part.value is not None and part.value is not True
        return f"{flags[part.option]} {part.value}" if has_value else flags[part.option]

    return "".join(map(text_of, message.parts)) if isinstance(message, Message) else str(message)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            note(paragraph(record.getMessage()), "yellow")
        else:
            note(record.getMessage())


@contextlib.contextmanager
def printing_the_log(command: str | None) -> Iterator[None]:
    """Print warnings and the library's log on stderr, one plain line each."""

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        note(f"Warning: {in_flags(message, command)}", "yellow")

    logger = logging.getLogger("mla_gym")
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.showwarning = show_warning
        handler = _NoteHandler()
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        yield
