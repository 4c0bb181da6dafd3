"""Properties of the table of a node's legal transitions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watchbill.v1.node_pb2 import Node, NodeState
from watchbill_server.model import node_state
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import has_ended

SEEDED = settings(derandomize=True, database=None, deadline=None)
STATES = st.sampled_from(sorted(node_state.TRANSITIONS))


def test_the_table_covers_every_state_and_each_can_end():
    assert set(node_state.TRANSITIONS) == set(NodeState.values()) - {0}
    for state, moves in node_state.TRANSITIONS.items():
        assert (not moves) == has_ended(Node(state=state))
        assert not moves or node_state.FAILED in moves


@SEEDED
@given(STATES, st.lists(STATES, max_size=12))
def test_only_listed_moves_happen_and_none_runs_an_incarnation_twice(first, wanted):
    record, started = NodeRecord(node=Node(state=first)), int(first == node_state.STARTING)
    for state in wanted:
        if state in node_state.TRANSITIONS[record.node.state]:
            record = node_state.transition(record, state, Cause(), 1)
            started += state == node_state.STARTING
        else:
            with pytest.raises(node_state.IllegalTransitionError):
                node_state.transition(record, state, Cause(), 1)
    assert started <= 1


@SEEDED
@given(STATES, st.sampled_from(["released", "timeout", "lost"]))
def test_stopping_is_always_allowed_and_the_first_cause_stands(state, reason):
    once = node_state.stop(NodeRecord(node=Node(state=state)), Cause(reason=reason), 1)
    assert once.node.state == node_state.STOPPING or has_ended(once.node)
    assert node_state.stop(once, Cause(reason="other"), 2) == once
