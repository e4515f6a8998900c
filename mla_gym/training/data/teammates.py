"""The teammates in some trajectories as one table, from which POCA's critic takes its batches."""

from collections.abc import Sequence

import numpy as np
import torch

from mla_gym.specs import ActionSpec
from mla_gym.steps import Array
from mla_gym.training.models.inputs import Inputs, Teams, action_vectors, to_device
from mla_gym.trajectories.pictures import column_of, dense
from mla_gym.trajectories.records import Observation, Trajectory


class TeammateTable:
    """Holds each observation of a teammate once, however many agents have it for one.

    Args:
        trajectories: Those of an `Experience`, in its order.
        actions: Their kinds of action.

    Attributes:
        sensors: One array for each sensor, with a row for each of those observations.
    """

    def __init__(self, trajectories: Sequence[Trajectory], actions: ActionSpec) -> None:
        tracked = [trajectory.teammates for trajectory in trajectories if trajectory.teammates]
        teams = [team for teammates in tracked for team in teammates.observations]
        distinct = {id(observation): observation for team in teams for observation in team}
        places = {key: place for place, key in enumerate(distinct)}
        # (rows of the experience, most teammates), with -1 where a team is smaller.
        self._places = np.full((len(teams), max(map(len, teams))), -1)
        for row, team in zip(self._places, teams, strict=True):
            row[: len(team)] = [places[id(observation)] for observation in team]

        continuous = np.zeros((len(places), actions.continuous_size), np.float32)
        discrete = np.zeros((len(places), actions.discrete_size), int)
        for teammates in tracked:
            for team, answers in zip(teammates.observations[:-1], teammates.actions, strict=True):
                for observation, answer in zip(team, answers, strict=True):
                    place = places[id(observation)]
                    continuous[place], discrete[place] = answer
        self._actions = action_vectors(actions, continuous, discrete)
        *self.sensors, self._memories = _columns_of(list(distinct.values()), trajectories[0])

    def teams_at(
        self, rows: Array, own: Sequence[Array], is_dead: Array, device: torch.device
    ) -> Teams:
        """Return the teams at some rows of the `Experience`.

        Args:
            rows: Those rows.
            own: The agents' own sensors there, and then their memories.
            is_dead: Where the agent has left its teammates behind.
            device: Where the critic is.
        """
        places = self._places[rows]
        is_teammate = places >= 0
        needed, places[is_teammate] = np.unique(places[is_teammate], return_inverse=True)
        columns = zip(own, [*self.sensors, self._memories], strict=True)
        *sensors, memories = (np.concatenate([first, others[needed]]) for first, others in columns)
        actions = np.pad(self._actions[needed], [(len(rows), 0), (0, 0)])
        places = np.column_stack([np.arange(len(rows)), len(rows) + places])
        is_present = np.column_stack([~is_dead, is_teammate])
        return Teams(
            Inputs.of(device, list(map(dense, sensors)), memories=memories),
            *(to_device(values, device) for values in (actions, places, is_present)),
        )


def _columns_of(observations: Sequence[Observation], like: Trajectory) -> list[Array]:
    """Return an array for each sensor of some observations, and then one of their memories."""
    if not observations:
        return [values[:0] for values in (*like.sensors, like.memories)]
    rows = [(*observation.sensors, observation.memory) for observation in observations]
    return list(map(column_of, zip(*rows, strict=True)))
