"""Which behaviors an env shows, and which policy answers for each of the others."""

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from mla_gym.errors import OptionError, suggestion, warn
from mla_gym.options import PolicyLike
from mla_gym.specs import bare_name, team_of


class View(enum.Enum):
    """How an API looks at a scene."""

    SINGLE = enum.auto()  # the first agent of one behavior, until its episode ends
    BATCH = enum.auto()  # a fixed number of one behavior's agents, episode after episode
    NAMED = enum.auto()  # every agent without a policy, each until its episode ends
    LISTED = enum.auto()  # the same, for an API that wants all names at the start
    SPECTATOR = enum.auto()  # every agent, episode after episode, all answered by their pilots

    @property
    def autoreset(self) -> bool:
        """Whether a slot goes on with its next episode."""
        return self in (View.BATCH, View.SPECTATOR)

    @property
    def is_fixed(self) -> bool:
        """Whether the shown slots are settled at construction, and share their spaces."""
        return self in (View.SINGLE, View.BATCH)


def covers(key: str, behavior: str) -> bool:
    """Tell whether a user's key names a behavior. A bare name covers all its teams."""
    return key in (behavior, bare_name(behavior))


def in_order(behaviors: Iterable[str]) -> list[str]:
    """Sort behaviors by name, then team."""
    return sorted(behaviors, key=lambda name: (bare_name(name), team_of(name)))


@dataclass
class Casting:
    """The user's `behavior`, `policies` and `fallback`, applied to behaviors as they appear."""

    view: View
    behavior: str | None
    policies: Mapping[str, PolicyLike]
    fallback: PolicyLike | None

    def policy_of(self, behavior: str) -> PolicyLike | None:
        """Return a behavior's entry in `policies`. An exact key wins over a bare name."""
        return self.policies.get(behavior, self.policies.get(bare_name(behavior)))

    def pilot_of(self, behavior: str) -> PolicyLike | None:
        """Return what answers for a behavior's agents when the learner does not."""
        policy = self.policy_of(behavior)
        return self.fallback if policy is None else policy

    def wants(self, behavior: str) -> bool:
        """Tell whether a behavior is one for the env to show."""
        free = self.view is View.SPECTATOR or self.policy_of(behavior) is None
        return free and (self.behavior is None or covers(self.behavior, behavior))

    def unmatched_keys(self, behaviors: Collection[str]) -> list[str]:
        """Return the keys of `policies` that name none of `behaviors`."""
        return [key for key in self.policies if not any(covers(key, name) for name in behaviors)]

    def warn_of_unmatched_keys(self, behaviors: Collection[str]) -> None:
        """Warn of each policy that has no agents to drive."""
        for key in self.unmatched_keys(behaviors):
            warn(
                f"The key {key!r} in policies= matches no behavior so far; Unity has announced "
                f"{in_order(behaviors)}.{suggestion(key, map(bare_name, behaviors))}"
            )

    def choose(self, behaviors: Collection[str]) -> list[str]:
        """Return the behaviors to show, or raise if there is none or the choice is open."""
        chosen = in_order(filter(self.wants, behaviors))
        free = [name for name in in_order(behaviors) if self.policy_of(name) is None]
        if not chosen and not free:
            raise OptionError(
                f"Every behavior of this scene, {in_order(behaviors)}, has a policy, so the env "
                "has no agent to show. Leave one out of policies=, or watch with `mla-gym run`."
            )
        if not chosen:
            raise OptionError(
                f"No behavior {self.behavior!r} is free in this scene; those without a policy are "
                f"{free}.{suggestion(self.behavior or '', map(bare_name, free))} "
                "A behavior appears once one of its agents asks for a decision."
            )
        if self.view.is_fixed and len(set(map(bare_name, chosen))) > 1:
            raise OptionError(
                f"This scene has several behaviors: {chosen}. Choose one with behavior=, give the "
                "others policies=, or use mla_gym.parallel_env for all of them."
            )
        return chosen
