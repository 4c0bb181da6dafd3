"""Opens the socket on which a replica serves HTTP, and works out its URL."""

import contextlib
import logging
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from watchbill._shared.addresses import Address
from watchbill_server.api import listener

log = logging.getLogger(__name__)

_USUAL = Address("127.0.0.1", 7480)


@dataclass(frozen=True)
class Port:
    """The HTTP socket and its host. With no socket, the replica serves no HTTP."""

    listening: socket.socket | None = None
    url: str = ""
    host: str = ""
    certified_hosts: frozenset[str] = frozenset()
    """The names that its certificate needs. Empty if it has no TLS."""


@contextlib.contextmanager
def open_port(
    asked: Address | None, last_port: int, advertised_host: str, *, insecure: bool
) -> Iterator[Port]:
    """Binds the port. Hold it until the replica has left the store, and its sign-ins with it."""
    address = asked or _USUAL
    try:
        listening = _listen(address, last_port)
    except (OSError, UnicodeError) as error:
        problem = listener.cannot_listen(address, error, "--http")
        if asked:
            raise problem from None
        log.warning("Going on without the dashboard and metrics. %s", problem)
        listening = None
    if listening is None:
        yield Port()
        return
    with listening:
        bound = Address(*listening.getsockname()[:2])
        # A name may lead to another of its addresses too, where anyone could listen.
        host = bound.host if bound.is_loopback else address.host
        host = advertised_host if address.is_wildcard else host
        if bound.is_loopback or insecure:
            yield Port(listening, f"http://{Address(host, bound.port)}", host)
        else:
            hosts = frozenset(listener.certified_hosts(address, host))
            yield Port(listening, f"https://{Address(host, bound.port)}", host, hosts)


def _listen(address: Address, last_port: int) -> socket.socket:
    if address.port == 0 and last_port:
        with contextlib.suppress(OSError):
            return _listen(Address(address.host, last_port), 0)
    family, *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
    both = address.host == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(where[:2], family=family, dualstack_ipv6=both)
