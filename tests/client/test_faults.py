"""Faults that are injected with scripted replicas."""

import json
import queue
import socket
import threading

import pytest

from tests.client.scripted import ScriptedReplica, hang, refuse
from watchbill import (
    Client,
    ClosedError,
    ClusterBackend,
    ConfigurationError,
    FailedPreconditionError,
    NodeRole,
    ResourceExhaustedError,
    UnavailableError,
)
from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.member_pb2 import MEMBER_STATE_READY
from watchbill.v1.node_pb2 import Node


def client_of(*replicas, **options):
    return Client([each.address for each in replicas], insecure=True, app="demo", **options)


def one_supervisor(request, context):
    return pb.GetSupervisorsResponse(addresses=["a:1"])


def stopping(request, context):
    refuse(context, "UNAVAILABLE", "REPLICA_STOPPING")


def acknowledgement():
    return pb.RegisterResponse(session_id="session", heartbeat_interval={"nanos": 50_000_000})


@pytest.fixture
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


def test_no_service_running(closed_port):
    with pytest.raises(UnavailableError, match=f"no service is running at {closed_port}; start"):
        Client(closed_port, wait_for_service=0.1).request_worker("demo")


def test_tls_against_plaintext():
    with ScriptedReplica() as replica, pytest.raises(ConfigurationError, match="INSECURE=1"):
        Client(replica.address).get_status()


def test_a_server_that_lacks_the_call():
    with ScriptedReplica() as replica, pytest.raises(FailedPreconditionError, match="upgrade"):
        client_of(replica).get_status()


@pytest.mark.parametrize("host", ["[::1]", "localhost"])
def test_any_kind_of_address_is_dialled_directly(host, closed_port, monkeypatch):
    for variable in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(variable, f"http://{closed_port}")
    for variable in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    with ScriptedReplica(host, GetSupervisors=one_supervisor) as replica:
        assert client_of(replica).get_supervisors().addresses == ("a:1",)


def test_a_call_passes_over_dead_and_stopping_replicas(closed_port):
    with (
        ScriptedReplica(GetSupervisors=stopping) as first,
        ScriptedReplica(GetSupervisors=one_supervisor) as second,
    ):
        servers = f"{closed_port},{first.address},{second.address}"
        client = Client(servers, insecure=True, wait_for_service=0, outage_timeout=0)
        assert client.get_supervisors("demo").addresses == ("a:1",)


def test_a_plain_call_gives_up_with_the_replicas_own_message():
    with ScriptedReplica(GetSupervisors=stopping) as replica:
        with pytest.raises(UnavailableError) as caught:
            client_of(replica, outage_timeout=0.2).get_supervisors()
        assert (caught.value.code, caught.value.reason) == ("UNAVAILABLE", "REPLICA_STOPPING")


def test_a_limit_is_reported_at_once():
    def limited(request, context):
        refuse(context, "RESOURCE_EXHAUSTED", "RATE_LIMITED")

    with ScriptedReplica(GetSupervisors=limited) as replica, pytest.raises(ResourceExhaustedError):
        client_of(replica, outage_timeout=600).get_supervisors()


def test_the_client_file_is_read_again_on_reconnecting(state_dir):
    def save(replica):
        saved = {"server": replica.address, "insecure": True}
        (state_dir / "client.json").write_text(json.dumps(saved))

    with Client() as client:
        for _ in range(2):
            with ScriptedReplica(GetSupervisors=one_supervisor) as replica:
                save(replica)
                assert client.get_supervisors("demo").addresses == ("a:1",)


def test_a_replaced_token_file_is_read_again(tmp_path, monkeypatch):
    def check(request, context):
        if ("authorization", f"Bearer {token.read_text()}") not in context.invocation_metadata():
            refuse(context, "UNAUTHENTICATED", "TOKEN_EXPIRED")
        return one_supervisor(request, context)

    token = tmp_path / "token"
    monkeypatch.setenv("WATCHBILL_TOKEN_FILE", str(token))
    with ScriptedReplica(GetSupervisors=check) as replica, client_of(replica) as client:
        for secret in ("old", "new"):
            token.write_text(secret)
            assert client.get_supervisors().addresses == ("a:1",)


