"""The environment parameters of a trainer file: numbers, samplers and lessons."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PlainValidator,
    model_validator,
)

from mla_gym.protocol.parameters import SAMPLERS, is_float32, is_parameter
from mla_gym.training.config.section import Section

_SAMPLER_DEFAULTS: dict[str, Any] = {
    "min_value": 0,
    "max_value": 1,
    "mean": 1,
    "st_dev": 1,
    "intervals": [[0, 1]],
}


def _number_or_sampler(given: Any) -> Any:
    """Return a value as the option `parameters` takes it, with a sampler's defaults filled in."""
    if is_float32(given):
        return given
    if not (isinstance(given, Mapping) and isinstance(given.get("sampler_parameters"), Mapping)):
        raise ValueError("Give a number, a sampler_type with sampler_parameters, or a curriculum.")
    kind = str(given.get("sampler_type"))
    arguments = dict(given["sampler_parameters"])
    if kind == "constant" and arguments.keys() <= {"value", "seed"}:
        return _number_or_sampler(arguments.get("value", 0))
    if kind not in SAMPLERS:
        raise ValueError(f"The sampler_type is {kind!r}, and there are {', '.join(SAMPLERS)}.")
    arguments = {name: _SAMPLER_DEFAULTS[name] for name in SAMPLERS[kind]} | arguments
    sampler = {**given, "sampler_parameters": arguments}
    if not is_parameter(sampler):
        raise ValueError(f"A {kind} sampler takes numbers as {' and '.join(SAMPLERS[kind])} only.")
    ranges = arguments.get("intervals", [[arguments.get(k, 0) for k in SAMPLERS["uniform"]]])
    if any(low > high for low, high in ranges):
        raise ValueError("A sampler's range must not end below its start.")
    return sampler


class Sampler(Section):
    """The keys of a value that the game draws at random."""

    sampler_type: str
    sampler_parameters: dict[str, Any]


class CompletionCriteria(Section):
    """When a lesson is over."""

    behavior: str
    measure: Literal["reward", "progress"] = "reward"
    threshold: float = 0.0
    min_lesson_length: NonNegativeInt = 0
    signal_smoothing: bool = True
    require_reset: bool = False

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError("A threshold of progress is a share of max_steps, from 0 to 1.")
        return self


class Lesson(Section):
    """A value of an environment parameter, which holds until its criteria are met."""

    name: str
    value: Annotated[Any, PlainValidator(_number_or_sampler)]
    completion_criteria: CompletionCriteria | None = None


class Lessons(Section):
    """The values that an environment parameter takes, one after the other."""

    curriculum: list[Lesson] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_chain(self) -> Self:
        for lesson in self.curriculum[:-1]:
            if lesson.completion_criteria is None:
                raise ValueError(f"The lesson {lesson.name!r} needs completion_criteria to end.")
        return self


def as_parameter(given: Any) -> Any:
    """Check the value of an environment parameter, and return a number, a sampler or `Lessons`."""
    if isinstance(given, Lessons) or (isinstance(given, Mapping) and "curriculum" in given):
        return Lessons.model_validate(given)
    return _number_or_sampler(given)
