"""Says when a kept node's successor is due, ahead of the node's real end."""

from typing import NamedTuple

from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import deadlines
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State

_LONGEST_SHARE = 0.75
"""Of a node's time, so that a successor is not due as soon as it has started."""


class Expiry(NamedTuple):
    ends_at: float
    successor_due_at: float

    def was_due_for(self, node: Node) -> bool:
        """Whether that node was asked for late enough to be the successor."""
        # Its time is stored rounded down.
        return self.successor_due_at <= (node.created_at.ToMilliseconds() + 1) / 1000


def expiry_of(state: State, record: NodeRecord, template: Template) -> Expiry | None:
    """Returns None for a node that has no known end, or has yet to become ready."""
    if not (ends_at := deadlines.deadline_of(state, record)):
        return None
    # A fresh process begins its walltime again only where the runner times it.
    if deadlines.is_timed_by_runner(state.jobs[record.job]):
        began_at, was_ready = record.began_at or record.started_at, record.was_ready
    else:
        began_at, was_ready = record.started_at, record.was_ready or bool(record.first_ready_at)
    if not was_ready:
        return None
    created_at = record.node.created_at.ToMilliseconds() / 1000
    ready_at = record.first_ready_at or record.ready_at
    # Time spent waiting for its predecessor's port would bring each successor further forward.
    waited = max(0, min(record.began_at, ready_at) - record.started_at) if template.port else 0
    lead = successors_lead(
        walltime=ends_at - began_at,
        took=ready_at - created_at - waited,
        drain=template.drain.ToMilliseconds() / 1000,
        asked=template.replace_ahead.ToMilliseconds() / 1000,
    )
    return Expiry(ends_at, ends_at - lead)


def successors_lead(walltime: float, took: float, drain: float = 0, asked: float = 0) -> float:
    """Returns how early to queue a successor: as asked, or by twice the time that the node took."""
    if asked >= walltime:
        return walltime * _LONGEST_SHARE
    if asked > drain:
        return asked
    usual = min(max(2 * took, min(walltime / 10, 300)), walltime / 2)
    return min(usual + drain, walltime * _LONGEST_SHARE)