def test_lists_fetch_every_page():
    def page(request, context):
        number = int(request.page_token or 0)
        following = str(number + 1) if number < 2 else ""
        return pb.ListNodesResponse(nodes=[Node(id=f"n{number}")], next_page_token=following)

    with ScriptedReplica(ListNodes=page) as replica:
        assert [node.id for node in client_of(replica).list_nodes()] == ["n0", "n1", "n2"]


def test_a_watch_moves_on_without_a_repeat_and_turns_stale_only_with_no_replica_left():
    def first_watch(request, context):
        yield pb.WatchSupervisorsResponse(addresses=["a:1"], revision=1)
        stopping(request, context)

    def second_watch(request, context):
        yield pb.WatchSupervisorsResponse(addresses=["a:1"], revision=2)
        yield pb.WatchSupervisorsResponse(addresses=["b:1"], revision=3)
        hang(context)

    with (
        ScriptedReplica(WatchSupervisors=first_watch) as first,
        ScriptedReplica(WatchSupervisors=second_watch) as second,
        client_of(first, second).watch_supervisors() as watch,
    ):
        seen = [next(watch), next(watch)]
        first.stop()
        second.stop()
        seen.append(next(watch))
    assert [(each.addresses, each.stale) for each in seen] == [
        (("a:1",), False),
        (("b:1",), False),
        (("b:1",), True),
    ]


def test_updates_are_whole_even_if_a_stream_breaks_between_their_parts():
    def half(request, context):
        yield pb.WatchNodesResponse(nodes=[Node(id="old")], snapshot=True, more=True)
        stopping(request, context)

    def whole(request, context):
        yield pb.WatchNodesResponse(nodes=[Node(id="a")], snapshot=True, more=True)
        yield pb.WatchNodesResponse(nodes=[Node(id="b")], snapshot=True, revision=5)
        yield pb.WatchNodesResponse(removed=["a"], revision=6)
        hang(context)

    with (
        ScriptedReplica(WatchNodes=half) as first,
        ScriptedReplica(WatchNodes=whole) as second,
        client_of(first, second).watch_nodes() as watch,
    ):
        snapshot, change = next(watch), next(watch)
        first.stop()
        second.stop()
        outage = next(watch)
    assert ([node.id for node in snapshot.nodes], snapshot.snapshot) == (["a", "b"], True)
    assert (change.removed, change.snapshot) == (("a",), False)
    assert (outage.nodes, outage.snapshot, outage.revision, outage.stale) == ((), False, 6, True)


def test_logs_resume_at_their_offset():
    def two_bytes_a_call(request, context):
        yield pb.StreamLogsResponse(data=b"abcdef"[request.offset :][:2], offset=request.offset)
        if request.offset < 4:
            refuse(context, "UNAVAILABLE", "RUNNER_UNREACHABLE")

    with ScriptedReplica(StreamLogs=two_bytes_a_call) as replica:
        assert b"".join(chunk.data for chunk in client_of(replica).stream_logs("n")) == b"abcdef"


def test_a_repeated_call_cannot_act_twice_or_on_a_newcomer():
    seen = []

    def twice(response):
        def handler(request, context):
            seen.append(request)
            return stopping(request, context) if len(seen) % 2 else response

        return handler

    with ScriptedReplica(
        GetNode=lambda *_: pb.GetNodeResponse(node=Node(id="n", app="demo", incarnation=3)),
        RequestWorker=twice(pb.RequestWorkerResponse()),
        ReconstructWorker=twice(pb.ReconstructWorkerResponse()),
        ReleaseWorker=twice(pb.ReleaseWorkerResponse()),
    ) as replica:
        client = client_of(replica)
        client.request_worker()
        client.reconstruct_worker("a:1")
        client.release_worker("a:1")
    request, reconstruct, release = seen[::2]
    assert seen[1::2] == seen[::2]
    assert request.request_id
    assert (reconstruct.node, reconstruct.incarnation, release.node) == ("n", 3, "n")


