"""The errors that the service reports."""
# ruff: noqa: PIE796

import enum


class StartupError(Exception):
    """Stops `serve` from starting. The message gives the cause and a hint."""


class Reason(enum.Enum):
    """The machine-readable part of an error, with its gRPC status code. Names are public."""

    code: str

    def __new__(cls, code: str) -> "Reason":
        reason = object.__new__(cls)
        # Distinct values, or reasons that share a code would be aliases of each other.
        reason._value_, reason.code = len(cls.__members__), code
        return reason

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    LIMIT_EXCEEDED = "INVALID_ARGUMENT"
    EXCEEDS_QUEUE = "INVALID_ARGUMENT"
    UNKNOWN_QUEUE = "INVALID_ARGUMENT"
    TOKEN_MISSING = "UNAUTHENTICATED"
    TOKEN_INVALID = "UNAUTHENTICATED"
    TOKEN_EXPIRED = "UNAUTHENTICATED"
    SCOPE_TOO_LOW = "PERMISSION_DENIED"
    WRONG_APP = "PERMISSION_DENIED"
    NODE_NOT_FOUND = "NOT_FOUND"
    APP_NOT_FOUND = "NOT_FOUND"
    TOKEN_NOT_FOUND = "NOT_FOUND"
    JOB_NOT_FOUND = "NOT_FOUND"
    NODE_SET_NOT_FOUND = "NOT_FOUND"
    CLUSTER_NOT_FOUND = "NOT_FOUND"
    VERSION_NOT_FOUND = "NOT_FOUND"
    SERVICE_NOT_FOUND = "NOT_FOUND"
    HOST_NOT_FOUND = "NOT_FOUND"
    HOST_EXISTS = "ALREADY_EXISTS"
    REQUEST_ID_REUSED = "ALREADY_EXISTS"
    TOKEN_EXISTS = "ALREADY_EXISTS"
    NO_TEMPLATE = "FAILED_PRECONDITION"
    NO_DASHBOARD = "FAILED_PRECONDITION"
    NODE_FAILED = "FAILED_PRECONDITION"
    NODE_RELEASED = "FAILED_PRECONDITION"
    TEMPLATE_FAILED = "FAILED_PRECONDITION"
    SUPERSEDED = "FAILED_PRECONDITION"
    REVISION_CHANGED = "FAILED_PRECONDITION"
    REQUEST_ENDED = "FAILED_PRECONDITION"
    NODE_SET_NOT_RUNNING = "FAILED_PRECONDITION"
    SCHEDULER_FAILED = "FAILED_PRECONDITION"
    NO_DRIVER = "FAILED_PRECONDITION"
    CLUSTER_IN_USE = "FAILED_PRECONDITION"
    VERSION_TOO_OLD = "FAILED_PRECONDITION"
    REQUEST_TIMED_OUT = "DEADLINE_EXCEEDED"
    SESSION_EXPIRED = "DEADLINE_EXCEEDED"
    CURSOR_EXPIRED = "OUT_OF_RANGE"
    DISPLACED = "ABORTED"
    RATE_LIMITED = "RESOURCE_EXHAUSTED"
    TOO_MANY_STREAMS = "RESOURCE_EXHAUSTED"
    STORE_FULL = "RESOURCE_EXHAUSTED"
    STORE_UNAVAILABLE = "UNAVAILABLE"
    REPLICA_STOPPING = "UNAVAILABLE"
    SESSION_MOVED = "UNAVAILABLE"
    RUNNER_UNREACHABLE = "UNAVAILABLE"
    DRIVER_UNAVAILABLE = "UNAVAILABLE"
    HOST_IN_USE = "UNAVAILABLE"
    WATCH_BEHIND = "UNAVAILABLE"
    INTERNAL = "INTERNAL"


class ServiceError(Exception):
    """Ends a call. The message gives the cause and a hint, and holds no secret."""

    def __init__(self, reason: Reason, message: str, node_id: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.node_id = node_id


class StoreError(ServiceError):
    """etcd did not do what was asked. A write that fails this way may still take effect."""
