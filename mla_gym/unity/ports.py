"""Which addresses and port an instance listens on."""

import contextlib
import socket

from mla_gym.errors import LaunchError, Mention, OptionError
from mla_gym.options import ParsedOptions

EDITOR_PORT = 5004
BUILD_BASE_PORT = 5005
_ATTEMPTS = 20


def choose_port(options: ParsedOptions, index: int) -> int:
    """Return the port of instance `index`, or 0 for any free one."""
    if options["scene"] is None:
        if index:
            raise OptionError(
                "The Editor is a single instance, and this needs several. Ask for no more envs "
                "than the scene has agents, or use a build."
            )
        port = (options["base_port"] or EDITOR_PORT) + (options["worker_id"] or 0)
    elif options["base_port"] is None and options["worker_id"] is None:
        return 0
    else:
        port = (options["base_port"] or BUILD_BASE_PORT) + (options["worker_id"] or 0) + index
    if port > 65535:
        raise OptionError(f"base_port and worker_id give the port {port}; the highest is 65535.")
    return port


def listen(host: str | None, port: int) -> list[socket.socket]:
    """Return sockets that listen on one port of `host`, or else of both loopback addresses.

    Args:
        host: A name or an address of this machine.
        port: The port, or 0 for any free one.
    """
    # A port that is free on one address may be taken on another; then another port is drawn.
    for _ in range(1 if port else _ATTEMPTS):
        try:
            return _listen_on_all(_addresses(host), port)
        except (OSError, UnicodeError) as error:
            cause = error
    raise LaunchError(
        f"Cannot listen on {f'port {port}' if port else 'any port'} of {host or 'loopback'} "
        f"({cause}). "
        + ("Check that host= is an address of this machine. " if host else "")
        + "The port may be in use by another env or trainer: close that one, or change ",
        Mention.of("base_port"),
        ". A build that is given no port and no worker id gets a free port.",
    ) from cause


def _listen_on_all(addresses: list[str], port: int) -> list[socket.socket]:
    servers = []
    with contextlib.ExitStack() as on_failure:
        for address in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            both_families = address == "::" and socket.has_dualstack_ipv6()
            server = socket.create_server(
                (address, port), family=family, dualstack_ipv6=both_families
            )
            servers.append(on_failure.enter_context(server))
            port = server.getsockname()[1]
        on_failure.pop_all()
    return servers


def _addresses(host: str | None) -> list[str]:
    if host not in (None, "localhost"):
        found = socket.getaddrinfo(host and host.strip("[]"), None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
    try:  # Unity dials "localhost", which may resolve to either loopback
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return ["127.0.0.1"]
    return ["127.0.0.1", "::1"]
