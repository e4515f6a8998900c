"""Which of a scene's agents an env shows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mla_gym.errors import Mention, OptionError, suggestion
from mla_gym.specs import BehaviorSpec, bare_name, covers, in_order

EXCHANGES_FOR_A_FULL_LIST = 100
"""How long to watch for spawns, where all agents' names are needed from the start."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """How an API looks at a scene. The options `behavior` and `policies` narrow it further.

    Attributes:
        autoreset: The learner keeps a slot from one episode to the next.
        fixed: The shown slots are settled at construction. Otherwise every agent is shown, however
            late it appears.
        batch: They are fixed, and all of one bare behavior with one pair of spaces.
        rows: For a batch, how many. None takes all that `instances` instances have.
        instances: How many instances to launch, unless `rows` decides that.
        first_instance: The number of the first, if other cores run those before it. Seeds, ports,
            logs and agents' ids follow from an instance's number.
        lockstep: It is an error if some shown agents ask for a decision and others do not.
        with_played: Behaviors are shown even if `policies` has an entry for them.
        least_exchanges: How long to watch the scene for late agents, at construction.
        joins: An agent may join after the env's reset, when its next episode begins by itself.
        takes_late_agents: The view needs no agent's slot ahead of its first decision, so Unity's
            first report is count enough.
    """

    autoreset: bool
    fixed: bool = False
    batch: bool = False
    rows: int | None = None
    instances: int = 1
    first_instance: int = 0
    lockstep: bool = False
    with_played: bool = False
    least_exchanges: int = 0
    joins: bool = False
    takes_late_agents: bool = False


def is_wanted(name: str, behavior: str | None, played: Collection[str]) -> bool:
    """Tell whether a behavior matches the option `behavior`, and no key in `played` names it."""
    chosen = behavior is None or covers(behavior, name)
    return chosen and not any(covers(key, name) for key in played)


def choose_behaviors(
    names: Collection[str], behavior: str | None, played: Collection[str], only_one: bool
) -> list[str]:
    """Return the behaviors to show, or raise if there is none or the choice is open.

    Args:
        names: The scene's behaviors.
        behavior: The option of that name.
        played: The keys of the behaviors that are left to policies.
        only_one: Whether the result may hold no more than the teams of one behavior.
    """
    free = [name for name in in_order(names) if is_wanted(name, None, played)]
    chosen = [name for name in free if is_wanted(name, behavior, played)]
    if not free:
        raise OptionError(
            f"Every behavior of this scene, {in_order(names)}, has a policy, so the env has no "
            "agent to show. Leave one out of ",
            Mention.of("policies"),
            ", or watch them with mla_gym.evaluate or `mla-gym run`.",
        )
    if not chosen:
        raise OptionError(
            f"No behavior {behavior!r} is free in this scene; those without a policy are "
            f"{free}.{suggestion(behavior or '', map(bare_name, free))} "
            "A behavior appears once one of its agents asks for a decision."
        )
    if only_one and len(set(map(bare_name, chosen))) > 1:
        raise OptionError(
            f"This scene has several behaviors: {chosen}. Choose one with ",
            Mention.of("behavior"),
            ", or name a policy for each of the others in ",
            Mention.of("policies"),
            ". In Python, mla_gym.parallel_env shows all of them.",
        )
    return chosen


def deal(counts: Mapping[str, int], total: int) -> dict[str, int]:
    """Take `total` slots from the behaviors in order. The last makes up any shortfall."""
    dealt = {}
    for place, (name, count) in enumerate(counts.items(), 1):
        share = total if place == len(counts) else min(count, total)
        if share:
            dealt[name] = share
            total -= share
    return dealt


def check_same_spaces(behaviors: Sequence[tuple[str, BehaviorSpec]]) -> None:
    """Refuse behaviors that cannot share one observation space and one action space."""

    def spaces_of(spec: BehaviorSpec) -> object:
        return [(sensor.shape, sensor.dtype) for sensor in spec.observation_specs], spec.action_spec

    (first, first_spec), *others = behaviors
    for other, spec in others:
        if spaces_of(spec) != spaces_of(first_spec):
            raise OptionError(
                f"{first!r} and {other!r} differ in sensors or actions, so they cannot share a "
                "batch. Choose one team with ",
                Mention.of("behavior"),
                ", or use mla_gym.parallel_env.",
            )
