"""Translates gRPC's errors into watchbill's."""

import re
import socket

import grpc

from watchbill import _errors as errors
from watchbill._shared.addresses import Address
from watchbill._shared.schedulers import how_to_start
from watchbill._transport.settings import Settings

STARTED_ELSEWHERE = "the service was started on"
_BY_CODE = {
    kind.code: kind
    for kind in (
        errors.InvalidArgumentError,
        errors.AuthenticationError,
        errors.PermissionDeniedError,
        errors.NotFoundError,
        errors.AlreadyExistsError,
        errors.FailedPreconditionError,
        errors.TimedOutError,
        errors.ResourceExhaustedError,
        errors.UnavailableError,
        errors.InternalError,
    )
}
_BY_REASON = {
    "NODE_FAILED": errors.NodeFailedError,
    "NODE_RELEASED": errors.NodeFailedError,
    "TEMPLATE_FAILED": errors.NodeFailedError,
    "CURSOR_EXPIRED": errors.CursorExpiredError,
    "DISPLACED": errors.DisplacedError,
}


def translate(
    error: grpc.aio.AioRpcError, server: Address, settings: Settings
) -> errors.WatchbillError:
    """Returns the error for a failed call: by the service's trailers, else by status code."""
    trailers = {key: str(value) for key, value in tuple(error.trailing_metadata() or ())}
    code, details = error.code().name, error.details() or ""
    if reason := trailers.get("watchbill-reason"):
        kind = _BY_REASON.get(reason) or _BY_CODE.get(code, errors.WatchbillError)
        translated = kind(details, reason=reason, node_id=trailers.get("watchbill-node", ""))
        translated.code = code
        return translated
    if code == "UNIMPLEMENTED":
        return errors.FailedPreconditionError(
            f"the server at {server} does not offer this call; check that it is watchbill, "
            "and upgrade it if it is older than this client",
            reason="UNIMPLEMENTED",
        )
    # gRPC's Python server reports an exception in a handler so.
    if code == "UNKNOWN" and details.startswith("Unexpected"):
        return errors.InternalError(f"the service at {server} failed: {details}; see its log")
    if code in ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN"):
        is_late = code == "DEADLINE_EXCEEDED"
        fault = no_answer(server) if is_late else _transport_fault(details, server, settings)
        if settings.tunnel:
            return _naming_tunnel(fault, settings.tunnel.destination)
        return _naming_host(fault, server, settings.host if server in settings.servers[:1] else "")
    return _BY_CODE.get(code, errors.WatchbillError)(
        f"the server at {server} refused the call: {details}; check that it is watchbill"
    )


def no_answer(server: Address) -> errors.UnavailableError:
    return errors.UnavailableError(
        f"the service at {server} does not answer; check that it is running, and that no "
        "firewall is in the way",
        reason="NO_ANSWER",
    )


def add_to_message(error: errors.WatchbillError, sentence: str) -> None:
    error.args = (f"{str(error).rstrip('.')}. {sentence}",)


def stream_ended() -> errors.UnavailableError:
    return errors.UnavailableError(
        "the service ended the stream; check that it is running", reason="CONNECTION_LOST"
    )


def _naming_tunnel(fault: errors.WatchbillError, destination: str) -> errors.WatchbillError:
    if fault.reason == "NOT_RUNNING":
        message = (
            f"the tunnel to {destination} is down. It comes back by itself once the host can be "
            "reached, unless ssh has to ask you something; then run `watchbill connect`"
        )
    elif isinstance(fault, errors.UnavailableError):
        message = (
            f"the service does not answer through {destination}; check the network, or run "
            "`watchbill connect`, which starts the service if it has stopped"
        )
    else:
        message = f"through {destination}: {fault}. `watchbill connect` fetches the CA again"
    fault.args = (message,)
    return fault


def _naming_host(fault: errors.WatchbillError, server: Address, host: str) -> errors.WatchbillError:
    """Adds the service's host to an error, since login nodes share one client.json."""
    if not host or host == socket.gethostname():
        return fault
    if server.is_loopback:
        # Whatever answered at that address here, if anything did, is not the service.
        message = (
            f"{STARTED_ELSEWHERE} {host}, and its address {server} cannot be reached from "
            f"{socket.gethostname()}; run this on {host}, or restart it there with --listen "
            "0.0.0.0:PORT. If it has ended, `watchbill serve` takes over here"
        )
    else:
        message = f"{STARTED_ELSEWHERE} {host}: {fault}"
    fault.args = (message,)
    return fault


def _transport_fault(details: str, server: Address, settings: Settings) -> errors.WatchbillError:
    """Names the cause of a failed connection, which gRPC gives only in the text of UNAVAILABLE.

    Every result is retried. The text changes only the timing: a ConfigurationError does not wait
    for a service to start, and NO_ANSWER counts a broken stream as a failed attempt.
    """

    def matches(pattern: str) -> bool:
        return re.search(pattern, details, re.IGNORECASE) is not None

    if matches("CERTIFICATE_VERIFY_FAILED"):
        trusted = f"the CA in {settings.ca_path}" if settings.ca else "a public CA"
        return errors.ConfigurationError(
            f"the certificate of {server} is not signed by {trusted}, or has expired; "
            "set WATCHBILL_CA to the path of that service's CA certificate",
            reason="CERTIFICATE_UNTRUSTED",
        )
    if matches("hostname verification|not in peer certificate"):
        return errors.ConfigurationError(
            f"the certificate of {server} is not for the name {server.host}; use the address "
            "that the service advertises, or restart it with --advertise",
            reason="CERTIFICATE_UNTRUSTED",
        )
    if matches("WRONG_VERSION_NUMBER"):
        return errors.ConfigurationError(
            f"the server at {server} does not speak TLS; check the address, or set "
            "WATCHBILL_INSECURE=1 if it was started with --insecure",
            reason="TLS_MISMATCH",
        )
    if matches("connection refused"):
        return errors.UnavailableError(
            f"no service is running at {server}; start one with {how_to_start()}, or set "
            "WATCHBILL_SERVER to where it runs",
            reason="NOT_RUNNING",
        )
    if matches("resolv|DNS|lookup failed"):
        return errors.UnavailableError(
            f"the host name {server.host!r} cannot be resolved; check the service's address",
            reason="UNKNOWN_HOST",
        )
    if matches("timeout|timed out|deadline|unreachable|no route|endpoint closing"):
        return no_answer(server)
    if matches("failed to connect"):
        hint = (
            "if it uses TLS, unset WATCHBILL_INSECURE and set WATCHBILL_CA"
            if settings.insecure
            else "if it runs without TLS, set WATCHBILL_INSECURE=1"
        )
        return errors.UnavailableError(
            f"the server at {server} hung up before the call; check that it is watchbill, "
            f"and {hint}",
            reason="HANDSHAKE_FAILED",
        )
    return errors.UnavailableError(
        f"the connection to {server} was lost ({details}); check that the service is running",
        reason="CONNECTION_LOST",
    )
