"""Stands in for the runner on a pretend cluster, where a running job is a ready node."""

import copy
import zlib

from watchbill_server.allocation import lifecycle
from watchbill_server.drivers import Observation
from watchbill_server.records.records_pb2 import Cause, NodeRecord

_SIMULATED = Cause(reason="simulated", message="It is simulated: no process runs.")


def simulate(record: NodeRecord, job: Observation, now: float) -> NodeRecord:
    if record.node.state == lifecycle.STARTING:
        return lifecycle.move(record, lifecycle.READY, _SIMULATED, now)
    if record.node.state != lifecycle.SUBMITTED:
        return record
    started = copy.copy(record)
    node = started.node
    node.host = job.hosts[node.rank % len(job.hosts)]
    # The name is unique, and nothing under .invalid can be dialled by mistake.
    node.address = f"{node.id}.invalid:{1024 + zlib.crc32(node.id.encode()) % 64000}"
    return lifecycle.move(started, lifecycle.STARTING, _SIMULATED, now)
