"""Loading a user's encoders, rewards and algorithms, and passing them on to another process.

Only the caller loads a plugin. A name in a run folder never causes an import.
"""

import importlib.util
import pickle
import runpy
import sys

from mla_gym.errors import UsageError
from mla_gym.files.paths import user_path
from mla_gym.training.config.hyperparameters import ALGORITHMS
from mla_gym.training.config.network import ENCODERS
from mla_gym.training.config.signals import REWARDS

_REGISTRIES = ENCODERS, REWARDS, ALGORITHMS


def load_plugin(reference: str) -> None:
    """Run a Python file, or import an installed module, so that it registers its parts."""
    file = user_path(reference)
    is_a_name = all(map(str.isidentifier, reference.split("."))) and file.suffix != ".py"
    if file.is_file():
        sys.path.insert(0, str(file.parent))  # as if it were run, so that it finds its neighbours
        runpy.run_path(str(file))
    elif is_a_name and importlib.util.find_spec(reference.partition(".")[0]):
        importlib.import_module(reference)
    else:
        raise UsageError(
            f"There is no plugin '{reference}'. Give a .py file, or an installed module."
        )


def pack_plugins() -> bytes:
    """Return all parts that the user has registered. Those of a script travel with their code."""
    import cloudpickle  # which comes with the extra `tune`

    parts = [
        [(name, part, registry.settings[name]) for name, part in registry.of_plugins.items()]
        for registry in _REGISTRIES
    ]
    try:
        packed: bytes = cloudpickle.dumps(parts)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"Your plugin cannot be sent to the trials' processes: {error}. Define its parts in a "
            "module of their own, and import that."
        ) from None
    return packed


def unpack_plugins(packed: bytes) -> None:
    """Register the parts that `pack_plugins` has returned in another process."""
    for registry, parts in zip(_REGISTRIES, pickle.loads(packed), strict=True):
        for name, part, settings in parts:
            registry.add(name, part, settings)
