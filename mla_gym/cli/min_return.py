"""`mla-gym run --min-return`: a check that a model still plays a build well enough."""

import math
from collections.abc import Mapping, Sequence

import typer

from mla_gym.errors import suggestion
from mla_gym.evaluation.scores import Scores
from mla_gym.specs import bare_name, unmatched_keys

Minimums = Mapping[str | None, float]
"""The least mean return of each behavior. None stands for all that are not named."""


def minimums_from(texts: Sequence[str]) -> Minimums:
    """Read each [BEHAVIOR=]X. A behavior's name may hold an equals sign, and a number cannot."""
    minimums: dict[str | None, float] = {}
    for text in texts:
        behavior, _, number = text.rpartition("=")
        try:
            minimum = float(number)
        except ValueError:
            minimum = math.nan
        if not math.isfinite(minimum):
            raise _malformed(f"it takes a number, as in 0.7 or Striker=0.7; got {text!r}.")
        if (behavior or None) in minimums:
            raise _malformed("two values are for the same agents. Give each as BEHAVIOR=X.")
        minimums[behavior or None] = minimum
    return minimums


def shortfalls(scored: Mapping[str, Scores], minimums: Minimums, episodes: int) -> list[str]:
    """Return a sentence for each way in which some scores fail the check.

    All episodes must have ended, since those that end first are no fair sample.
    """
    found = []
    for key in unmatched_keys(filter(None, minimums), scored):
        hint = suggestion(key, [*scored, *map(bare_name, scored)])
        found.append(f"--min-return names {key!r}, but only {list(scored)} were scored.{hint}")
    if None in minimums and not scored:
        found.append("No behavior has played.")
    for behavior, scores in scored.items():
        keys = [key for key in (behavior, bare_name(behavior), None) if key in minimums]
        if not keys:
            continue
        minimum = minimums[keys[0]]
        if len(scores.returns) < episodes:
            count = f"Only {len(scores.returns)} of {episodes}" if scores.returns else "No"
            found.append(
                f"{count} episodes of {behavior} ended. Check Max Step and EndEpisode in the game, "
                "or raise --max-steps."
            )
        elif not scores.mean_return >= minimum:
            mean = f"{scores.mean_return:.6g}"
            found.append(f"The mean return of {behavior} is {mean}, which is below {minimum:g}.")
    return found


def _malformed(problem: str) -> typer.BadParameter:
    return typer.BadParameter(problem, param_hint="--min-return")