def test_a_release_that_fails_is_reported_with_the_id_and_a_hint(caplog):
    def give_up(node):
        raise KeyboardInterrupt

    with (
        ScriptedReplica(
            RequestWorker=lambda request, context: hang(context),
            WatchNodes=lambda *_: iter([pb.WatchNodesResponse(nodes=[Node(id="n")])]),
            ReleaseWorker=stopping,
        ) as replica,
        pytest.raises(KeyboardInterrupt),
    ):
        client_of(replica, outage_timeout=0).request_worker(request_id="r1", on_change=give_up)
    assert "release_worker('demo', request_id='r1')" in caplog.text


def test_a_member_keeps_a_silent_stream_open_until_another_replica_has_it():
    first_ended = threading.Event()
    joins = queue.Queue()

    def falls_silent(requests, context):
        joins.put(next(requests).join)
        yield acknowledgement()
        hang(context)
        first_ended.set()

    def answers(requests, context):
        joins.put(next(requests).join)
        joins.put(first_ended.wait(0.2))
        yield acknowledgement()
        yield from (acknowledgement() for _ in requests)

    with (
        ScriptedReplica(Register=falls_silent) as first,
        ScriptedReplica(Register=answers) as second,
        client_of(first, second) as client,
    ):
        client.register(None, "a:1", state="ready")
        joined, resumed, ended_early = (joins.get(timeout=30) for _ in range(3))
        assert first_ended.wait(30)
    assert not ended_early
    assert (resumed.session_id, resumed.state) == ("session", MEMBER_STATE_READY)
    assert (resumed.request_id, resumed.attempt) == (joined.request_id, joined.attempt + 1)


def test_a_member_that_asks_for_pings_sends_heartbeats_only_where_they_do_not_count():
    sent = queue.Queue()

    def counts_pings(requests, context):
        assert next(requests).join.pings
        yield pb.RegisterResponse(pings=True, heartbeat_interval={"nanos": 1})
        sent.put(next(requests).WhichOneof("action"))
        stopping(requests, context)

    def knows_no_pings(requests, context):
        for request in requests:
            sent.put(request.WhichOneof("action"))
            yield acknowledgement()

    with (
        ScriptedReplica(Register=counts_pings) as first,
        ScriptedReplica(Register=knows_no_pings) as second,
        client_of(first, second) as client,
    ):
        client.register(None, "a:1", pings=True).mark_ready()
        assert [sent.get(timeout=30) for _ in range(3)] == ["state", "join", "heartbeat"]


def test_a_member_whose_session_expired_joins_again():
    joins = queue.Queue()

    def expires(requests, context):
        joins.put(next(requests).join)
        yield acknowledgement()
        refuse(context, "DEADLINE_EXCEEDED", "SESSION_EXPIRED")

    with ScriptedReplica(Register=expires) as replica, client_of(replica) as client:
        client.register(None, "a:1")
        assert [joins.get(timeout=30).attempt for _ in range(2)] == [1, 2]
        replica.stop()


def test_closing_ends_a_call_in_another_thread():
    called, errors = threading.Event(), queue.Queue()

    def never(request, context):
        called.set()
        hang(context)

    def call():
        try:
            client.get_supervisors()
        except ClosedError as error:
            errors.put(error)

    with ScriptedReplica(GetSupervisors=never) as replica:
        with client_of(replica) as client:
            threading.Thread(target=call).start()
            assert called.wait(30)
        assert "closed" in str(errors.get(timeout=30))
        with pytest.raises(ClosedError):
            client.get_supervisors()


async def test_the_back_end_never_passes_on_a_stale_list(monkeypatch):
    def watch(request, context):
        for addresses, stale in [([], True), (["a:1"], False), ([], True), (["a:1"], False)]:
            yield pb.WatchSupervisorsResponse(addresses=addresses, stale=stale)
        yield pb.WatchSupervisorsResponse(addresses=["b:1"])
        hang(context)

    monkeypatch.setenv("WATCHBILL_INSECURE", "1")
    with ScriptedReplica(
        GetSupervisors=lambda *_: pb.GetSupervisorsResponse(stale=True), WatchSupervisors=watch
    ) as replica:
        async with await ClusterBackend.create(
            NodeRole.WORKER, f"{replica.address}/demo", "w:1"
        ) as backend:
            assert await backend.get_supervisors() == ["a:1"]
            lists = backend.watch_supervisors()
            assert [await anext(lists), await anext(lists)] == [["a:1"], ["b:1"]]
        assert [each async for each in lists] == []
