"""Moves the nodes of a simulated cluster, which have no runner, to ready once their job runs."""

import copy
import zlib

from watchbill_server.drivers import Observation
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord

_SIMULATED = Cause(reason=NodeReason.SIMULATED, message="It is simulated: no process runs.")


def simulate(record: NodeRecord, job: Observation, now: float) -> NodeRecord:
    if record.node.state == node_state.STARTING:
        return node_state.transition(record, node_state.READY, _SIMULATED, now)
    if record.node.state != node_state.SUBMITTED:
        return record
    started = copy.copy(record)
    node = started.node
    node.host = job.hosts[node.rank % len(job.hosts)]
    # The name is unique, and nothing under .invalid can be dialled by mistake.
    node.address = f"{node.id}.invalid:{1024 + zlib.crc32(node.id.encode()) % 64000}"
    return node_state.transition(started, node_state.STARTING, _SIMULATED, now)
