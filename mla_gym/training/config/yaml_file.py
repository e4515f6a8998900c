"""From the bytes of a trainer file to plain values, without running anything that it names."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import Reader

from mla_gym.errors import UsageError, warn
from mla_gym.files.paths import impostor

MAX_CONFIG_BYTES = 2**18
MAX_CONFIG_VALUES = 2**18
_SPACE = "([\u00a0\u2000-\u200b\u202f\u3000])"
# In an indentation, or on either side of a colon that is in no comment and no quotes.
_ODD_SPACE = re.compile(rf"""^(?:[ -]*{_SPACE}|[^\n"'#]*?(?:{_SPACE}:|:{_SPACE}))""", re.MULTILINE)


class _Constructor(SafeConstructor):
    """Builds the values of a trainer file from its YAML nodes."""

    def construct_document(self, node: Node) -> Any:
        """Refuse a file whose aliases multiply it, before anything walks through them."""
        if _count_values(node, {}) > MAX_CONFIG_VALUES:
            raise UsageError(
                f"With its aliases written out, the trainer file has over {MAX_CONFIG_VALUES} "
                "values, which is the limit. Nest fewer aliases."
            )
        return super().construct_document(node)

    def check_mapping_key(
        self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any
    ) -> bool:
        """Take the last value of a key that is given twice, as `mlagents-learn` does."""
        if key in mapping:
            line = key_node.start_mark.line + 1
            warn(f"{key!r} is set again on line {line}, so its earlier value is ignored.")
        return True

    def construct_python_object(self, tag: str, node: Node) -> Any:
        """Return the plain content of an object that mlagents-learn has written with its class.

        That is a dict's items, an enum's value, or an object's attributes. Nothing is imported.
        """
        kind, _, name = tag.partition(":")
        if kind == "name":
            return name
        if not (kind == "tuple" or name.startswith(("mlagents", "collections."))):
            raise UsageError(
                f"Line {node.start_mark.line + 1} of the trainer file asks to run the Python code "
                f"{name or kind!r}, which mla_gym never does. Write a plain value there."
            )
        if isinstance(node, MappingNode):
            fields = self.construct_mapping(node, deep=True)
            return fields if kind == "object" else fields.get("dictitems", {})
        arguments = self.construct_sequence(node, deep=True)
        if name.endswith("DefaultTrainerDict"):  # which has no items if it is written like this
            return {}
        if kind == "tuple" or len(arguments) != 1:
            return arguments
        return dict(arguments[0]) if name == "collections.OrderedDict" else arguments[0]


_Constructor.add_multi_constructor(
    "tag:yaml.org,2002:python/", _Constructor.construct_python_object
)


def read_yaml(file: Path) -> Mapping[Any, Any]:
    """Return the top level of a trainer file."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the trainer file '{file}': {error.strerror}.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"'{file}' is past the limit of 256 KiB for a trainer file.")
    if problem := impostor(data):
        raise UsageError(f"'{file}' {problem}")
    _check_spaces(data, file)
    content = parse_yaml(data, f"'{file}'", "Save it as UTF-8, indented with spaces.")
    if not isinstance(content, Mapping):
        raise UsageError(f"'{file}' holds no settings. A trainer file begins with 'behaviors:'.")
    return content


def parse_yaml(text: bytes | str, source: str, advice: str) -> Any:
    """Return the plain values in some YAML. If it is not valid, name its source and a cure."""
    try:
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = _Constructor
        return reader.load(text)
    except UsageError:
        raise
    except (YAMLError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid YAML. {advice}\n{error}") from None


def _check_spaces(data: bytes, file: Path) -> None:
    """Refuse what looks like a space where YAML needs one, as text from a web page often has."""
    try:
        text = data.decode(Reader(data).encoding or "utf-8")
    except YAMLError:
        return  # which the parser tells of
    if found := _ODD_SPACE.search(text):
        character = next(filter(None, found.groups()))
        line = text.count("\n", 0, found.end()) + 1
        raise UsageError(
            f"Line {line} of '{file}' has a {unicodedata.name(character).lower()} "
            f"(U+{ord(character):04X}), which YAML does not take for a space. Type a plain one."
        )


def _count_values(node: Node, counts: dict[int, int]) -> int:
    """Count the values under a node. `counts` remembers each node, so an alias costs no time."""
    if id(node) not in counts:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [child for pair in node.value for child in pair]
        counts[id(node)] = 1 + sum(_count_values(child, counts) for child in children)
    return counts[id(node)]
