"""Runs readiness probes. None goes through a proxy, whatever the environment says."""

import contextlib
import re
import socket
import time
from typing import Any

from watchbill._shared.addresses import Address

_ATTEMPT_SECONDS = 5.0
_LONGEST_HTTP_REPLY = 2**20
_HTTP_STATUS = re.compile(rb"HTTP/[0-9.]+ ([0-9]{3})")
# A grpc.health.v1.HealthCheckResponse whose status is SERVING.
_SERVING = b"\x08\x01"


def probe(check: str, address: Address, seconds: float | None = None) -> str | None:
    """Makes one attempt, of at most those seconds. Returns None if it passes, or why not."""
    if check == "started":
        return None
    if check == "self":
        return "it has not registered itself"
    seconds = seconds or _ATTEMPT_SECONDS
    deadline = time.monotonic() + seconds
    # Text would load the IDNA codec, and with it Unicode's tables.
    target: Any = address.host.encode() if address.host.isascii() else address.host, address.port
    try:
        with socket.create_connection(target, seconds) as connection:
            if connection.getsockname() == connection.getpeername():
                # With no listener, TCP may connect an ephemeral port to itself.
                return "connection refused"
            if check.startswith("http:"):
                return _probe_http(connection, address, check.removeprefix("http:"), deadline)
    except TimeoutError:
        return f"no answer within {seconds:g} s"
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error).lower()
    return _probe_grpc(address, deadline) if check == "grpc" else None


def awaited(check: str, address: Address) -> str:
    """Describes what the check waits for, as a clause."""
    if check == "self":
        return "waiting for the command to register itself"
    if check == "grpc":
        return f"waiting for {address} to pass the gRPC health check"
    if check.startswith("http:"):
        return f"waiting for http://{address}{check.removeprefix('http:')} to answer 2xx or 3xx"
    return f"waiting for {address} to accept connections"


def pause_after(seconds_waited: float) -> float:
    """Returns the seconds until the next attempt, so that polling adds little to a start."""
    return min(max(seconds_waited / 16, 0.003), 1.0)


def _probe_http(
    connection: socket.socket, address: Address, path: str, deadline: float
) -> str | None:
    connection.sendall(
        f"GET {path} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: watchbill\r\n"
        "Accept: */*\r\nConnection: close\r\n\r\n".encode()
    )
    reply = b""
    while len(reply) < len("HTTP/1.1 200") and (more := _receive(connection, deadline)):
        reply += more
    status = _HTTP_STATUS.match(reply)
    if status is None:
        return "the answer was not HTTP" if reply else "the connection was closed with no answer"
    # Hanging up in the middle of a reply would put a broken pipe in the command's log.
    deadline, size = time.monotonic() + 0.1, 0
    with contextlib.suppress(OSError):
        while size < _LONGEST_HTTP_REPLY and (more := _receive(connection, deadline)):
            size += len(more)
    return None if 200 <= int(status[1]) < 400 else f"HTTP status {int(status[1])}"


def _receive(connection: socket.socket, deadline: float) -> bytes:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    connection.settimeout(seconds)
    return connection.recv(2**16)


def _probe_grpc(address: Address, deadline: float) -> str | None:
    import grpc

    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"dns:///{address}", options) as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            reply = check(b"", timeout=deadline - time.monotonic())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                return None
            return f"gRPC status {error.code().name}"
    return None if reply.startswith(_SERVING) else "its health is not SERVING"
