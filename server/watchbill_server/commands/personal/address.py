"""Chooses the address by which compute hosts reach this machine. It sends nothing, not even DNS."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import psutil

from watchbill._shared.addresses import Address
from watchbill.runner.network import host_towards
from watchbill.runner.process.spawn import StartError


def reachable_host(compute_hosts: Iterable[str]) -> str:
    try:
        hosts_file = Path("/etc/hosts").read_text(errors="replace")
    except OSError:
        hosts_file = ""
    states = psutil.net_if_stats()
    own = [
        one.address
        for family in (socket.AF_INET, socket.AF_INET6)
        for name, addresses in psutil.net_if_addrs().items()
        for one in addresses
        if one.family == family and name in states and states[name].isup
    ]
    return choose_host(compute_hosts, parse_hosts(hosts_file), socket.gethostname(), own, _source)


def choose_host(
    compute_hosts: Iterable[str],
    known: Mapping[str, str],
    hostname: str,
    own_addresses: Iterable[str],
    source_towards: Callable[[str], str],
) -> str:
    """Prefers our address on the route to a compute host, and then this machine's name.

    A name that stands for loopback here is seldom known to other hosts.
    """
    for host in compute_hosts:
        if _is_routable(ip := known.get(host, host)) and _is_routable(own := source_towards(ip)):
            return own
    if hostname not in known or _is_routable(known[hostname]):
        return hostname
    return next(filter(_is_routable, own_addresses), hostname)


def parse_hosts(text: str) -> dict[str, str]:
    """Returns the first address of each name in /etc/hosts."""
    lines = [line.partition("#")[0].split() for line in reversed(text.splitlines())]
    return {name: words[0] for words in lines for name in words[1:]}


def _is_routable(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_address(host)
        return not (ip.is_loopback or ip.is_link_local or ip.is_unspecified)
    return False


def _source(ip: str) -> str:
    try:
        return host_towards(Address(ip, 1))
    except StartError:
        return ""
