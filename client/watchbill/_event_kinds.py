"""The kinds of event that the service itself reports."""

from watchbill._results import Word


class EventKind(Word):
    """A kind of event that the service reports. Each member equals its text."""

    UP_STARTED = "up_started"
    CREDENTIALS_ISSUED = "credentials_issued"
    BOOTING_STARTED = "booting_started"
    ACQUIRING_SUPERVISOR = "acquiring_supervisor"
    SUPERVISOR_ACQUIRED = "supervisor_acquired"
    CONTROL_ACQUIRED = "control_acquired"
    RUN_INITIALIZATION_CMD = "run_initialization_cmd"
    RUN_SETUP_CMD = "run_setup_cmd"
    START_RUNTIME = "start_runtime"
    START_RUNTIME_COMPLETED = "start_runtime_completed"
    BOOTING_COMPLETED = "booting_completed"
    UP_FAILED = "up_failed"

    APP_SCALED = "app_scaled"
    APP_DELETED = "app_deleted"
    APP_UPDATE_PASSED = "app_update_passed"
    APP_UPDATE_FAILED = "app_update_failed"
    APP_REVERTED = "app_reverted"
    TEMPLATE_FAILED = "template_failed"
    TEMPLATE_RECOVERED = "template_recovered"

    NODE_PENDING = "node_pending"
    NODE_SUBMITTED = "node_submitted"
    NODE_STARTING = "node_starting"
    NODE_READY = "node_ready"
    NODE_UNHEALTHY = "node_unhealthy"
    NODE_HEALTHY = "node_healthy"
    NODE_DRAINING = "node_draining"
    NODE_STOPPING = "node_stopping"
    NODE_FINISHED = "node_finished"
    NODE_FAILED = "node_failed"

    NODE_SET_PENDING = "node_set_pending"
    NODE_SET_COMMITTED = "node_set_committed"
    NODE_SET_COMPLETE = "node_set_complete"


KINDS = frozenset(kind.value for kind in EventKind)
RESERVED_PREFIXES = ("app_", "node_", "template_", "up_")
"""Later releases add kinds under these."""


def typo_warning(kind: str) -> str:
    """Returns a warning if a kind looks mistyped, else nothing. A dot marks an app's own kind."""
    from watchbill._shared.values import suggest

    if kind in KINDS or "." in kind:
        return ""
    return f"the service reports no event of the kind {kind!r}; {suggest(kind.lower(), KINDS)}"
