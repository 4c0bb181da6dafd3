"""Chooses a command's {host} and {port}."""

import contextlib
import errno
import fcntl
import ipaddress
import os
import socket

from watchbill._shared.addresses import Address, own_host_towards
from watchbill.runner.process.spawn import StartError

_SIOCGIFADDR = 0x8915
_IPV6_LINK_SCOPE = "20"
# Above Ray's worker ports, and below Kubernetes's node ports and the usual ephemeral range.
_USUAL_PORTS = range(20000, 30000)


def host_towards(server: Address) -> str:
    """Returns the local address that routes to the server, or raises StartError."""
    if host := own_host_towards(server):
        return host
    raise StartError(
        f"no address of {os.uname().nodename} leads to {server}; set the queue's interface"
    )


def host_of_interface(name: str) -> str:
    hosts = _interface_hosts()
    if name not in hosts:
        real = ", ".join(f"{interface} ({host})" for interface, host in sorted(hosts.items()))
        raise StartError(
            f"the host {os.uname().nodename} has no network interface {name!r} with an address; "
            f"set the queue's interface to one of {real}"
        )
    return hosts[name]


def _interface_hosts() -> dict[str, str]:
    """Returns each interface's IPv4 address, or else an IPv6 one that is not link-local.

    On an IPv6-only network an interface may give itself a link-local IPv4 address, which is last.
    """
    hosts: dict[str, str] = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as query:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(query, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
                hosts[name] = socket.inet_ntoa(answer[20:24])
    with contextlib.suppress(FileNotFoundError), open("/proc/net/if_inet6") as table:
        for digits, _, _, scope, _, name in map(str.split, table):
            has_none = name not in hosts or ipaddress.ip_address(hosts[name]).is_link_local
            if has_none and scope != _IPV6_LINK_SCOPE:
                hosts[name] = str(ipaddress.IPv6Address(int(digits, 16)))
    return hosts


class PortInUseError(Exception):
    """Says that the only port that a command can use is taken."""


class PortClaim:
    """Keeps a port for a command that may not bind it for a long time.

    Outgoing connections cannot take it, since it is outside the ephemeral range. Other runners
    cannot, since we hold an abstract socket named after it, which ends with this process.
    """

    def __init__(self) -> None:
        self.port = 0
        self._lock: socket.socket | None = None

    def claim(self, wanted: int) -> int:
        """Claims the port wanted if it is free, or else another."""
        if wanted and self._try(wanted, is_reused=True):
            return wanted
        for ports in port_ranges(_ephemeral_ports()):
            first = int.from_bytes(os.urandom(4), "big")
            for step in range(len(ports)):
                if self._try(ports[(first + step) % len(ports)], is_reused=False):
                    return self.port
        raise StartError(f"{os.uname().nodename} has no free TCP port; stop what is using them")

    def claim_only(self, port: int) -> int:
        """Claims that very port, or raises PortInUseError."""
        if self._try(port, is_reused=True):
            return port
        cause = "is in use, or closed to this account" if self._lock else "is held by another node"
        raise PortInUseError(
            f"port {port} on {os.uname().nodename} {cause}; run one such node on a host, "
            "choose another port, or leave `port` out and give the command {port}"
        )

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def _try(self, port: int, *, is_reused: bool) -> bool:
        if not (self._lock and port == self.port):
            self.release()
            self._lock = socket.socket(socket.AF_UNIX)
            try:
                self._lock.bind(f"\0watchbill-port-{port}")
            except OSError:
                self.release()
                return False
        self.port = port
        return _is_free(port, is_reused=is_reused)


def port_ranges(ephemeral: range) -> list[range]:
    """Returns the ranges in which to look for a port, best first."""
    return [
        range(_USUAL_PORTS.start, min(_USUAL_PORTS.stop, ephemeral.start)),
        range(ephemeral.stop, 2**16),
        range(1024, ephemeral.start),
        ephemeral,
    ]


def _ephemeral_ports() -> range:
    try:
        with open("/proc/sys/net/ipv4/ip_local_port_range", "rb") as file:
            low, high = map(int, file.read().split())
    except OSError:
        low, high = 32768, 60999
    return range(low, high + 1)


def _is_free(port: int, *, is_reused: bool) -> bool:
    """Whether the port can be bound on every address, since the command may bind a wildcard."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                # The last incarnation's closed connections do not count against its port.
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_reused)
                trial.bind(("", port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True
