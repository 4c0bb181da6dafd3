"""Logs and counts nodes as they become ready and end, whichever replica recorded that."""

import logging

from watchbill.v1.node_pb2 import NODE_STATE_FAILED, Node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import has_ended
from watchbill_server.store.tables import Row
from watchbill_server.telemetry import metrics

log = logging.getLogger(__name__)

_MOST_REASONS = 64
"""Runners and outside drivers name reasons too, so their number is not ours to know."""
_NO_RECORD = NodeRecord()


class NodeTransitionLogger:
    """Observes the table of nodes. A row that is listed again unchanged logs nothing."""

    def __init__(self) -> None:
        self._reasons: set[str] = set()

    def replace(self, old: Row[NodeRecord] | None, new: Row[NodeRecord] | None) -> None:
        if new is None:
            return
        before, after, node = old.value if old else _NO_RECORD, new.value, new.value.node
        if before.node.incarnation != node.incarnation:
            before = _NO_RECORD
        if after.was_ready and not before.was_ready:
            _log(logging.INFO, node, "is ready")
            if node.incarnation == 1:
                waited = after.ready_at - node.created_at.ToMilliseconds() / 1000
                metrics.TIME_TO_READY.labels(node.queue).observe(max(0, waited))
        if has_ended(node) and not has_ended(before.node):
            code = f", exit code {node.exit_code}" if node.HasField("exit_code") else ""
            if node.state == NODE_STATE_FAILED:
                _log(logging.WARNING, node, f"has failed: {node.reason}{code}")
                metrics.NODE_FAILURES.labels(node.queue, self._label(node.reason)).inc()
            else:
                _log(logging.INFO, node, f"has finished: {node.reason}{code}")

    def _label(self, reason: str) -> str:
        if len(self._reasons) < _MOST_REASONS:
            self._reasons.add(reason)
        return reason if reason in self._reasons else "other"


def _log(level: int, node: Node, what: str) -> None:
    ids = {
        "app": node.app,
        "node_id": node.id,
        "request_id": node.request_id,
        "job_id": node.job_id,
    }
    log.log(level, "A node %s.", what, extra=ids)
