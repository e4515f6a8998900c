"""The arguments that several commands share, and the flags that are made from the options."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.errors import UsageError
from mla_gym.files.paths import user_path
from mla_gym.options import FLAGS, Flag
from mla_gym.protocol.parameters import Parameter, parameter_as_text, parameter_from
from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.scenes.references import EDITOR

SCENE_HELP = f"A build, '{EDITOR}', a built-in scene ({', '.join(BUILT_IN)}), or FILE.py:CLASS."

Command = Callable[..., None]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting of all behaviors. For one behavior, use the key "
        "behaviors.NAME.KEY. Repeatable.",
    ),
]
Opponents = Annotated[
    list[str] | None,
    typer.Option(
        metavar="BEHAVIOR=MODEL",
        help="Have a fixed model play this behavior. The model may be 'random'. Repeatable.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        help="Run this Python file first. It may register encoders, rewards and algorithms. "
        "Repeatable.",
    ),
]
RayAddress = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Run the instances on this Ray cluster. With 'local', Ray is started on this machine.",
    ),
]


AlgorithmFlag = Annotated[
    str | None,
    typer.Option(
        "--algorithm",
        "--algo",
        metavar="NAME",
        help="The algorithm: ppo, poca, sac, dqn or a plugin's. By default, most behaviors of a "
        "build or the Editor get sac. Agents in groups get poca, and the others get ppo.",
    ),
]


def with_flags(keyword: str, flags: Mapping[str, Flag], panel: str) -> Callable[[Command], Command]:
    """Return a decorator that gives a command some flags, under one heading of its help.

    The command gets the values of those that were given as a dict, in its argument `keyword`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            given: dict[str, Any] = {}
            for name, flag in flags.items():
                value = arguments.pop(name)
                if arguments.pop(f"not_{name}", None):
                    given[name] = False
                elif value is not None:
                    given[name] = _values_by_name(flag, value) if flag.kind is dict else value
            command(**arguments, **{keyword: given})

        own = inspect.signature(command).parameters
        parameters = [parameter for name, parameter in own.items() if name != keyword]
        for name, flag in flags.items():
            parameters.append(_parameter_for(name, flag, panel))
            if flag.opposite:  # beside its flag, it would leave no room for the help at 80 columns
                parameters.append(_parameter_for(f"not_{name}", Flag(flag.opposite, bool), panel))
        vars(gather)["__signature__"] = inspect.Signature(parameters)
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


with_scene_flags = with_flags("options", FLAGS, "Scene")


def _parameter_for(name: str, flag: Flag, panel: str) -> inspect.Parameter:
    repeats = flag.kind in (list, dict)
    sentences = [flag.help]
    if repeats:
        sentences.append("Repeatable.")
    if flag.opposite:
        sentences.append(f"{flag.opposite} undoes it.")
    option = typer.Option(
        flag.name,
        help=" ".join(sentences),
        metavar="NAME=NUMBER" if flag.kind is dict else None,
        rich_help_panel=panel,
        hidden=not flag.help,
    )
    kind: Any = list[str] if repeats else flag.kind
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _values_by_name(flag: Flag, texts: list[str]) -> dict[str, Parameter]:
    values: dict[str, Parameter] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            values[name.strip()] = parameter_from(value)
        except ValueError:
            name = ""
        if not name.strip():
            raise UsageError(
                f"{flag.name} takes NAME=NUMBER, with a point for decimals; got {text!r}."
            )
    return values


def as_flags(options: Mapping[str, Any]) -> list[object]:
    """Return the words of a command that gives those of some options which are scene flags."""
    words: list[object] = []
    for name, flag in FLAGS.items():
        if not (value := options.get(name)):
            continue
        if flag.kind is dict:
            for key, parameter in value.items():
                words += [flag.name, f"{key}={parameter_as_text(parameter)}"]
        elif flag.kind is list:
            words += [f"{flag.name}={text}" for text in value]
        else:
            words += [flag.name] if flag.kind is bool else [flag.name, value]
    return words


