"""Tells a runner what should be running. Nothing here does I/O."""

from watchbill.runner.v1.runner_pb2 import Assignment
from watchbill_server.access.credentials import node_token
from watchbill_server.allocation import lifecycle, queues
from watchbill_server.allocation.nodes import template_of
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State


def assignment_for(
    state: State, record: NodeRecord, supervisor: str, stop_grace: float
) -> Assignment:
    node = record.node
    assignment = Assignment(
        node_id=node.id, incarnation=node.incarnation, stop=node.state == lifecycle.STOPPING
    )
    assignment.stop_grace.FromMilliseconds(int(stop_grace * 1000))
    if assignment.stop:
        return assignment
    template, job = template_of(state, record), state.jobs[record.job]
    _, queue = queues.settings_of(state, node.queue)
    token = node_token(state, node.id, node.incarnation)
    assignment.MergeFrom(
        Assignment(
            command=template.command,
            env={"WATCHBILL_APP": node.app, "WATCHBILL_TOKEN": token, **template.env},
            cwd=template.cwd,
            preferred_cwd=template.preferred_cwd,
            ready=template.ready,
            placeholders={
                "node_id": node.id,
                "cpu": f"{node.cpu:g}",
                "memory_bytes": str(node.memory_bytes),
                "gpus": str(node.gpus),
                "rank": str(node.rank),
                "size": str(len(job.node_ids)),
                **({"supervisor": supervisor} if supervisor else {}),
            },
            port=record.port,
            interface=queue.interface if queue else "",
            log_start=record.log_end,
        )
    )
    # Such a job has no scheduler above it, so its runner enforces what was asked.
    if job.host:
        assignment.cpu_limit, assignment.memory_limit_bytes = template.cpu, template.memory_bytes
        if template.HasField("walltime"):
            assignment.walltime.CopyFrom(template.walltime)
    return assignment
