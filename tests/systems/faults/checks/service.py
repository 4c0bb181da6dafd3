"""Checks of the service as a whole. Each yields its violations, as sentences."""

import signal

_NOT_RETRIED = ("get_supervisors", "get_nodes", "intrude", "exec")
_FAIR_ERRORS = {
    "request": ("NODE_FAILED", "NODE_RELEASED", "REQUEST_TIMED_OUT"),
    "reconstruct": ("NODE_FAILED",),
    "reconstruct_set": ("NODE_FAILED",),
    # `sets.attempts` and `apps.counts` ask whether a fault had earned these.
    "exec": ("NODE_SET_NOT_RUNNING",),
    "app_step": ("NODE_FAILED", "TEMPLATE_FAILED"),
    "intrude": ("TOKEN_MISSING", "TOKEN_INVALID"),
    # A token's secret is given once, so a repeat after a lost reply finds its name taken.
    "create_token": ("TOKEN_EXISTS",),
    "revoke_token": ("TOKEN_NOT_FOUND",),
}


def access(history):
    for call in history.results("intrude"):
        yield f"a call with {call.token} token was answered: {call}"
    for event in history("secret"):
        yield f"a credential shows in {event.where}"


def composure(history):
    """No promise names this: faults bring no crash, no traceback and no misleading error."""
    for call in history.errors():
        is_outage = call.kind in _NOT_RETRIED and call.code == "UNAVAILABLE"
        if not is_outage and call.error not in _FAIR_ERRORS.get(call.kind, ()):
            yield f"a call failed with an error that its caller did not earn: {call}"
    for event in history("traceback"):
        yield f"{event.host} logged a bug: {event.text}"
    for event in history("exit"):
        if event.had_served and event.status not in (0, -signal.SIGKILL):
            yield f"{event.host} exited with status {event.status}"
