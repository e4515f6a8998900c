"""Which addresses and port an instance listens on."""

import socket
from collections.abc import Callable
from typing import TypeVar

from mla_gym.errors import LaunchError, OptionError
from mla_gym.options import Options

EDITOR_PORT, BUILD_BASE_PORT = 5004, 5005
_ATTEMPTS = 20

T = TypeVar("T")


def choose_port(options: Options, index: int) -> int:
    """Return the port of instance `index`, or 0 for any free one."""
    if options.scene is None:
        if index:
            raise OptionError(
                "The Editor is a single instance, and this needs several. Ask for no more envs "
                "than the scene has agents, or use a build."
            )
        port = (options.base_port or EDITOR_PORT) + (options.worker_id or 0)
    elif options.base_port is None and options.worker_id is None:
        return 0
    else:
        port = (options.base_port or BUILD_BASE_PORT) + (options.worker_id or 0) + index
    if port > 65535:
        raise OptionError(f"base_port and worker_id give the port {port}; the highest is 65535.")
    return port


def listen(bind: Callable[[list[str], int], T | None], host: str | None, port: int) -> T:
    """Call `bind` with the addresses to listen on, until it returns something other than None."""
    hosts = _addresses(host)
    # A port that is free on one loopback may be taken on the other; then another is drawn.
    for _ in range(1 if port else _ATTEMPTS):
        if (server := bind(hosts, port)) is not None:
            return server
    raise LaunchError(
        f"Cannot listen on {f'port {port}' if port else 'any port'} of {' and '.join(hosts)}. "
        + ("Check that host= is an address of this machine. " if host else "")
        + "The port may be in use by another env or trainer: close that one, or change base_port "
        "or worker_id. Without either, a build gets a free port."
    )


def _addresses(host: str | None) -> list[str]:
    if host is not None:
        return [f"[{host}]" if ":" in host and not host.startswith("[") else host]
    try:  # Unity dials "localhost", which may resolve to either loopback
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "[::1]"]
