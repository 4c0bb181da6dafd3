"""Asks the kernel when a connection to this replica last brought data, such as an HTTP/2 ping.

gRPC answers pings without telling its program of them. Its own keepalive could drop a silent peer,
but is one setting for the whole server: made short enough for a member's TTL, it would also drop
runners, watchers and members with longer TTLs that pause for a few seconds.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Container, Iterable, Iterator
from urllib.parse import unquote

Peer = tuple[str, int]

_TCP_INFO = struct.Struct("52xI72xQ")
"""tcpi_last_data_recv, in milliseconds ago, and tcpi_bytes_received. See linux/tcp.h."""


def peer_of(name: str) -> Peer:
    """Parses gRPC's name for a caller, such as `ipv6:%5B::1%5D:5000`."""
    host, _, port = unquote(name).partition(":")[2].rpartition(":")
    return _peer(host.strip("[]"), int(port))


class Connections:
    """The TCP connections that gRPC has accepted on a port, found among this process's files."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._files: dict[Peer, int] = {}
        self._has_tcp_info: bool | None = None

    def can_tell_silence(self, peer: Peer) -> bool:
        """Tries one connection, once. A sandbox's kernel may leave TCP_INFO blank."""
        if self._has_tcp_info is None:
            self.scan()
            if peer in self._files:
                self._has_tcp_info = self.silence(peer) is not None
        return bool(self._has_tcp_info)

    def scan(self, known: Container[Peer] = ()) -> None:
        """Finds the connections that are open now. It looks at every file but those of `known`."""
        kept = {peer: file for peer, file in self._files.items() if peer in known}
        self._files = kept | {peer: one.fileno() for peer, one in self._accepted(kept.values())}

    def silence(self, peer: Peer) -> float | None:
        """Returns the seconds since data came. None if it has closed, or is newer than the scan."""
        with contextlib.suppress(OSError, KeyError, struct.error):
            one = _borrow(self._files[peer])
            try:
                info = one.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                milliseconds, received = _TCP_INFO.unpack(info)
                # gRPC may have closed the file, and its number may be another's by now.
                if received and self._peer_of(one) == peer:
                    return float(milliseconds / 1000)
            finally:
                one.detach()
        return None

    def shut_down(self, peers: Container[Peer]) -> None:
        """Ends these peers' connections. Any thread may call it."""
        for peer, one in self._accepted():
            # A copy cannot turn into another file between the check and the shutdown.
            if peer in peers:
                with (
                    contextlib.suppress(OSError),
                    socket.fromfd(one.fileno(), one.family, one.type) as copy,
                ):
                    if self._peer_of(copy) == peer:
                        copy.shutdown(socket.SHUT_RDWR)

    def _accepted(self, skipped: Iterable[int] = ()) -> Iterator[tuple[Peer, socket.SocketType]]:
        for file in set(map(int, os.listdir("/proc/self/fd"))).difference(skipped):
            with contextlib.suppress(OSError):
                one = _borrow(file)
                try:
                    if peer := self._peer_of(one):
                        yield peer, one
                finally:
                    one.detach()

    def _peer_of(self, one: socket.SocketType) -> Peer | None:
        own = one.getsockname()
        is_accepted = isinstance(own, tuple) and own[1] == self._port
        return _peer(*one.getpeername()[:2]) if is_accepted else None


def _borrow(file: int) -> socket.SocketType:
    """Wraps a socket that is not ours. Detach the result, or it closes the file."""
    # The family only sizes the buffer for addresses. Naming all three saves system calls.
    return socket.SocketType(socket.AF_INET6, socket.SOCK_STREAM, 0, file)


def _peer(host: str, port: int) -> Peer:
    return host.removeprefix("::ffff:").partition("%")[0], port
