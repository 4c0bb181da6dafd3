import itertools

import grpc
import pytest

from tests.api.wire import Registration, reason_of, refusal, seconds, stub_of
from tests.etcd_server import EtcdServer
from tests.services import patched
from tests.support import eventually
from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.member_pb2 import (
    MEMBER_STATE_DRAINING,
    MEMBER_STATE_READY,
    MEMBER_STATE_STARTING,
    ROLE_WORKER,
)

LONG = seconds(600)


def ready(stub, app, address, **join):
    return Registration(stub, app=app, address=address, state=MEMBER_STATE_READY, **join)


def listed(stub, app, **options):
    return list(stub.GetSupervisors(pb.GetSupervisorsRequest(app=app, **options)).addresses)


def watch(stub, app):
    return stub.WatchSupervisors(pb.WatchSupervisorsRequest(app=app), timeout=60)


def test_promise_2_reads_show_each_acknowledged_state(stub, app):
    member = Registration(stub, app=app, address="a:1", ttl=LONG)
    assert member.joined.state == MEMBER_STATE_STARTING
    assert (listed(stub, app), listed(stub, app, include_starting=True)) == ([], ["a:1"])
    member.send(state=MEMBER_STATE_READY)
    assert listed(stub, app) == ["a:1"]
    member.send(state=MEMBER_STATE_DRAINING)
    assert listed(stub, app, include_starting=True) == []
    assert len(stub.ListMembers(pb.ListMembersRequest(app=app)).members) == 1
    member.send(goodbye=pb.Goodbye())
    assert not stub.ListMembers(pb.ListMembersRequest(app=app)).members


def test_promise_1_watches_start_current_and_move_forward(stub, app):
    members = [ready(stub, app, "m:1", ttl=LONG)]
    lists = watch(stub, app)
    seen = [next(lists)]
    assert seen[0].addresses == ["m:1"]
    members += [ready(stub, app, f"h{number % 7}:{number}", ttl=LONG) for number in range(1, 30)]
    while len(seen[-1].addresses) < 30:
        seen.append(next(lists))
    for before, after in itertools.pairwise(seen):
        assert set(before.addresses) < set(after.addresses)
        assert before.revision < after.revision
        assert list(after.addresses) == sorted(after.addresses)
        assert not after.stale


def test_a_broken_stream_removes_the_member_long_before_its_ttl(stub, app):
    member = ready(stub, app, "a:1", ttl=LONG)
    lists = watch(stub, app)
    assert next(lists).addresses == ["a:1"]
    member.stream.cancel()
    gone = next(lists)
    assert (gone.addresses, gone.stale) == ([], False)


def test_silence_removes_the_member_and_says_why(stub, app):
    member = ready(stub, app, "a:1", ttl=seconds(0.5))
    assert member.ending() == "SESSION_EXPIRED"
    eventually(lambda: listed(stub, app) == [])


@pytest.mark.parametrize("listen", ["127.0.0.1", "[::1]"])
def test_pings_count_only_for_a_member_that_asks(own_service, listen):
    with stub_of(own_service(args=["--listen", f"{listen}:0"])) as stub:
        assert ready(stub, "demo", "a:1", pings=True).joined.pings
        assert not ready(stub, "demo", "b:1").joined.pings


def test_pings_do_not_count_where_the_kernel_cannot_tell_of_them(own_service, tmp_path):
    env = patched(tmp_path, serve="import socket; socket.TCP_INFO = socket.TCP_NODELAY")
    with stub_of(own_service(env=env)) as stub:
        assert not ready(stub, "demo", "a:1", pings=True).joined.pings


def test_a_session_resumed_within_its_grace_shows_no_change(stub, app):
    first = ready(stub, app, "a:1", ttl=LONG, reconnect_grace=LONG)
    lists = watch(stub, app)
    next(lists)
    first.stream.cancel()
    second = ready(stub, app, "a:1", ttl=LONG, session_id=first.joined.session_id)
    assert second.joined.session_id == first.joined.session_id
    other = ready(stub, app, "b:1", ttl=LONG)
    assert next(lists).addresses == ["a:1", "b:1"]
    other.stream.cancel()


def test_a_displaced_session_is_told_and_cannot_come_back(stub, app):
    old = ready(stub, app, "a:1", ttl=LONG, labels={"who": "old"})
    new = ready(stub, app, "a:1", ttl=LONG, labels={"who": "new"})
    assert old.ending() == "DISPLACED"
    again = refusal(lambda: ready(stub, app, "a:1", session_id=old.joined.session_id))
    assert (again.code(), reason_of(again)) == (grpc.StatusCode.ABORTED, "DISPLACED")
    new.send(heartbeat=pb.Heartbeat())
    [member] = stub.ListMembers(pb.ListMembersRequest(app=app)).members
    assert member.labels == {"who": "new"}


