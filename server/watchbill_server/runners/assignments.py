"""Builds the assignment that tells a runner what to run, and says when it may be sent."""

import os
from collections.abc import Iterator

from watchbill._shared.addresses import parse_address
from watchbill._shared.exported_env import exportable
from watchbill._shared.long_jobs import parse_warn
from watchbill.runner.v1.runner_pb2 import Assignment, HealthCheck
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server.access.credentials import node_token
from watchbill_server.membership.queries import supervisor_addresses
from watchbill_server.model import deadlines, fixed_ports, node_sets, node_state, queues
from watchbill_server.model.jobs import has_scheduler
from watchbill_server.model.nodes import template_of
from watchbill_server.model.supervisors import supervisor_for
from watchbill_server.model.template_groups import needs_supervisor
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.notifier import Topic
from watchbill_server.store.state import State, request_key_of

_TRANSLATED = {"env", "health", "port", "stop_grace", "walltime"}
_PASSED_ON = set(Assignment.DESCRIPTOR.fields_by_name) - _TRANSLATED
"""A template's field goes to the runner as it is, if an assignment has one of its name."""


def start_blocker(state: State, record: NodeRecord) -> Cause | None:
    """Returns what the node's command must wait for, if anything."""
    node = record.node
    if (
        node.node_set
        and node_sets.began_with_set(record)
        and not node_sets.start_barrier_passed(state, record)
    ):
        awaited = (
            "the old ranks of its set to end"
            if record.set_restarts
            else "the other ranks of its set"
        )
        return Cause(reason=NodeReason.WAITING_FOR_RANKS, message=f"Waiting for {awaited}.")
    if _needs_supervisor(state, record) and not supervisor_addresses(state, node.app):
        message = f"Its command needs {{supervisor}}, and the app {node.app} has none ready."
        return Cause(reason=NodeReason.WAITING_FOR_SUPERVISOR, message=message)
    if holder := fixed_ports.leaving_holder(state, record):
        message = f"Waiting for {holder.node.id} to end, which holds its port on {node.host}."
        return Cause(reason=NodeReason.PORT_IN_USE, message=message)
    return None


def start_blocker_topics(state: State, record: NodeRecord) -> Iterator[Topic]:
    node = record.node
    if _needs_supervisor(state, record):
        yield state.members_by_group.topic((node.app, ROLE_SUPERVISOR))
    for other in fixed_ports.earlier_users(state, record):
        yield state.nodes.topic(other.node.id)
    if node.node_set and node.rank == 0:
        yield state.nodes_by_request.topic(request_key_of(node))
    elif node.node_set:
        yield state.nodes.topic(state.jobs[record.job].node_ids[0])


def due(record: NodeRecord) -> tuple[int, bool]:
    """Returns the incarnation that the runner is to be told of, and whether to stop it."""
    if node_sets.must_stop_predecessor(record):
        return record.node.incarnation - 1, True
    return record.node.incarnation, record.node.state == node_state.STOPPING


def assignment_for(state: State, record: NodeRecord, stop_grace: float) -> Assignment:
    node = record.node
    incarnation, stop = due(record)
    assignment = Assignment(node_id=node.id, incarnation=incarnation, stop=stop)
    template, job = template_of(state, record), state.jobs[record.job]
    assignment.stop_grace.FromMilliseconds(
        template.stop_grace.ToMilliseconds() or int(stop_grace * 1000)
    )
    if assignment.stop:
        assignment.keep_job = node_sets.must_stop_predecessor(record)
        return assignment
    _, queue = queues.settings_of(state, node.queue)
    token = node_token(state, node)
    env = {"WATCHBILL_APP": node.app, "WATCHBILL_TOKEN": token, "WATCHBILL_NODE_SET": node.node_set}
    assignment.MergeFrom(
        Assignment(
            **{one.name: value for one, value in template.ListFields() if one.name in _PASSED_ON},
            env={**env, **template.env},
            placeholders={
                "node_id": node.id,
                "cpu": f"{node.cpu:g}",
                "memory_bytes": str(node.memory_bytes),
                "gpus": str(node.gpus),
                "rank": str(node.rank),
                "size": str(len(job.node_ids)),
                "index": str(record.index),
                "attempt": str(node.incarnation),
                "job_id": node.job_id,
                **_peer_placeholders(state, record),
            },
            port=parse_address(record.given_address).port if record.given_address else 0,
            interface=queue.interface if queue else "",
            log_start=record.log_end,
            fixed_port=template.port,
        )
    )
    if template.HasField("health"):
        health = template.health
        assignment.health.CopyFrom(
            HealthCheck(check=health.check, every=health.every, timeout=health.timeout)
        )
    if template.warn:
        warn = parse_warn(template.warn)
        assignment.warn_signal = f"SIG{warn.signal}"
        assignment.warn_before.FromMilliseconds(round(warn.seconds * 1000))
    if template.export_env:
        # A job inherits this shell's variables, and a stray PYTHONPATH would spoil the caller's.
        assignment.unset_env[:] = sorted(exportable(os.environ).keys() - set(template.caller_env))
    if not has_scheduler(job):
        assignment.cpu_limit, assignment.memory_limit_bytes = template.cpu, template.memory_bytes
    if template.HasField("walltime") and deadlines.is_timed_by_runner(job):
        assignment.walltime.CopyFrom(template.walltime)
    return assignment


def _needs_supervisor(state: State, record: NodeRecord) -> bool:
    return needs_supervisor(template_of(state, record))


def _peer_placeholders(state: State, record: NodeRecord) -> dict[str, str]:
    node, neighbours = record.node, node_sets.ranks_on_host(state, record)
    points = {"local_rank": str(neighbours.index(node.rank)), "local_size": str(len(neighbours))}
    if supervisor := supervisor_for(state, node):
        points["supervisor"] = supervisor
    if node.rank and (leader := node_sets.rank_zero(state, record)):
        address = parse_address(leader.given_address)
        points["leader_host"], points["leader_port"] = address.host, str(address.port)
    return points
