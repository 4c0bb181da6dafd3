"""Node sets on real processes."""

import os
import signal
from collections import defaultdict

import pytest

from tests.api.wire import reason_of, refusal, seconds, stub_of
from tests.etcd_server import EtcdServer
from tests.support import HTTP_SERVER, SLEEP, eventually, is_running
from watchbill import FailedPreconditionError
from watchbill.v1 import node_set_pb2 as pb
from watchbill.v1.cluster_pb2 import RequestWorkersRequest
from watchbill.v1.node_pb2 import NODE_STATE_FAILED, NODE_STATE_FINISHED, NODE_STATE_READY
from watchbill.v1.node_set_pb2_grpc import NodeSetServiceStub


@pytest.fixture
def sets(service):
    with stub_of(service, NodeSetServiceStub) as stub:
        yield stub


def create(sets, app, count, command, **fields):
    workers = RequestWorkersRequest(app=app, count=count, command=command, **fields)
    return sets.CreateNodeSet(pb.CreateNodeSetRequest(workers=workers)).node_set


def wait(sets, node_set, **options):
    request = pb.WaitNodeSetRequest(node_set=node_set.id, **options)
    return sets.WaitNodeSet(request, timeout=90).node_set


def test_ranks_share_a_job_and_a_leader_and_finish_by_themselves(sets, client, app):
    command = ["echo", "{rank}/{size} {leader_host}:{leader_port} {address}"]
    created = create(sets, app, 3, command, ready="started", request_id="once")
    assert (created.state, created.hosts) == (pb.NODE_SET_STATE_PENDING, [])
    assert create(sets, app, 3, command, ready="started", request_id="once").id == created.id
    done = wait(sets, created, until_complete=True)
    assert [node.state for node in done.nodes] == [NODE_STATE_FINISHED] * 3
    assert {node.job_id for node in done.nodes} == {done.job_id}
    assert len(done.hosts) == 1
    said = [client.get_node(node.id).log_tail.split()[:2] for node in done.nodes]
    assert said == [[f"{rank}/3", done.nodes[0].address] for rank in range(3)]


def test_promise_7_one_rank_that_dies_before_it_is_ready_frees_all(sets, app):
    rank_2_fails = '[ {rank} = 2 ] && { echo no licence; exit 5; }; exec "$@"'
    created = create(sets, app, 4, ["sh", "-c", rank_2_fails, "sh", *HTTP_SERVER])
    error = refusal(wait, sets, created)
    assert reason_of(error) == "NODE_FAILED"
    assert f"rank 2 of {created.id}" in error.details()
    assert "no licence" in error.details()
    done = wait(sets, created, until_complete=True)
    assert done.message.startswith("Rank 2 ")
    assert [node.state for node in done.nodes] == [NODE_STATE_FAILED] * 4
    assert [node.reason for node in done.nodes].count("set_failed") == 3
    assert not any(node.pid and is_running(node.pid) for node in done.nodes)


def test_a_rank_that_is_killed_later_frees_all_and_cannot_come_back_alone(sets, client, app):
    ready = wait(sets, create(sets, app, 2, SLEEP))
    os.kill(ready.nodes[1].pid, signal.SIGKILL)
    assert wait(sets, ready, until_complete=True).message.startswith("Rank 1 ")
    with pytest.raises(FailedPreconditionError, match="Create a new set"):
        client.reconstruct_worker(ready.nodes[1].id)


def test_a_set_that_times_out_is_freed(sets, app):
    created = create(sets, app, 2, SLEEP, ready="tcp", timeout=seconds(1))
    assert reason_of(refusal(wait, sets, created)) == "REQUEST_TIMED_OUT"


def test_a_further_command_runs_on_every_rank_and_leaves_the_set_running(sets, app):
    ready = wait(sets, create(sets, app, 2, SLEEP))
    command = ["sh", "-c", "echo $WATCHBILL_NODE_SET; seq 30000; exit {rank}"]
    output, codes = defaultdict(bytes), {}
    for piece in sets.RunCommand(pb.RunCommandRequest(node_set=ready.id, command=command)):
        output[piece.rank] += piece.data
        if piece.HasField("exit_code"):
            codes[piece.rank] = piece.exit_code
    expected = "".join(f"{line}\n" for line in [ready.id, *range(1, 30001)]).encode()
    assert (output, codes) == ({0: expected, 1: expected}, {0: 0, 1: 1})

    lasting = ["sh", "-c", "echo $$; exec sleep 600"]
    call = sets.RunCommand(pb.RunCommandRequest(node_set=ready.id, command=lasting, ranks=[1]))
    pid = int(next(call).data)
    call.cancel()
    eventually(lambda: not is_running(pid))
    assert [node.state for node in wait(sets, ready).nodes] == [NODE_STATE_READY] * 2


def test_sets_are_annotated_listed_and_freed_together(sets, client, app):
    first, second = (create(sets, app, 1, SLEEP) for _ in range(2))
    alone = client.request_worker(app, command=SLEEP)
    for annotations in ({"a": "1", "b": "2"}, {"a": "", "c": "3"}):
        request = pb.AnnotateNodeSetRequest(node_set=first.id, annotations=annotations)
        annotated = sets.AnnotateNodeSet(request).node_set
    assert annotated.annotations == {"b": "2", "c": "3"}
    listing = pb.ListNodeSetsRequest(app=app)
    assert [one.id for one in sets.ListNodeSets(listing).node_sets] == [first.id, second.id]
    freed = sets.FreeNodeSet(pb.FreeNodeSetRequest(app=app, all=True))
    assert set(freed.node_set_ids) == {first.id, second.id}
    assert not sets.ListNodeSets(listing).node_sets
    assert [node.id for node in client.list_nodes(app)] == [alone.id]
    late = sets.RunCommand(pb.RunCommandRequest(node_set=first.id, command=["true"]))
    assert reason_of(refusal(next, late)) == "NODE_SET_NOT_RUNNING"


def test_a_further_command_reaches_ranks_whose_runners_call_another_replica(own_service, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        first = own_service(args=[f"--etcd={etcd.url}"])
        with first.client() as client:
            node_set = client.wait_node_set(client.create_node_set("demo", 3, command=SLEEP).id)
        with own_service(args=[f"--etcd={etcd.url}"]).client() as client:
            pieces = list(client.run_command(node_set.id, command=["sh", "-c", "exit {rank}"]))
            assert sorted((one.rank, one.exit_code) for one in pieces) == [(0, 0), (1, 1), (2, 2)]
            assert [host.cluster for host in client.list_hosts("local")] == ["local"]


def test_a_local_queue_of_one_runs_requests_one_after_another(own_service, tmp_path):
    service = own_service(config="[clusters.local]\ndriver='local'\nqueues.serial.total_nodes=1")
    with service.client() as client:
        for number in range(4):
            script = f'echo start {number} >> "$0"; sleep 0.1; echo end {number} >> "$0"'
            client.request_workers("demo", command=["sh", "-c", script, str(tmp_path / "order")])
        eventually(lambda: not client.list_nodes("demo"), timeout=90)
    expected = [f"{word} {number}" for number in range(4) for word in ("start", "end")]
    assert (tmp_path / "order").read_text().splitlines() == expected