def scene_and_file(
    first: str | None, env: str | None, config: Path | None
) -> tuple[str | None, Path | None]:
    """Return the scene and the trainer file, either of which may be a command's first argument."""
    if first and is_trainer_file(first) and not config:
        return env, Path(first)
    if first and env is not None:
        raise UsageError(f"Give the scene once: as '{first}' or with --env.")
    return first or env, config


def is_trainer_file(text: str) -> bool:
    """Tell whether an argument names a YAML file."""
    return text.lower().removesuffix(".txt").endswith((".yaml", ".yml"))


def split_policy(text: str) -> tuple[str | None, str]:
    """Split [BEHAVIOR=]MODEL. A behavior's name and a path may both hold an equals sign.

    So the split is where the rest names a model. If none does, the error is left to the model.
    """
    if _names_a_model(text):
        return None, text
    for sign in re.finditer(r"(?<=.)=(?=.)", text):
        model = text[sign.end() :]
        if model == "random" or _names_a_model(model):
            return text[: sign.start()], model
    match = re.fullmatch(r"([^=?]+(?:\?team=-?\d+)?)=(.+)", text)
    return (match[1], match[2]) if match else (None, text)


def policies_from(texts: list[str] | None) -> dict[str | None, str]:
    """Return the model that each [BEHAVIOR=]MODEL gives a behavior. None stands for all."""
    given = [split_policy(text) for text in texts or ()]
    if len(dict(given)) < len(given):
        raise UsageError("Two policies are for the same agents. Give each as BEHAVIOR=MODEL.")
    policies: dict[str | None, str] = {}
    given.sort(key=lambda pair: pair[0] is not None)  # so that a named behavior's model wins
    for behavior, model in given:
        if _names_a_checkpoint(model):
            from mla_gym.experiments.comparison.finding import checkpoint_for  # loads the trainer

            policies |= checkpoint_for(behavior, model)
        else:
            policies[behavior] = model
    return policies


def _names_a_model(text: str) -> bool:
    return user_path(text).exists() or _names_a_checkpoint(text)


def _names_a_checkpoint(text: str) -> bool:
    """Tell whether a text is RUN@best or RUN@STEPS. A path that exists is itself, @ or not."""
    run, has_sign, _ = text.rpartition("@")
    is_of_a_run = bool(has_sign) and (user_path(run) / "run.json").is_file()
    return is_of_a_run and not user_path(text).exists()


def opponents_from(texts: list[str] | None) -> dict[str, str]:
    """Return the model of each behavior that `--opponent` names."""
    for text in texts or ():
        if split_policy(text)[0] is None:
            raise UsageError(
                f"--opponent takes BEHAVIOR=MODEL, as in 'Arena?team=1=a.onnx'; got {text!r}."
            )
    return {behavior: model for behavior, model in policies_from(texts).items() if behavior}


def texts_by_key(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    """Split each KEY=TEXT of a flag that may be repeated, though not for one key."""
    by_key = {}
    for text in texts or ():
        key, has_sign, rest = map(str.strip, text.partition("="))
        if not (key and has_sign):
            raise UsageError(f"{flag} takes a key and a value, as in {example}; got {text!r}.")
        if key in by_key:
            raise UsageError(f"{flag} has {key!r} twice. Give it once.")
        by_key[key] = rest
    return by_key


def overrides_from(texts: list[str] | None) -> dict[str, Any]:
    """Return the values that `--set` gives, by their keys."""
    from mla_gym.training.config.overrides import parse_value  # loads the trainer

    given = texts_by_key("--set", texts, "hyperparameters.learning_rate=1e-4")
    return {key: parse_value(key, text) for key, text in given.items()}


def algorithm_from(text: str | None) -> str | None:
    """Return the algorithm that `--algorithm` names. A built-in one may be written in capitals."""
    from mla_gym.training.config.hyperparameters import ALGORITHMS  # loads the trainer

    return text.lower() if text and text not in ALGORITHMS.settings else text


def load_plugins(references: list[str] | None) -> list[str]:
    """Load what `--plugin` names, and return the words by which a later command does the same."""
    words = []
    for reference in references or ():
        from mla_gym.training.plugins import load_plugin  # loads the trainer

        load_plugin(reference)
        words += ["--plugin", reference]
    return words
