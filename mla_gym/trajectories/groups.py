"""Who plays in a group with whom, and what each member's teammates see, do and earn."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from mla_gym.trajectories.episode import OpenEpisode


@dataclass(eq=False)
class _Group:
    """Agents that are teammates.

    Attributes:
        earned: The sum of the own rewards that its members have had.
        members: The living ones, each with what `earned` was when its present step began.
    """

    key: Hashable
    earned: float = 0
    members: dict[OpenEpisode, float] = field(default_factory=dict)


class Groups:
    """Notes the teammates in the open episodes that track them. An agent may have none."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, _Group] = {}
        self._by_member: dict[OpenEpisode, _Group] = {}

    def join(self, episode: OpenEpisode, key: Hashable) -> None:
        """Make an agent a teammate of all that have joined with the same key."""
        group = self._by_member[episode] = self._by_key.setdefault(key, _Group(key))
        group.members[episode] = group.earned

    def leave(self, episode: OpenEpisode) -> None:
        """Take an agent out of its group, if it is in one."""
        if group := self._by_member.pop(episode, None):
            del group.members[episode]
            if not group.members:
                del self._by_key[group.key]

    def note_rewards(self, ended: Sequence[OpenEpisode], going_on: Sequence[OpenEpisode]) -> None:
        """Share out the outcomes of one step of the scene. `ended` is in Unity's order."""
        outcomes = [*ended, *going_on]
        for episode in outcomes:
            if group := self._by_member.get(episode):
                group.earned += episode.rewards[-1][0]
        last_group_rewards = {
            self._step_of(outcome): outcome.rewards[-1][1] for outcome in outcomes
        }
        for place, episode in enumerate(outcomes):
            reward = 0.0
            if group := self._by_member.get(episode):
                own_reward, group_reward = episode.rewards[-1]
                reward = group.earned - group.members[episode] - own_reward
                group.members[episode] = group.earned
                if place < len(ended):
                    reward += last_group_rewards[self._step_of(episode)] - group_reward
            episode.teammate_rewards.append(reward)

    def note_observations(
        self, episodes: Iterable[OpenEpisode], dead: Collection[OpenEpisode] = ()
    ) -> None:
        """Note the teammates at these agents' newest observations, but for any that are `dead`."""
        for episode in episodes:
            living = [teammate for teammate in self._teammates_of(episode) if teammate not in dead]
            episode.teammate_observations.append([teammate.observations[-1] for teammate in living])

    def note_actions(self, episodes: Iterable[OpenEpisode]) -> None:
        """Note the teammates' latest actions, once these agents and their teammates have theirs."""
        for episode in episodes:
            actions = [teammate.choices[-1][:2] for teammate in self._teammates_of(episode)]
            episode.teammate_actions.append(actions)

    def _teammates_of(self, episode: OpenEpisode) -> list[OpenEpisode]:
        group = self._by_member.get(episode)
        return [member for member in group.members if member is not episode] if group else []

    def _step_of(self, episode: OpenEpisode) -> Hashable:
        """Return a key that is equal for teammates whose last steps began together."""
        return self._by_member.get(episode), episode.observations[-2].time
