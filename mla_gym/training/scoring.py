"""The final scores: the exported models play on the scene that has just trained them."""

from collections.abc import Collection, Mapping

from mla_gym.errors import warn
from mla_gym.evaluation.next_episodes import MOST_STEPS
from mla_gym.evaluation.scores import Scores
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.onnx_policy import OnnxPolicy
from mla_gym.policies.simple import RandomPolicy
from mla_gym.specs import bare_name, in_order, team_of
from mla_gym.training.results import Run
from mla_gym.training.roles import Roles
from mla_gym.training.schedule.self_play import SelfPlay
from mla_gym.training.settings.run_settings import RunSettings
from mla_gym.training.workers.crew import Crew


def add_scores(
    run: Run, crew: Crew, roles: Roles, self_play: SelfPlay, settings: RunSettings
) -> None:
    """Fill in a run's scores and `opponents`. In self-play, each team meets random play."""
    trained = [name for name in in_order(roles.learners) if bare_name(name) in run.models]
    at_random = RandomPolicy(settings.seed)
    for team in self_play.teams or [0]:
        rivals = [name for name in self_play.players if team_of(name) != team]
        playing = [name for name in trained if name not in rivals]
        scored = [name for name in playing if name not in run.scores]
        others = dict.fromkeys(rivals, at_random)
        for deterministic in (True, False):
            if deterministic or any(roles.learners[name].blueprint.samples for name in scored):
                models = _models(run, playing, deterministic)
                scores = _score(crew, others | models, scored, settings.eval_episodes)
                (run.deterministic_scores if deterministic else run.sampled_scores).update(scores)
        for name in scored:
            is_better = run.is_better_sampled(name)
            run.scores[name] = (run.sampled_scores if is_better else run.deterministic_scores)[name]
            other_teams = [other for other in roles.known if team_of(other) != team_of(name)]
            against = {roles.player_of(other) for other in other_teams if other not in trained}
            if rivals:
                against.add(str(at_random))
            if against:
                run.opponents[name] = " and ".join(sorted(against))


def _score(
    crew: Crew, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
) -> dict[str, Scores]:
    shares = crew.score(policies, behaviors, episodes)
    scores = {name: Scores.join(each[name] for each in shares if each) for name in behaviors}
    for name, own in scores.items():
        if len(own.returns) < episodes:
            count = f"{len(own.returns)} of {episodes}"
            warn(f"Only {count} episodes of {name!r} ended in {MOST_STEPS} steps of play.")
    return scores


def _models(run: Run, behaviors: Collection[str], deterministic: bool) -> dict[str, PolicyLike]:
    return {
        name: OnnxPolicy(run.models[bare_name(name)], deterministic=deterministic)
        for name in behaviors
    }
