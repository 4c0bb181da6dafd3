"""Resolves a caller's request against its template and queue, and creates its records."""

import copy
from collections.abc import Mapping

from watchbill._convert.template_fields import FIELDS
from watchbill._event_kinds import EventKind
from watchbill._shared.long_jobs import parse_warn
from watchbill._shared.placeholders import bare_warnings
from watchbill._shared.values import UNLIMITED, format_duration, suggest
from watchbill.v1.app_pb2 import Template
from watchbill.v1.event_pb2 import Event
from watchbill.v1.member_pb2 import ROLE_WORKER
from watchbill.v1.node_pb2 import Node
from watchbill.v1.node_set_pb2 import NODE_SET_STATE_PENDING
from watchbill_server import limits
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import grown_hosts, node_state, pools, queues
from watchbill_server.model.requests import (
    DEFAULT_TEMPLATE,
    RequestSpec,
    create_next_nodes,
    drop_exported,
    ended_error,
    new_node,
    set_template,
)
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord, QueueRecord, RequestRecord
from watchbill_server.scheduling import node_limits, serving, warm_slots
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State, cluster_of, request_key_of
from watchbill_server.store.tables import Txn

_SLOTS_A_TRANSACTION = 10


def create_once(
    state: State, spec: RequestSpec, seed: str, default_queue: str, now: float
) -> Txn | None:
    """Creates the request and its first nodes. Returns None if its id is on record already."""
    if existing := state.requests.get(spec.key):
        _check_rejoin(existing, spec)
        return None
    request = resolve(state, spec, seed, default_queue)
    request.fingerprint = spec.fingerprint
    request.deadline = now + spec.timeout if spec.timeout else 0
    return create(state, request, NodeRecord(), now)


def create(state: State, request: RequestRecord, first_nodes: NodeRecord, now: float) -> Txn:
    """Stores a resolved request, with nodes that get the fields of `first_nodes` too."""
    if len(state.nodes_by_ended[False]) + request.count > limits.LIVE_NODES:
        raise ServiceError(
            Reason.LIMIT_EXCEEDED,
            f"count: the service's limit is {limits.LIVE_NODES} live nodes. Release some first.",
        )
    if problem := node_limits.infeasible_reason(state, request):
        raise ServiceError(Reason.EXCEEDS_QUEUE, problem)
    node = request.prototype
    node.created_at.FromMilliseconds(int(now * 1000))
    node.state_since.CopyFrom(node.created_at)
    request.under_app_secret = node.app in state.apps.rows
    # A request from a template cannot slip in behind the deletion of its app.
    change = feature_gates.fence(state, request.template).expect(state.apps, node.app)
    if node.node_set:
        request.reported_state = NODE_SET_STATE_PENDING
        change.report(Event(kind=EventKind.NODE_SET_PENDING, app=node.app, node_set=node.node_set))
    change.include(create_next_nodes(state, request_key_of(node), request, first_nodes))
    # With nobody ahead in its queue, it can take warm slots without waiting for the leader.
    if not state.waiting_nodes[node.queue, node_state.PENDING]:
        indexes = range(min(request.count, _SLOTS_A_TRANSACTION))
        for index, slot in zip(indexes, warm_slots.fitting(state, request, now), strict=False):
            change.include(
                warm_slots.bind(state, request, new_node(request, index, first_nodes), slot, now)
            )
    return change


def resolve(state: State, spec: RequestSpec, seed: str, default_queue: str) -> RequestRecord:
    """Completes a request from its template and queue. `seed` makes its ids."""
    name, template = _resolve_template(state, spec)
    request = resolve_queue(state, template, default_queue)
    request.count, request.per_host = spec.count, spec.per_host
    request.prototype.MergeFrom(
        Node(
            id=f"n-{seed}",
            node_set=f"s-{seed}" if spec.together else "",
            app=spec.app,
            template=name,
            request_id=spec.request_id,
            owner=spec.owner,
        )
    )
    return request


