"""Answers Caddy's DNS queries, over TCP: an SRV record for each member, and its host's addresses.

Every name is a secret, so that other accounts on the machine learn nothing from the port.
"""

import asyncio
import contextlib
import functools
import hmac
import ipaddress
import secrets
import socket
import struct
from collections.abc import Callable, Iterable

from watchbill._shared.addresses import Address

MOST_MEMBERS = 1000
"""Their records fit one answer, of 64 KiB."""

_SRV = 33
_FAMILIES = {1: socket.AF_INET, 28: socket.AF_INET6}
_HEADER = struct.Struct("!2s5H")
_ANSWER_FLAGS = 0x8580
_QUESTION_NAME = 0xC000 | _HEADER.size
_PATIENCE = 10
# Caddy does not cache an empty answer, so every held request would ask again and again.
_NOBODY = Address("", 1)


class MemberRecords:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = functools.cache(warn)  # Each warning is given once.
        self._key = secrets.token_hex(16)
        self.name = f"{self._key}."
        self.update(())

    def update(self, addresses: Iterable[Address]) -> None:
        # Caddy counts requests by name and port, so a host keeps its name from list to list.
        named = [(self._name_of(one.host), one) for one in list(addresses) or [_NOBODY]]
        self._hosts = {name: one.host for name, one in named if one.host}
        self._services = [struct.pack("!3H", 0, 1, one.port) + name for name, one in named]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers one query. Go opens a connection for each."""

        async def exchange() -> None:
            size = int.from_bytes(await reader.readexactly(2), "big")
            answer = await self._answer(await reader.readexactly(size))
            writer.write(struct.pack("!H", len(answer)) + answer)

        broken = (OSError, EOFError, ValueError, struct.error, asyncio.TimeoutError)
        with contextlib.closing(writer), contextlib.suppress(*broken):
            await asyncio.wait_for(exchange(), _PATIENCE)

    async def _answer(self, query: bytes) -> bytes:
        end = query.index(0, _HEADER.size) + 1
        name, (kind,) = query[_HEADER.size : end], struct.unpack_from("!H", query, end)
        values = []
        if kind == _SRV and hmac.compare_digest(name, _encoded(self._key)):
            values = self._services
        elif kind in _FAMILIES and name in self._hosts:
            host = self._hosts[name]
            try:
                values = await _packed_addresses(host, _FAMILIES[kind])
            except (OSError, UnicodeError):
                self._warn(
                    f"Warning: The name {host} does not resolve here, so its members get no "
                    "requests. Have them register an IP address."
                )
        records = (struct.pack("!3HIH", _QUESTION_NAME, kind, 1, 0, len(v)) + v for v in values)
        header = _HEADER.pack(query[:2], _ANSWER_FLAGS, 1, len(values), 0, 0)
        return header + query[_HEADER.size : end + 4] + b"".join(records)

    def _name_of(self, host: str) -> bytes:
        # Go takes no IP address as a target, and no name that is all digits.
        return _encoded("h" + hmac.digest(self._key.encode(), host.encode(), "sha256")[:12].hex())


def _encoded(label: str) -> bytes:
    return bytes([len(label), *label.encode(), 0])


async def _packed_addresses(host: str, family: socket.AddressFamily) -> list[bytes]:
    """Resolves a host as the system does, which Caddy's own resolver would not."""
    try:
        ipaddress.ip_address(host)
        hosts = [host]
    except ValueError:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        hosts = [str(entry[4][0]) for entry in found]
    is_ipv6 = family == socket.AF_INET6
    return [ipaddress.ip_address(one).packed for one in hosts if (":" in one) == is_ipv6]
