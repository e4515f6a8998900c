"""The encoders, rewards and algorithms that settings can name: ours, and those of plugins."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mla_gym.errors import UsageError, suggestion


class Registry:
    """The parts of one kind, by their names.

    A built-in part is named here with the class of its settings, so that reading a trainer file
    needs no torch. The part itself is added when its module is imported.

    Args:
        kind: What such a part is called in a message.
        built_in: The class of each built-in part's settings, or None if it has none.
        legacy: The built-in parts that only stored runs use. No message offers them.

    Attributes:
        settings: The class of each known part's settings, by the part's name.
    """

    def __init__(self, kind: str, built_in: Mapping[str, Any], legacy: Sequence[str] = ()) -> None:
        self.kind = kind
        self.settings: dict[str, Any] = {**built_in, **dict.fromkeys(legacy)}
        self._built_in = set(self.settings)
        self._legacy = legacy
        self._parts: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        self.check(name)
        return self._parts[name]

    @property
    def of_plugins(self) -> dict[str, Any]:
        """The parts that are not built in, by their names."""
        return {name: part for name, part in self._parts.items() if name not in self._built_in}

    def add(self, name: str, part: object, settings: object = None) -> None:
        """Give a part a name. It replaces a plugin's part of that name, as a notebook needs."""
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
            raise UsageError(f"The name {name!r} must consist of letters, digits, _ and -.")
        if name in self._built_in and not getattr(part, "__module__", "").startswith("mla_gym."):
            raise UsageError(f"The {self.kind} {name!r} is built in. Give yours another name.")
        self._parts[name] = part
        self.settings[name] = settings

    def check(self, name: str) -> None:
        """Refuse a name that no part has."""
        if name not in self.settings:
            offered = [known for known in self.settings if known not in self._legacy]
            hint = suggestion(name, offered) or f" The known ones are: {', '.join(offered)}."
            raise UsageError(
                f"The {self.kind} {name!r} is unknown.{hint} If it is your own, register it first, "
                "or give its file with --plugin."
            )
