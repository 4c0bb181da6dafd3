import pytest

from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import crash_loops
from watchbill_server.model.template_groups import TemplateGroup
from watchbill_server.records.records_pb2 import Keeping, NodeRecord, TrackRecord

NOW = 1000


def after(history, reason, ready_for=None):
    node = Node(reason=reason, state_since={"seconds": NOW})
    record = NodeRecord(node=node, keeping=Keeping(round=history.round))
    if ready_for is not None:
        record.was_ready, record.ready_at = True, NOW - ready_for
    return crash_loops.after_end(history, record, NOW)


def test_backoff_doubles_until_the_template_is_given_up():
    history, waits = TrackRecord(), []
    while not history.given_up:
        history = after(history, "exited", ready_for=1)
        waits.append(history.retry_at - NOW)
    assert waits == [0, 1, 2, 4, 8, 16, 32]
    assert (
        crash_loops.allowance(TemplateGroup("default", Template(), "", history), 5, NOW + 10**6)
        == 0
    )


@pytest.mark.parametrize(
    ("reason", "ready_for", "expected"),
    [
        ("preempted", None, 0),
        ("evicted", 1, 0),
        ("walltime", 1, 0),
        ("exited", 3600, 0),
        ("walltime", None, 1),
        ("out_of_memory", 1, 1),
    ],
)
def test_what_counts_against_a_template(reason, ready_for, expected):
    assert after(TrackRecord(), reason, ready_for).strikes == expected


def test_nodes_that_were_started_together_and_fail_together_are_one_strike():
    record = NodeRecord(node=Node(reason="exited"))
    history = crash_loops.after_end(crash_loops.after_end(TrackRecord(), record, NOW), record, NOW)
    assert history.strikes == 1
