"""The exceptions that the client raises."""

from watchbill._results import Node


class WatchbillError(Exception):
    """The base of the client's errors. The message gives the cause and what to do about it.

    `code` is the name of a gRPC status code, and `reason` a finer one that is just as stable.
    `node_id` names the node concerned, if there is one.
    """

    code = "UNKNOWN"

    def __init__(self, message: str, *, reason: str = "", node_id: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.code
        self.node_id = node_id


class InvalidArgumentError(WatchbillError, ValueError):
    """An argument is wrong, or asks for more than a limit or a queue allows."""

    code = "INVALID_ARGUMENT"


class ConfigurationError(WatchbillError):
    """The settings for reaching the service cannot be read, or do not fit the service."""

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
    """A node failed or was released, or a template kept failing, while the caller waited.

    `node` is the node as it ended, or None if the service could no longer be asked.
    """

    node: Node | None = None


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
    """No replica could serve the call in time."""

    code = "UNAVAILABLE"


class InternalError(WatchbillError):
    """The service met a fault of its own."""

    code = "INTERNAL"


class ClosedError(WatchbillError):
    """The client, or the thing that it opened, has been closed."""

    code = "CANCELLED"
