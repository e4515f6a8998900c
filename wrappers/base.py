"""What the wrappers of each API share: reaching the masks of the env inside."""

from typing import Any, Self

import gymnasium
from gymnasium.utils import RecordConstructorArgs
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper


class SingleWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Base for wrappers of a `gymnasium.Env`."""

    def __init__(self, env: gymnasium.Env[Any, Any], **arguments: Any) -> None:
        RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.Wrapper.__init__(self, env)

    @property
    def action_masks(self) -> Any:
        """The wrapped env's method of this name. Absent if it has none."""
        return self.env.get_wrapper_attr("action_masks")


class VectorWrapper(gymnasium.vector.VectorWrapper, RecordConstructorArgs):
    """Base for wrappers of a Gymnasium `VectorEnv`."""

    def __init__(self, env: gymnasium.vector.VectorEnv[Any, Any, Any], **arguments: Any) -> None:
        RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.vector.VectorWrapper.__init__(self, env)

    @property
    def action_masks(self) -> Any:
        """The wrapped env's method of this name. Absent if it has none."""
        inner: Any = self.env if hasattr(self.env, "action_masks") else self.unwrapped
        return inner.action_masks

    def __del__(self) -> None:
        """Leave the env open for its other users. Some Gymnasium releases would close it here."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ParallelWrapper(BaseParallelWrapper, RecordConstructorArgs):  # type: ignore[misc]
    """Base for wrappers of a PettingZoo `ParallelEnv`."""

    def __init__(self, env: Any, **arguments: Any) -> None:
        BaseParallelWrapper.__init__(self, env)
        RecordConstructorArgs.__init__(self, **arguments)

    @property
    def observation_spaces(self) -> dict[Any, Any]:
        """Each possible agent's observation space, as this wrapper gives it."""
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @property
    def action_spaces(self) -> dict[Any, Any]:
        """Each possible agent's action space, as this wrapper takes it."""
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AECWrapper(BaseWrapper, RecordConstructorArgs):  # type: ignore[misc]
    """Base for wrappers of a PettingZoo `AECEnv`."""

    def __init__(self, env: Any, **arguments: Any) -> None:
        BaseWrapper.__init__(self, env)
        RecordConstructorArgs.__init__(self, **arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def follow_seed(space: gymnasium.Space[Any], inner: gymnasium.Space[Any]) -> None:
    """Seed a wrapper's space from the one inside, since callers cannot seed a late agent's."""
    space.seed(int(inner.np_random.integers(2**31)))
