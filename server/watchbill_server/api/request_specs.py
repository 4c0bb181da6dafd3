"""Checks a request for nodes, in whichever RPC it comes, and shows what it resolves to."""

import copy
import dataclasses
import uuid
from collections.abc import Iterable, MutableMapping

from google.protobuf.message import Message

from watchbill._convert import health_checks
from watchbill._convert.template_fields import FIELDS, Access
from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.admin_pb2 import SCOPE_LAUNCH
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill.v1.node_set_pb2 import CreateNodeSetRequest
from watchbill.v1.resource_pb2 import CheckRequestRequest
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.api import validation
from watchbill_server.model import node_state
from watchbill_server.model.requests import RequestSpec
from watchbill_server.records.records_pb2 import NodeRecord

_LARGEST_ANSWER = 3 * 2**20
_OPEN_TO_ALLOCATE = {
    *("app", "request_id", "timeout", "template", "owner"),
    *("workers", "together", "per_host", "coerce"),
    *(name for name, field in FIELDS.items() if field.access is Access.ALLOCATE),
}
"""Any other field of a request for nodes needs the launch scope."""


def checked_spec(
    request: pb.RequestWorkerRequest | pb.RequestWorkersRequest, caller: Caller
) -> RequestSpec:
    app = validation.app(request.app, caller)
    require_scope(request, caller)
    if health_checks.runs_command(request.health):
        caller.require(SCOPE_LAUNCH, "Giving health a command")
    count = 1
    if isinstance(request, pb.RequestWorkersRequest) and request.HasField("count"):
        count = _at_least_one("count", request.count)
        validation.within("count", count, limits.NODES_PER_REQUEST, "nodes")
    return RequestSpec(
        app=app,
        request_id=validation.identifier("request_id", request.request_id) or uuid.uuid4().hex,
        count=count,
        template=validation.name("template", request.template, optional=True),
        overrides=validation.template(request),
        owner=validation.name("owner", request.owner, optional=True),
        timeout=validation.duration(request, "timeout"),
    )


def checked_set_spec(
    request: CreateNodeSetRequest | CheckRequestRequest, caller: Caller
) -> RequestSpec:
    spec = checked_spec(request.workers, caller)
    require_scope(request, caller)
    validation.within("count", spec.count, limits.RANKS_PER_SET, "ranks")
    per_host = _at_least_one("per_host", request.per_host) if request.HasField("per_host") else 0
    return dataclasses.replace(spec, together=True, per_host=min(per_host, spec.count))


def require_scope(request: Message, caller: Caller) -> None:
    """Raises if the request sets a field that the caller may not."""
    given = [field.name for field, _ in request.ListFields()]
    if guarded := [name for name in given if name not in _OPEN_TO_ALLOCATE]:
        caller.require(SCOPE_LAUNCH, f"Giving {', '.join(guarded)}")


def shown_template(template: Template, caller: Caller) -> Template:
    """Returns a template as the caller may see it.

    Below the launch scope a secret field is cleared, except that a map keeps its keys. Nobody is
    shown the values from a caller's environment.
    """
    shown = copy.copy(template)
    shown.ClearField("caller_env")
    if caller.scope >= SCOPE_LAUNCH:
        return shown
    shown.DiscardUnknownFields()
    for field, value in shown.ListFields():
        if FIELDS[field.name].access is Access.SECRET:
            if isinstance(value, MutableMapping):
                value.update(dict.fromkeys(value, ""))
            else:
                shown.ClearField(field.name)  # type: ignore[arg-type]
    return shown


def in_brief(records: Iterable[NodeRecord]) -> list[Node]:
    """Returns nodes in a short form, since all of a request's must fit in one message."""
    nodes = [node_state.to_public(record) for record in records]
    for node in nodes:
        node.ClearField("log_tail")
    if sum(node.ByteSize() for node in nodes) <= _LARGEST_ANSWER:
        return nodes
    return [Node(id=n.id, app=n.app, role=n.role, state=n.state, rank=n.rank) for n in nodes]


def _at_least_one(field: str, count: int) -> int:
    if count < 1:
        raise validation.invalid(field, f"{count} is too few; ask for at least 1")
    return count
