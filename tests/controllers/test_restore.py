from watchbill.v1.node_pb2 import Node
from watchbill_server.controllers import request_expiry
from watchbill_server.controllers.restore import begin_epoch
from watchbill_server.model import node_state as lifecycle
from watchbill_server.records.records_pb2 import Installation, NodeRecord, RequestRecord
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.state import ONLY, State


def test_a_new_epoch_starts_nothing_twice_and_times_out_nothing_that_may_be_ready():
    state = State()

    def store(table, row_id, value):
        table.store(row_id, value.SerializeToString(), 1, 1, 0)

    store(state.installations, ONLY, Installation(epoch="old"))
    for name, node_state in ("waiting", lifecycle.PENDING), ("starting", lifecycle.STARTING):
        node = Node(id=name, app="demo", request_id=name, state=node_state, incarnation=1)
        request = RequestRecord(prototype=node, count=1, expanded=1, deadline=100)
        store(state.requests, f"demo/{name}", request)
        store(state.nodes, name, NodeRecord(node=node))

    for change in list(begin_epoch(state, "new", now=200)):
        for key, put in change.writes.items():
            table, row_id = state.locate(key)
            if table:
                table.store(row_id, put.data, 1, 2, 0)

    assert state.nodes["waiting"].node.reason == "restored"
    assert state.nodes["starting"].node.state == lifecycle.STARTING
    assert not list(request_expiry.reconcile(state, 600, Pass(set(state.requests.rows), now=200)))
    assert not list(begin_epoch(state, "new", now=200))
