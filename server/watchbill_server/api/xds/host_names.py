"""Resolves members' host names, since xDS carries only IP addresses."""

import asyncio
import contextlib
import functools
import ipaddress
import logging
import math
import socket
import time
from collections.abc import Collection

from watchbill._shared.addresses import Address

log = logging.getLogger(__name__)

REFRESH_SECONDS = 10.0
_FIRST_LOOK_UP_SECONDS = 1.0


class _Host:
    """Keeps a host's last IP address, also while look-ups fail."""

    def __init__(self, name: str) -> None:
        self.ip = ""
        self.first_look_up: asyncio.Task[None] | None = None
        self._name = name
        self._look_up: asyncio.Task[None] | None = None
        self._due = 0.0
        with contextlib.suppress(ValueError):
            self.ip, self._due = str(ipaddress.ip_address(name)), math.inf

    def refresh(self) -> None:
        if time.monotonic() >= self._due:
            self._due = math.inf
            self._look_up = asyncio.create_task(self._resolve())
            self.first_look_up = self.first_look_up or self._look_up

    async def _resolve(self) -> None:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._name, None)
            # IPv4 first, which is what most servers listen on.
            self.ip = min((family != socket.AF_INET, str(to[0])) for family, *_, to in found)[1]
        except (OSError, UnicodeError) as error:
            if self._look_up is self.first_look_up:
                log.warning("xDS leaves out %s until that name resolves: %s", self._name, error)
        finally:
            self._due = time.monotonic() + REFRESH_SECONDS


_host = functools.lru_cache(maxsize=100_000)(_Host)


async def resolved(addresses: Collection[Address]) -> frozenset[Address]:
    """Returns the addresses with IP addresses as hosts, leaving out those that have none yet."""
    hosts = {address.host: _host(address.host) for address in addresses}
    for host in hosts.values():
        host.refresh()
    look_ups = (host.first_look_up for host in hosts.values())
    if pending := [task for task in look_ups if task and not task.done()]:
        await asyncio.wait(pending, timeout=_FIRST_LOOK_UP_SECONDS)
    return frozenset(Address(ip, port) for name, port in addresses if (ip := hosts[name].ip))
