"""Parses and routes addresses. Uses only the standard library, since the runner imports this."""

import contextlib
import ipaddress
import re
import socket
from typing import NamedTuple

_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[A-Za-z0-9_][A-Za-z0-9._-]{0,252}))"
    r":(?P<port>[0-9]{1,5})"
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


def parse_address(text: str, *, allow_any_port: bool = False) -> Address:
    """Parses host:port, or raises ValueError. `allow_any_port` admits port 0, for listening."""
    match = _ADDRESS.fullmatch(text.strip())
    if match is None:
        raise ValueError(
            f"{text[:300]!r} is not an address; write host:port, such as 127.0.0.1:8786, "
            "node1:8786 or [::1]:8786"
        )
    port, lowest = int(match["port"]), 0 if allow_any_port else 1
    if not lowest <= port <= 65535:
        raise ValueError(f"{text!r} has port {port}; use one from {lowest} to 65535")
    return Address(match["name"] or str(ipaddress.IPv6Address(match["ipv6"])), port)


def own_host_towards(server: Address) -> str | None:
    """Returns the local address that routes to the server, if there is one."""
    try:
        routes = socket.getaddrinfo(server.host.encode(), server.port, type=socket.SOCK_DGRAM)
    except OSError:
        routes = []
    # IPv4 first, since more programs can bind it. Connecting a datagram socket sends nothing.
    for family, kind, _, _, target in sorted(routes, key=lambda route: route[0]):
        with contextlib.suppress(OSError), socket.socket(family, kind) as route:
            route.connect(target)
            return str(route.getsockname()[0])
    return None
