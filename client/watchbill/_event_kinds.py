"""The kinds of event that the service itself reports."""

from watchbill._results import Word


class EventKind(Word):
    """A kind of event that the service reports. Each member equals its text.

    `up` reports those from `up_started` to `booting_completed` in that order, each only if the
    thing happens. Those from `acquiring_supervisor` to `start_runtime_completed` come again for
    each new supervisor. A node set's events follow those of its ranks.
    """

    UP_STARTED = "up_started"
    """An `up`, `restart` or `rollback` was accepted."""
    CREDENTIALS_ISSUED = "credentials_issued"
    """A new app has its own secret, from which its nodes' tokens are made. `down` revokes it."""
    BOOTING_STARTED = "booting_started"
    """The app's first node was asked for."""
    ACQUIRING_SUPERVISOR = "acquiring_supervisor"
    """The supervisor's job is about to be submitted."""
    SUPERVISOR_ACQUIRED = "supervisor_acquired"
    """The supervisor's job runs."""
    CONTROL_ACQUIRED = "control_acquired"
    """The supervisor's runner is connected."""
    RUN_INITIALIZATION_CMD = "run_initialization_cmd"
    """Comes once before all the supervisor's `init` lines, and then before each, with the
    `line`.
    """
    RUN_SETUP_CMD = "run_setup_cmd"
    """The same for its `setup` lines."""
    START_RUNTIME = "start_runtime"
    """The supervisor's command is about to start."""
    START_RUNTIME_COMPLETED = "start_runtime_completed"
    """The supervisor is ready."""
    BOOTING_COMPLETED = "booting_completed"
    """Every node that was asked for is ready."""
    UP_FAILED = "up_failed"
    """Comes instead of `booting_completed`, with the `reason` and the end of the log."""

    APP_SCALED = "app_scaled"
    """A template's count changed."""
    APP_DELETED = "app_deleted"
    """The app was taken down."""
    APP_UPDATE_PASSED = "app_update_passed"
    """A new version's nodes have been healthy for a minute."""
    APP_UPDATE_FAILED = "app_update_failed"
    """A new version failed before that, or missed its deadline."""
    APP_REVERTED = "app_reverted"
    """The app rolled back by itself to the last version that worked."""
    TEMPLATE_FAILED = "template_failed"
    """A template's nodes keep failing: a crash loop."""
    TEMPLATE_RECOVERED = "template_recovered"
    """A failed template works again by itself."""

    NODE_PENDING = "node_pending"
    """A node waits for room within its queue's limits."""
    NODE_SUBMITTED = "node_submitted"
    """A node's job waits in the scheduler."""
    NODE_STARTING = "node_starting"
    """A node is on a host."""
    NODE_READY = "node_ready"
    """A node has passed its readiness check."""
    NODE_UNHEALTHY = "node_unhealthy"
    """A ready node fails its health check, and has left the ready lists."""
    NODE_HEALTHY = "node_healthy"
    """It has returned to the ready lists."""
    NODE_DRAINING = "node_draining"
    """A ready node has left the ready lists, since its job is about to end."""
    NODE_STOPPING = "node_stopping"
    """A node was told to stop."""
    NODE_FINISHED = "node_finished"
    """A node was released, or its command exited with status 0."""
    NODE_FAILED = "node_failed"
    """A node ended in any other way."""

    NODE_SET_PENDING = "node_set_pending"
    """A node set waits for its hosts."""
    NODE_SET_COMMITTED = "node_set_committed"
    """Every rank of a set has a host."""
    NODE_SET_COMPLETE = "node_set_complete"
    """Every rank of a set has ended."""


KINDS = frozenset(kind.value for kind in EventKind)
RESERVED_PREFIXES = ("app_", "node_", "template_", "up_")
"""Later releases add kinds under these."""


def typo_warning(kind: str) -> str:
    """Returns a warning if a kind looks mistyped, else nothing. A dot marks an app's own kind."""
    from watchbill._shared.values import suggest

    if kind in KINDS or "." in kind:
        return ""
    return f"the service reports no event of the kind {kind!r}; {suggest(kind.lower(), KINDS)}"
