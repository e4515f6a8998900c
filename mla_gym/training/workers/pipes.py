"""A child process that exchanges pickles with its parent, over its stdin and stdout.

It is a plain subprocess. One of `multiprocessing` would import the user's script again, and train
again unless that has a guard against it.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import IO

from mla_gym.unity.containment import Container


def start_child(
    container: Container, main: Callable[[], object], variables: Mapping[str, str] = {}
) -> "subprocess.Popen[bytes]":
    """Start a Python that calls one of our functions, with some more environment variables."""
    program = (
        "import sys; sys.path[:] = sys.argv[1:]; "
        f"from {main.__module__} import {main.__name__}; {main.__name__}()"
    )
    return container.spawn(
        [sys.executable, "-c", program, *map(os.fspath, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **variables},
    )


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return the child's stdin and stdout, out of reach of a scene. That then prints to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def send(pipe: IO[bytes], message: object) -> None:
    """Write one message, which `pickle.load` reads at the other end."""
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
