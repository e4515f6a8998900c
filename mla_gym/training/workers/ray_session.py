"""Starting or joining Ray, so that it tells nobody about this machine."""

import contextlib
import functools
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from mla_gym.errors import LaunchError, MissingExtraError, UsageError

_MAY_LEAVE_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # which Ray heeds on Linux too


@contextlib.contextmanager
def ray_session(address: str = "local", cpus: int | None = None) -> Iterator[None]:
    """Start Ray on this machine or join a cluster, for the length of a `with` block.

    A local Ray listens on 127.0.0.1 only, has no dashboard, sends no usage statistics and asks no
    cloud's metadata address. Ray reads those settings when it is imported, so import it within the
    block. If the program has already called `ray.init`, that Ray is used as it is.

    Args:
        address: "local", or a cluster's address as `ray.init` takes it.
        cpus: How many cores a local Ray hands out. Left out, it has all.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local" or address.startswith(("127.0.0.1:", "localhost:")):
        os.environ[_MAY_LEAVE_LOOPBACK] = "0"
    try:
        import ray
    except ImportError as error:
        raise MissingExtraError.of("ray", error) from error

    if ray.is_initialized():
        yield
        return
    try:
        with _keeping_the_handler_of_sigterm():
            if address == "local":
                _start(cpus)
            else:
                _join(address)
        yield
    finally:
        ray.shutdown()


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """Return the home folder of a local Ray, which lasts as long as this process.

    Ray writes its token there only once, and a second session needs that too.
    """
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _start(cpus: int | None) -> None:
    import ray

    if getattr(sys.modules["ray._private.ray_constants"], "ENABLE_RAY_CLUSTER", True):
        raise UsageError(
            "Ray has been imported already, and would listen beyond this machine. Import it later, "
            f"or set the variable {_MAY_LEAVE_LOOPBACK}=0 before that."
        )
    home = _home().name
    # Even with usage statistics off, Ray asks the clouds' metadata addresses which one it runs in,
    # unless it finds this file in the home folder.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(os.environ, HOME=home, USERPROFILE=home):
        ray.init(address="local", num_cpus=cpus, include_dashboard=False)


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise LaunchError(
            f"Cannot join Ray at {address!r}. Give the address that `ray start --head` printed, "
            f"and train on one of the cluster's nodes. {error}"
        ) from None


@contextlib.contextmanager
def _keeping_the_handler_of_sigterm() -> Iterator[None]:
    """Ray installs one of its own, which would end a run without saving it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
