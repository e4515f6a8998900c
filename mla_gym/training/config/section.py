"""What all parts of a trainer file share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mla_gym.errors import suggestion

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """Base of the parts of a file. It refuses an unknown key, and says which one may be meant.

    Attributes:
        home: Where the section lies, in words for a user who has put one of its keys elsewhere.
    """

    home: ClassVar[str | None] = None

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def objection_to(cls, key: str) -> str:
        """Say that a key is unknown here, and where it belongs or which one may be meant."""
        return f"{key!r} is no setting here.{cls._hint(key)}"

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        unknown = [str(key) for key in given if key not in cls.model_fields]
        if unknown and cls.model_config.get("extra") != "allow":
            raise ValueError(" ".join(map(cls.objection_to, unknown)))
        return {key: value for key, value in given.items() if not cls._is_left_out(key, value)}

    @classmethod
    def _is_left_out(cls, key: str, value: Any) -> bool:
        """Tell whether a key is an empty section that has defaults.

        An empty number or word is a mistake. An optional part stays None, and so turns off what
        `default_settings` has turned on.
        """
        default = cls.model_fields[key].default if key in cls.model_fields else None
        return value is None and not isinstance(default, str | int | float | None)

    @classmethod
    def _hint(cls, key: str) -> str:
        for section in all_sections():
            if section.home and key in section.model_fields:
                return f" It belongs {section.home}."
        return suggestion(key, cls.model_fields) or f" There are {', '.join(cls.model_fields)}."


def all_sections(base: type[Section] = Section) -> Iterator[type[Section]]:
    """Yield every kind of section in the order of definition, each with those derived from it."""
    for section in base.__subclasses__():
        yield section
        yield from all_sections(section)


def merged(base: Any, changes: Any) -> Any:
    """Return the keys that either of two sections or dicts sets, at any depth. The second wins."""
    base, changes = (
        section.model_dump(exclude_unset=True) if isinstance(section, Section) else section
        for section in (base, changes)
    )
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}
