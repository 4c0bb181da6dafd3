from collections import Counter

import pytest

from tests.support import eventually
from watchbill import FailedPreconditionError
from watchbill_server.config import LimitSettings
from watchbill_server.controllers import garbage
from watchbill_server.records.records_pb2 import RequestRecord
from watchbill_server.store.state import State


def kinds(etcd):
    """How many keys of each kind there are."""
    folders = (key.removeprefix("watchbill/").removeprefix("private/") for key in etcd.keys(""))
    return Counter(folder.partition("/")[0] for folder in folders if folder != "barrier")


def test_churn_leaves_only_the_latest_ended_nodes(own_etcd, own_service):
    etcd = own_etcd()
    config = '[limits]\nended_nodes = 10\nkeep_events = 1\n[clusters.pretend]\ndriver = "dummy"'
    service = own_service(config=config, args=["--etcd", etcd.url])
    with service.client() as client:
        eventually(lambda: kinds(etcd)["duties"] == 2)
        before = kinds(etcd)
        for _ in range(3):
            with (
                client.register("demo", "127.0.0.1:1"),
                client.workers("demo", count=30, command=["anything"]) as workers,
            ):
                latest = {node.id for node in workers.wait()}
        eventually(lambda: kinds(etcd) - before == {"nodes": 10, "requests": 3, "event_floor": 1})
        assert {node.id for node in client.list_nodes(include_ended=True)} < latest


def test_an_ended_node_goes_with_its_log_and_its_command(own_etcd, own_service):
    etcd = own_etcd()
    service = own_service(config='[limits]\nkeep_ended = "2s"', args=["--etcd", etcd.url])
    request = {"command": ["echo", "needle"], "request_id": "once"}

    def stored():
        return etcd.ctl("get", "--prefix", "", text=False).stdout

    with service.client() as client:
        client.request_worker("demo", **request)
        eventually(lambda: b"watchbill/archive/" in stored())
        eventually(lambda: b"needle" not in stored())
        assert client.list_nodes(include_ended=True) == []
        with pytest.raises(FailedPreconditionError, match="has ended"):
            client.request_worker("demo", **request)


def test_a_request_id_is_forgotten_after_a_day():
    state = State()
    state.requests.store(
        "demo/id",
        RequestRecord(fingerprint="of its arguments", emptied_at=1000).SerializeToString(),
        1,
        1,
        0,
    )
    assert not list(garbage.collect(state, LimitSettings(), now=1000 + 86399))
    (change,) = garbage.collect(state, LimitSettings(), now=1000 + 86401)
    assert change.writes == {"private/requests/demo/id": None}


def test_the_oldest_request_ids_go_first_once_there_are_too_many():
    state = State()
    for number in (3, 1, 4, 2):
        tombstone = RequestRecord(fingerprint="of its arguments", emptied_at=10.0**number)
        state.requests.store(f"demo/{number}", tombstone.SerializeToString(), 1, 1, 0)
    changes = garbage.collect(state, LimitSettings(ended_requests=2), now=10_001)
    assert [key[-1] for change in changes for key in change.writes] == ["1", "2"]
