"""When outdated nodes give way, and which supervisor new workers are given."""

import pytest

from tests.controllers.apps.support import bring_up, log_of
from tests.support import HTTP_SERVER, eventually
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.controllers.apps import reconcile, rollout
from watchbill_server.controllers.cluster import queue_backoff
from watchbill_server.drivers import TryLaterError, Wait
from watchbill_server.model import node_state
from watchbill_server.model.template_groups import SUPERVISOR, TemplateGroup
from watchbill_server.records.records_pb2 import Cause, NodeRecord, TrackRecord


def releases_the_old_node(new, now, strikes=0):
    old = NodeRecord(node=Node(state=node_state.READY, queue="a/one"))
    group = TemplateGroup("", Template(count=1), "", TrackRecord(strikes=strikes), [new], [], [old])
    return [record for record, _ in rollout.to_release(group, now)] == [old]


@pytest.mark.parametrize(
    ("strikes", "ready_for", "expected"),
    [(0, 1, False), (0, 3, True), (1, 3, False), (1, 61, True)],
)
def test_after_a_failure_a_new_node_takes_longer_to_prove_itself(strikes, ready_for, expected):
    new = NodeRecord(node=Node(state=node_state.READY))
    assert releases_the_old_node(new, ready_for, strikes) == expected


@pytest.mark.parametrize(
    ("reason", "queue", "expected"),
    [
        ("waiting_for_scheduler", "a/two", True),
        ("waiting_for_scheduler", "b/one", False),
        ("waiting_for_quota", "a/one", True),
        ("waiting_for_quota", "a/two", False),
        ("scheduler_unreachable", "a/one", False),
    ],
)
def test_an_old_node_makes_room_only_where_that_could_help(reason, queue, expected):
    new = NodeRecord(
        node=Node(state=node_state.SUBMITTED, queue=queue, job_id="7"), concern=Cause(reason=reason)
    )
    assert releases_the_old_node(new, 31) == expected


@pytest.mark.parametrize("state", [node_state.PENDING, node_state.SUBMITTED])
@pytest.mark.parametrize(("waits_for", "expected"), [(Wait.QUOTA, True), (Wait.HOLD, False)])
def test_an_old_node_makes_room_at_a_cap_and_not_in_maintenance(state, waits_for, expected):
    refusal = queue_backoff.cause_of(TryLaterError("not now", waits_for))
    new = NodeRecord(node=Node(state=state, queue="a/one"), concern=refusal)
    assert releases_the_old_node(new, 3600) == expected


@pytest.mark.parametrize(
    ("command", "successor", "waits"),
    [
        ("{supervisor}", node_state.SUBMITTED, True),
        ("{supervisor}", node_state.READY, False),
        ("finds-it-itself", node_state.SUBMITTED, False),
    ],
)
def test_new_workers_wait_for_an_expiring_supervisors_successor(command, successor, waits):
    new, old = (NodeRecord(node=Node(state=one)) for one in (successor, node_state.READY))
    leader = TemplateGroup(SUPERVISOR, Template(count=1), "", TrackRecord(), [new], [old])
    workers = TemplateGroup("default", Template(count=1, command=[command]), "", TrackRecord())
    assert reconcile.waits_for_supervisor({SUPERVISOR: leader}, workers) == waits


def test_no_worker_is_given_a_supervisor_whose_successor_is_ready(client, app):
    # Being slow to start brings its successor forward.
    supervisor = {"command": HTTP_SERVER, "init": ["sleep 1"], "walltime": 8}
    told = ["sh", "-c", "echo {supervisor}; exec sleep 600"]
    [old] = bring_up(client, app, supervisor=supervisor, command=told, count=0)
    eventually(lambda: set(client.get_supervisors(app).addresses) - {old.address})
    with client.workers(app, count=4) as workers:
        workers.wait(timeout=60)
        for node in workers.nodes:
            assert eventually(lambda node=node: log_of(client, node)).strip() != old.address
