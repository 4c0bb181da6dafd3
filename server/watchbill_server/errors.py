"""The errors that the service reports."""
# ruff: noqa: PIE796

import enum


class StartupError(Exception):
    """Stops `serve` from starting. The message gives the cause and a hint."""


class Reason(enum.Enum):
    """The machine-readable part of an error, with its gRPC status code. Names are public.

    An error's message is for people, and may change. Its reason is stable. Read it from the trailer
    `watchbill-reason`, or from the `google.rpc.ErrorInfo` in the status details (domain
    `watchbill`). If the error is about a node, its id is in the trailer `watchbill-node`, and under
    `node` in the `ErrorInfo`. Treat a reason that you do not know by its code. Repeat a call only
    where the table says so.
    """

    code: str

    def __new__(cls, code: str) -> "Reason":
        reason = object.__new__(cls)
        # Distinct values, or reasons that share a code would be aliases of each other.
        reason._value_, reason.code = len(cls.__members__), code
        return reason

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    """The message names the field and how to correct it."""
    LIMIT_EXCEEDED = "INVALID_ARGUMENT"
    """A size or count is over its limit."""
    EXCEEDS_QUEUE = "INVALID_ARGUMENT"
    """The node could never run in that queue."""
    UNKNOWN_QUEUE = "INVALID_ARGUMENT"
    """There is no such queue, or one must be named."""
    TOKEN_MISSING = "UNAUTHENTICATED"
    """The call has no bearer token."""
    TOKEN_INVALID = "UNAUTHENTICATED"
    """The token is unknown or revoked."""
    TOKEN_EXPIRED = "UNAUTHENTICATED"
    """The token's time is up."""
    SCOPE_TOO_LOW = "PERMISSION_DENIED"
    """The call needs a higher scope."""
    WRONG_APP = "PERMISSION_DENIED"
    """The token is for another app."""
    NODE_NOT_FOUND = "NOT_FOUND"
    """No node on record has that id or address."""
    APP_NOT_FOUND = "NOT_FOUND"
    """The app has no templates, members or nodes."""
    TOKEN_NOT_FOUND = "NOT_FOUND"
    """No token has that name."""
    JOB_NOT_FOUND = "NOT_FOUND"
    """The service has no such job."""
    NODE_SET_NOT_FOUND = "NOT_FOUND"
    """No node set on record has that id."""
    CLUSTER_NOT_FOUND = "NOT_FOUND"
    """No live replica has that cluster in its config."""
    VERSION_NOT_FOUND = "NOT_FOUND"
    """The app's history has no such version."""
    SERVICE_NOT_FOUND = "NOT_FOUND"
    """A health check named a gRPC service that is not served."""
    HOST_NOT_FOUND = "NOT_FOUND"
    """The pool has no host of that name."""
    HOST_EXISTS = "ALREADY_EXISTS"
    """The host's name belongs to another key."""
    REQUEST_ID_REUSED = "ALREADY_EXISTS"
    """The id was used with other arguments."""
    TOKEN_EXISTS = "ALREADY_EXISTS"
    """A token has that name already."""
    NO_TEMPLATE = "FAILED_PRECONDITION"
    """The app has no such template to start from."""
    NO_DASHBOARD = "FAILED_PRECONDITION"
    """No replica serves HTTP."""
    NODE_FAILED = "FAILED_PRECONDITION"
    """The node failed. The message has why, and the end of its log."""
    NODE_RELEASED = "FAILED_PRECONDITION"
    """The node was released."""
    TEMPLATE_FAILED = "FAILED_PRECONDITION"
    """A template's nodes keep failing, or an update has failed. The message has why, and the end of
    the log.
    """
    VERSION_SUPERSEDED = "FAILED_PRECONDITION"
    """Another version of the app came while `WaitApp` waited for this one."""
    REVISION_CHANGED = "FAILED_PRECONDITION"
    """The app is not at `if_revision`."""
    REQUEST_ENDED = "FAILED_PRECONDITION"
    """The request has ended, and none of its nodes is on record."""
    NODE_SET_NOT_RUNNING = "FAILED_PRECONDITION"
    """The set is still pending, or it or that rank has ended."""
    SCHEDULER_FAILED = "FAILED_PRECONDITION"
    """The scheduler did not list its hosts. The message has its words."""
    NO_DRIVER = "FAILED_PRECONDITION"
    """No replica leads the cluster, and none is expected to. The message says what to do."""
    CLUSTER_IN_USE = "FAILED_PRECONDITION"
    """A replica leads the cluster or nodes run in it, so its jobs cannot be forgotten."""
    REPLICA_TOO_OLD = "FAILED_PRECONDITION"
    """The request sets a field that a replica does not know. See [upgrading](docs/upgrading.md)."""
    REQUEST_TIMED_OUT = "DEADLINE_EXCEEDED"
    """The request's `timeout` passed, and it was released."""
    SESSION_EXPIRED = "DEADLINE_EXCEEDED"
    """The member was silent for its `ttl`. Repeat the call."""
    CURSOR_EXPIRED = "OUT_OF_RANGE"
    """Events after the cursor are no longer kept, or etcd was restored."""
    DISPLACED = "ABORTED"
    """Another process has registered the address."""
    RATE_LIMITED = "RESOURCE_EXHAUSTED"
    """The token makes too many calls a second. Repeat the call."""
    TOO_MANY_STREAMS = "RESOURCE_EXHAUSTED"
    """The token has too many calls open. Close some, and repeat the call."""
    STORE_FULL = "RESOURCE_EXHAUSTED"
    """etcd has reached its quota. Repeat the call once it has room."""
    STORE_UNAVAILABLE = "UNAVAILABLE"
    """The replica cannot reach etcd. Repeat the call."""
    REPLICA_STOPPING = "UNAVAILABLE"
    """The replica is stopping. Repeat the call."""
    SESSION_MOVED = "UNAVAILABLE"
    """This stream no longer holds its session. Resume it, unless a newer stream has."""
    RUNNER_UNREACHABLE = "UNAVAILABLE"
    """The node's runner, which keeps its log, is not connected. Repeat the call."""
    DRIVER_UNAVAILABLE = "UNAVAILABLE"
    """No replica that leads the cluster can be reached. Repeat the call."""
    HOST_IN_USE = "UNAVAILABLE"
    """Another machine is connected with the host's name and key. Repeat the call."""
    WATCH_BEHIND = "UNAVAILABLE"
    """The watch went unread for too long. A new one starts with a snapshot. Repeat the call."""
    INTERNAL = "INTERNAL"
    """A bug in the service. Its log has the details."""


class ServiceError(Exception):
    """Ends a call. The message gives the cause and a hint, and holds no secret."""

    def __init__(self, reason: Reason, message: str, node_id: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.node_id = node_id


class StoreError(ServiceError):
    """etcd did not do what was asked. A write that fails this way may still take effect."""
