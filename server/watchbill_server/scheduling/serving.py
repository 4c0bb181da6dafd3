"""Completes a template's readiness and health checks, and refuses settings that cannot work."""

from watchbill._convert import health_checks
from watchbill._shared.placeholders import default_ready_check
from watchbill.v1.app_pb2 import Template
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model.node_reports import has_address


def complete(template: Template) -> None:
    """Fills in the template's defaults. Raises ServiceError if its settings do not fit together."""
    usual = "tcp" if template.port else default_ready_check(template.command, template.env)
    template.ready = template.ready or usual
    try:
        if template.HasField("health"):
            _complete_health(template)
    except ValueError as error:
        raise ServiceError(Reason.INVALID_ARGUMENT, f"health: {error}.") from None


def _complete_health(template: Template) -> None:
    health = health_checks.with_defaults(template.health, template.ready)
    if health is None:
        template.ClearField("health")
    elif health_checks.runs_command(health) or has_address(template) or template.ready == "self":
        template.health.CopyFrom(health)
    else:
        raise ValueError(
            "the command is not told a port, so this check would never pass; "
            "put {port} in the command, set port, or use exec:COMMAND"
        )
