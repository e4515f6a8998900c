"""Models of a game of teams play each other, on both sides."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from mla_gym.evaluation.scores import Scores
from mla_gym.specs import team_of

Model = TypeVar("Model")


class Result(NamedTuple):
    """How an entrant played one behavior against a rival. Both are known by their places."""

    entrant: int
    rival: int
    behavior: str
    scores: Scores


def play_matches(
    entrants: Sequence[Mapping[str, Model]],
    pairings: Iterable[tuple[int, int]],
    play: Callable[[dict[str, Model]], Mapping[str, Scores]],
) -> list[Result]:
    """Play a match for each pairing, whose first entrant has the first team and the other the rest.

    Args:
        entrants: Each one's model for each behavior, by its name with the team.
        pairings: Places among the entrants.
        play: Takes a model for each behavior, and returns the scores of each.
    """
    results = []
    for home, away in pairings:
        first_team = min(map(team_of, entrants[home]))
        sides = {
            name: (home, away) if team_of(name) == first_team else (away, home)
            for name in entrants[home]
        }
        scores = play({name: entrants[own][name] for name, (own, _) in sides.items()})
        results += [Result(own, rival, name, scores[name]) for name, (own, rival) in sides.items()]
    return results
