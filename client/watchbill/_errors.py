"""The exceptions that the client raises.

Every error is a `WatchbillError`. Its `reason` is one of
[the service's](docs/reference/grpc.md#errors), or the same as its `code`, or one of the client's
own:

| reason | when |
| --- | --- |
| `WAIT_TIMED_OUT` | A wait ran out. The nodes carry on, unlike after `REQUEST_TIMED_OUT`. |
| `NOT_RELEASED` | The service could not be told to release a request. The message says how to. |
| `NOT_CONFIGURED` | Nothing says where the service is. |
| `START_FAILED` | `watchbill.start()` could not start the service. The message says why. |
| `NOT_RUNNING` | The connection was refused. |
| `UNKNOWN_HOST` | The service's name did not resolve. |
| `NO_ANSWER` | Nothing came back. |
| `CONNECTION_LOST` | The connection broke. |
| `CERTIFICATE_UNTRUSTED` | The service's certificate does not fit the CA, or the name. |
| `TLS_MISMATCH` | Only one side uses TLS. |
| `HANDSHAKE_FAILED` | TLS failed in another way. |
| `TOKEN_UNREADABLE`, `CA_UNREADABLE`, `CLIENT_FILE_UNREADABLE` | That file cannot be used. |
| `ADDRESS_SPACE_LOW` | `ulimit -v` leaves too little room for the client. |
| `UNIMPLEMENTED` | The service does not know the call. |
| `REPLICA_TOO_OLD` | A replica is too old for an argument. |
| `FORKED` | The process was forked after a call. |
| `STALE` | A `ClusterBackend` could get only a stale list of supervisors. |
| `BACKEND_NOT_FOUND` | No cluster back end has that name. |
"""

from watchbill._results import Node


class WatchbillError(Exception):
    """The base of the client's errors. The message gives the cause and what to do about it."""

    code = "UNKNOWN"
    """The name of a gRPC status code."""

    def __init__(self, message: str, *, reason: str = "", node_id: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.code
        """A finer code than `code`, and just as stable, such as "NO_TEMPLATE"."""
        self.node_id = node_id
        """The node that the error is about, if there is one."""


class InvalidArgumentError(WatchbillError, ValueError):
    """An argument is wrong, or asks for more than a limit or a queue allows."""

    code = "INVALID_ARGUMENT"


class ConfigurationError(WatchbillError):
    """A token, CA or client.json cannot be read, or does not fit the service, as when TLS fails."""

    code = "FAILED_PRECONDITION"


class AuthenticationError(WatchbillError):
    """The token is missing, wrong, revoked or expired."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(WatchbillError):
    """The token's scope is too low, or it is for another app."""

    code = "PERMISSION_DENIED"


class NotFoundError(WatchbillError):
    """There is no such node, set, app, cluster, token or job."""

    code = "NOT_FOUND"


class AlreadyExistsError(WatchbillError):
    """The request id or the token's name is taken."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(WatchbillError):
    """Things are not in a state for this call. For example, the app has no template."""

    code = "FAILED_PRECONDITION"


class NodeFailedError(FailedPreconditionError):
    """A node failed or was released, or a template kept failing, while the caller waited."""

    node: Node | None = None
    """The node as it ended, or None if the service could no longer be asked."""


class CursorExpiredError(WatchbillError):
    """The events after a cursor are no longer all kept, or it is from before a restore."""

    code = "OUT_OF_RANGE"


class TimedOutError(WatchbillError, TimeoutError):
    """The caller's `timeout` ran out."""

    code = "DEADLINE_EXCEEDED"


class DisplacedError(WatchbillError):
    """Another process registered the same address."""

    code = "ABORTED"


class ResourceExhaustedError(WatchbillError):
    """The service is at a limit of calls, streams or storage."""

    code = "RESOURCE_EXHAUSTED"


class UnavailableError(WatchbillError):
    """No service is configured or running, or an outage lasted too long."""

    code = "UNAVAILABLE"


class InternalError(WatchbillError):
    """The service met a fault of its own."""

    code = "INTERNAL"


class ClosedError(WatchbillError):
    """The client, or the thing that it opened, has been closed."""

    code = "CANCELLED"