def resolve_queue(state: State, template: Template, default_queue: str) -> RequestRecord:
    """Returns an unnamed request for one node of the template, with its queue's defaults."""
    template = copy.copy(template)
    template.ClearField("count")
    template.ClearField("update")
    feature_gates.require_everywhere(state, template)
    if template.gpu_type and not template.gpus:
        raise ServiceError(
            Reason.INVALID_ARGUMENT, "gpu_type: it names no number. Give gpus too, or leave it out."
        )
    name = queues.choose_queue(state, template.queue, default_queue)
    host_queue = ""
    if template.pack and not pools.is_pool(state, cluster_of(name)):
        host_queue, name = name, grown_hosts.packing_queue(state, name)
    cluster, queue = queues.settings_of(state, name)
    assert queue is not None
    walltime_is_default = not template.HasField("walltime")
    template = queues.with_queue_defaults(template, queue)
    warnings = _lift_walltime(template, queue)
    template.queue = name
    serving.complete(template)
    _check_long_job(template)
    warnings += queues.unenforced(template, cluster) + bare_warnings("env", template.env)
    warnings += bare_warnings("log", {"the path": template.log})
    prototype = Node(
        role=ROLE_WORKER,
        state=node_state.PENDING,
        incarnation=1,
        queue=name,
        reason=NodeReason.WAITING_FOR_DRIVER,
        message=f"Waiting for the service to submit it to the cluster {cluster_of(name)}.",
        simulated=cluster.simulated,
        warnings=warnings,
    )
    request = RequestRecord(prototype=prototype, count=1, walltime_is_default=walltime_is_default)
    request.host_queue = host_queue
    set_template(request, template)
    return request


def _check_long_job(template: Template) -> None:
    if template.HasField("max_restarts") and not template.restart_on:
        raise ServiceError(
            Reason.INVALID_ARGUMENT,
            "max_restarts: nothing says when to restart; add restart_on, or leave it out.",
        )
    walltime = template.walltime.ToMilliseconds() / 1000
    if template.warn and 0 < walltime <= parse_warn(template.warn).seconds:
        raise ServiceError(
            Reason.INVALID_ARGUMENT,
            f"warn: {template.warn} is due at the start of a walltime of "
            f"{format_duration(walltime)}. Warn later, or ask for a longer walltime.",
        )


def _lift_walltime(template: Template, queue: QueueRecord) -> list[str]:
    """Replaces an UNLIMITED walltime with the most that the queue allows. Returns warnings."""
    if template.walltime.seconds < UNLIMITED:
        return []
    if queue.HasField("max_walltime"):
        template.walltime.FromMilliseconds(round(queue.max_walltime * 1000))
        return [f"walltime: UNLIMITED is the queue's limit, {format_duration(queue.max_walltime)}."]
    template.ClearField("walltime")
    return ["walltime: UNLIMITED asks for no time limit, so a scheduler's default one applies."]


def _check_rejoin(existing: RequestRecord, spec: RequestSpec) -> None:
    if existing.fingerprint not in ("", spec.fingerprint):
        raise ServiceError(
            Reason.REQUEST_ID_REUSED,
            f"request_id: {spec.request_id!r} was used in the app {spec.app!r} with other "
            "arguments. Repeat those to rejoin it, or use a new id.",
        )
    if existing.emptied_at:
        raise ended_error(spec.request_id)


def _resolve_template(state: State, spec: RequestSpec) -> tuple[str, Template]:
    app = state.apps.get(spec.app)
    stored = app.workers if app else {}
    name = spec.template or DEFAULT_TEMPLATE
    if name not in stored and (spec.template or not spec.overrides.command):
        hint = f"Give a command, or store a template with `watchbill up`; {suggest(name, stored)}"
        raise ServiceError(
            Reason.NO_TEMPLATE,
            f"The app {spec.app!r} has no worker template {name!r}. "
            + (hint if stored else hint.partition(";")[0] + "."),
        )
    template = copy.copy(stored[name]) if name in stored else Template()
    if spec.overrides.command:
        # These were written for the stored command.
        template.ClearField("ready")
        template.ClearField("health")
        template.ClearField("port")
    if spec.overrides.HasField("export_env"):
        drop_exported(template)
    for variable in spec.overrides.pass_env:
        template.env.pop(variable, None)
    # A value that was passed by name outranks an exported one.
    named = {
        one: template.caller_env[one]
        for one in set(template.pass_env) - set(spec.overrides.pass_env)
    }
    for field, value in spec.overrides.ListFields():
        if not (isinstance(value, Mapping) or FIELDS[field.name].appends):
            template.ClearField(field.name)  # type: ignore[arg-type]
    template.MergeFrom(spec.overrides)
    template.caller_env.update(named)
    return name if name in stored else "", template