def test_a_delayed_join_cannot_undo_a_later_one(stub, app):
    later = ready(stub, app, "a:1", ttl=LONG, request_id="mine", attempt=2)
    delayed = refusal(lambda: ready(stub, app, "a:1", request_id="mine", attempt=1))
    assert reason_of(delayed) == "SESSION_MOVED"
    assert later.send(heartbeat=pb.Heartbeat()).state == MEMBER_STATE_READY


def test_members_are_paged_filtered_and_watched(stub, app):
    workers = [ready(stub, app, f"w:{n}", role=ROLE_WORKER, ttl=LONG) for n in range(1, 6)]
    supervisor = ready(stub, app, "s:1", ttl=LONG)
    request, pages = pb.ListMembersRequest(app=app, role=ROLE_WORKER, page_size=2), []
    while not pages or request.page_token:
        page = stub.ListMembers(request)
        pages.append([member.address for member in page.members])
        request.page_token = page.next_page_token
    assert pages == [["w:1", "w:2"], ["w:3", "w:4"], ["w:5"]]

    updates = stub.WatchMembers(pb.WatchMembersRequest(app=app), timeout=60)
    snapshot = next(updates)
    assert (snapshot.snapshot, len(snapshot.members)) == (True, 6)
    workers[0].send(state=MEMBER_STATE_DRAINING)
    change = next(updates)
    assert [(m.address, m.state) for m in change.members] == [("w:1", MEMBER_STATE_DRAINING)]
    assert not change.removed
    supervisor.send(goodbye=pb.Goodbye())
    assert [member.address for member in next(updates).removed] == ["s:1"]


def test_addresses_are_stored_in_one_spelling(stub, app):
    members = [ready(stub, app, one, ttl=LONG) for one in (" [0:0::1]:80 ", "node-1.example:081")]
    assert listed(stub, app) == ["[::1]:80", "node-1.example:81"]
    assert len({member.joined.session_id for member in members}) == 2


@pytest.mark.parametrize(
    ("join", "field"),
    [
        ({"app": "a/b"}, "app"),
        ({"app": ""}, "app"),
        ({"address": "no-port"}, "address"),
        ({"address": "0.0.0.0:80"}, "address"),
        ({"address": "a/../b:80"}, "address"),
        ({"ttl": seconds(0)}, "ttl"),
        ({"ttl": seconds(9), "pings": True}, "ttl"),
        ({"role": 9}, "role"),
        ({"state": 9}, "state"),
    ],
)
def test_a_bad_join_names_its_field(stub, join, field):
    error = refusal(lambda: Registration(stub, **{"app": "good", "address": "a:1", **join}))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert error.details().startswith(f"{field}: ")


@pytest.mark.slow
def test_a_list_is_stale_while_members_dropped_with_a_lease_may_return(own_service):
    service = own_service()
    with stub_of(service) as stub:
        sessions = [ready(stub, "demo", one, ttl=LONG) for one in ("back:1", "dead:1")]
        service.kill()
    service.start()
    with stub_of(service) as stub:
        lists = watch(stub, "demo")
        back = ready(stub, "demo", "back:1", ttl=LONG, session_id=sessions[0].joined.session_id)
        seen = [next(lists) for _ in range(3)]
        assert [(one.addresses, one.stale) for one in seen] == [
            (["back:1", "dead:1"], False),
            (["back:1"], True),
            (["back:1"], False),
        ]
        back.send(goodbye=pb.Goodbye())


def test_a_lost_replicas_lease_is_renewed_while_a_crowd_moves_off_it(tmp_path, own_service):
    with EtcdServer(tmp_path / "etcd") as etcd:
        doomed, survivor = (own_service(args=["--etcd", etcd.url]) for _ in range(2))
        with stub_of(doomed) as old, stub_of(survivor) as new:
            crowd = [ready(old, "demo", f"m:{n}", ttl=LONG) for n in range(1, 102)]
            [key, *_] = etcd.json("get", "--prefix", "watchbill/members/")["kvs"]

            def move(n):
                session_id = crowd[n - 1].joined.session_id
                crowd.append(ready(new, "demo", f"m:{n}", ttl=LONG, session_id=session_id))

            def seconds_left():
                return etcd.json("lease", "timetolive", f"{key['lease']:x}")["ttl"]

            for n in range(1, 100):
                move(n)
            doomed.kill()
            eventually(lambda: seconds_left() < 8)
            move(100)
            eventually(lambda: seconds_left() >= 8)
            assert "m:101" in listed(new, "demo")
        survivor.stop()
