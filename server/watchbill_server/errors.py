"""The errors that the service reports."""

import enum


class StartupError(Exception):
    """Why `serve` cannot start, with the cure."""


class Reason(enum.Enum):
    """The machine-readable part of an error. Names are public; `api.status` gives each its code."""

    INVALID_ARGUMENT = enum.auto()
    LIMIT_EXCEEDED = enum.auto()
    EXCEEDS_QUEUE = enum.auto()
    UNKNOWN_QUEUE = enum.auto()
    TOKEN_MISSING = enum.auto()
    TOKEN_INVALID = enum.auto()
    TOKEN_EXPIRED = enum.auto()
    SCOPE_TOO_LOW = enum.auto()
    WRONG_APP = enum.auto()
    NODE_NOT_FOUND = enum.auto()
    APP_NOT_FOUND = enum.auto()
    TOKEN_NOT_FOUND = enum.auto()
    JOB_NOT_FOUND = enum.auto()
    NODE_SET_NOT_FOUND = enum.auto()
    CLUSTER_NOT_FOUND = enum.auto()
    SERVICE_NOT_FOUND = enum.auto()
    REQUEST_ID_REUSED = enum.auto()
    TOKEN_EXISTS = enum.auto()
    NO_TEMPLATE = enum.auto()
    NO_DASHBOARD = enum.auto()
    NODE_FAILED = enum.auto()
    NODE_RELEASED = enum.auto()
    TEMPLATE_FAILED = enum.auto()
    CURSOR_EXPIRED = enum.auto()
    REQUEST_ENDED = enum.auto()
    NODE_SET_NOT_RUNNING = enum.auto()
    SCHEDULER_FAILED = enum.auto()
    VERSION_TOO_OLD = enum.auto()
    REQUEST_TIMED_OUT = enum.auto()
    SESSION_EXPIRED = enum.auto()
    DISPLACED = enum.auto()
    RATE_LIMITED = enum.auto()
    TOO_MANY_STREAMS = enum.auto()
    STORE_FULL = enum.auto()
    STORE_UNAVAILABLE = enum.auto()
    REPLICA_STOPPING = enum.auto()
    SESSION_MOVED = enum.auto()
    RUNNER_UNREACHABLE = enum.auto()
    DRIVER_UNAVAILABLE = enum.auto()
    NO_DRIVER = enum.auto()
    CLUSTER_IN_USE = enum.auto()
    WATCH_BEHIND = enum.auto()
    INTERNAL = enum.auto()


class ServiceError(Exception):
    """Ends a call. The message gives the cause and the cure, and holds no secret."""

    def __init__(self, reason: Reason, message: str, node_id: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.node_id = node_id


class StoreError(ServiceError):
    """etcd did not do what was asked. A write that fails this way may still take effect."""
