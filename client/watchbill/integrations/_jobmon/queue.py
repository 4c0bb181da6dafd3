"""Checks a task's resources in the workflow's own program, by asking the service."""

import json
import time
from typing import Any

from watchbill import Feasibility, RequestCheck, WatchbillError
from watchbill._transport.connection import log
from watchbill.integrations._jobmon import service

_SECONDS_BETWEEN_TRIES = 30


class WatchbillQueue:
    """Implements Jobmon's ClusterQueue. The limits are the service's, not `parameters`."""

    def __init__(self, queue_id: int, queue_name: str, parameters: dict[str, Any]) -> None:
        self.queue_id = queue_id
        self.queue_name = queue_name
        self.parameters = parameters
        self.required_resources: list[str] = []
        self._client, self._app = service.connect()
        # So that a missing service or queue stops a workflow before it is bound.
        self._client.get_queue(service.queue_of(queue_name))
        self._checks: dict[str, RequestCheck] = {}
        self._next_try = 0.0
        self._warned_of: set[str] = set()

    def validate_resources(self, strict: bool = False, **resources: Any) -> tuple[bool, str]:
        """Checks resources. Unless `strict`, they are valid if they can be lowered to fit."""
        try:
            check = self._check(resources)
        except WatchbillError as error:
            return False, str(error)
        if check is None:
            return True, "watchbill does not answer, so the resources were not checked"
        if check.feasibility is Feasibility.NEVER:
            return False, check.message
        lowered = " ".join(each.message for each in check.adjustments)
        return not (lowered if strict else _grants_zero(check)), lowered

    def coerce_resources(self, **resources: Any) -> dict[str, Any]:
        try:
            check = self._check(resources)
        except WatchbillError:
            return resources  # Submitting fails this task with the cause, and not the workflow.
        adjustments = check.adjustments if check and not _grants_zero(check) else ()
        for message in {each.message for each in adjustments} - self._warned_of:
            self._warned_of.add(message)
            log.warning("watchbill: %s", message)
        return service.adjusted(resources, adjustments)

    def _check(self, resources: dict[str, Any]) -> RequestCheck | None:
        """Returns the service's check, cached since most tasks ask the same. None in an outage."""
        options = service.node_options(self.queue_name, resources)
        key = json.dumps(options, sort_keys=True, default=str)
        if key not in self._checks and time.monotonic() >= self._next_try:
            try:
                self._checks[key] = self._client.check_request(
                    self._app, coerce=True, command=["true"], **options
                )
            except service.NO_ANSWER:
                self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
        return self._checks.get(key)


def _grants_zero(check: RequestCheck) -> bool:
    """Returns whether coercion lowers a resource to zero, as from some GPUs to none."""
    return any(not each.granted for each in check.adjustments)
