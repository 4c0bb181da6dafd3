import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from tests.api.wire import reason_of, refusal, seconds
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running
from tests.workers import in_state, marking, starts
from watchbill import FailedPreconditionError, NodeFailedError, NotFoundError, TimedOutError
from watchbill.v1 import cluster_pb2 as pb


def test_a_worker_answers_is_a_member_and_is_gone_once_released(client, app):
    node = client.request_worker(app, command=HTTP_SERVER)
    assert fetch(node.address)
    [member] = client.list_members(app).members
    assert (member.address, member.node_id, member.state) == (node.address, node.id, "ready")
    [ended] = client.release_worker(app, node.address)
    assert (ended.state, ended.reason) == ("finished", "released")
    assert not is_running(node.pid)
    assert not client.list_members(app).members
    assert client.release_worker(app, node.address)[0].state == "finished"
    assert client.list_nodes(app) == []


def test_promise_3_one_request_id_gives_one_result(stub, app, tmp_path):
    command = marking(tmp_path / "starts", *HTTP_SERVER)
    request = pb.RequestWorkerRequest(app=app, request_id="once/only", command=command)
    with ThreadPoolExecutor(8) as pool:
        nodes = [answer.node for answer in pool.map(stub.RequestWorker, [request] * 8)]
    assert len({(node.id, node.pid) for node in nodes}) == 1
    request.cpu = 0.5
    assert reason_of(refusal(stub.RequestWorker, request)) == "REQUEST_ID_REUSED"
    request.ClearField("cpu")
    stub.ReleaseWorker(pb.ReleaseWorkerRequest(node=nodes[0].id))
    assert reason_of(refusal(stub.RequestWorker, request)) == "NODE_RELEASED"
    assert starts(tmp_path / "starts") == 1


def test_disconnecting_releases_nothing(stub, client, app, tmp_path):
    gate = tmp_path / "gate"
    script = 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"'
    command = ["sh", "-c", script, str(gate), *HTTP_SERVER]
    request = pb.RequestWorkerRequest(app=app, request_id="rejoin", command=command)
    call = stub.RequestWorker.future(request)
    [node] = eventually(lambda: [one for one in client.list_nodes(app) if one.pid])
    call.cancel()
    gate.touch()
    assert stub.RequestWorker(request).node.pid == node.pid


def test_a_request_released_before_it_arrives_starts_nothing(stub, client, app):
    stub.ReleaseWorker(pb.ReleaseWorkerRequest(app=app, request_id="late"))
    late = pb.RequestWorkerRequest(app=app, request_id="late", command=SLEEP)
    assert reason_of(refusal(stub.RequestWorker, late)) == "REQUEST_ENDED"
    assert client.list_nodes(app, include_ended=True) == []


def test_promise_5_a_request_that_times_out_leaves_nothing(client, app):
    command = ["sh", "-c", "echo still loading; exec sleep 600"]
    with pytest.raises(TimedOutError, match="timeout"):
        client.request_worker(app, command=command, ready="tcp", timeout=2)
    [node] = client.list_nodes(app, include_ended=True)
    assert (node.state, node.reason) == ("failed", "timeout")
    assert not node.pid or not is_running(node.pid)
    eventually(lambda: not [job for job in client.list_jobs() if node.id in job.node_ids])


def test_a_timeout_holds_with_no_caller_and_takes_the_ready_nodes_too(client, app, tmp_path):
    only_the_first_listens = 'mkdir "$0" && exec "$@"; exec sleep 600'
    command = ["sh", "-c", only_the_first_listens, str(tmp_path / "first"), *HTTP_SERVER]
    for node in client.request_workers(app, 2, command=command, timeout=3).nodes:
        assert in_state(client, node, "failed").reason == "timeout"


def test_promise_9_a_failed_node_gives_reason_exit_code_and_log(client, app, tmp_path):
    one_of_five_fails = 'mkdir "$0" 2>/dev/null && { echo no licence >&2; exit 7; }; exec "$@"'
    command = ["sh", "-c", one_of_five_fails, str(tmp_path / "first"), *HTTP_SERVER]
    client.request_workers(app, 5, command=command)

    def settled():
        nodes = client.list_nodes(app, include_ended=True)
        return sorted(node.state for node in nodes) == ["failed", *["ready"] * 4] and nodes

    [failed] = [node for node in eventually(settled) if node.state == "failed"]
    assert (failed.reason, failed.exit_code) == ("exited_before_ready", 7)
    assert failed.log_tail == "no licence\n"


def test_the_waiter_gets_the_failure(client, app):
    with pytest.raises(NodeFailedError, match=r"(?s)status 7.*no licence") as raised:
        client.request_worker(app, command=["sh", "-c", "echo no licence; exit 7"], ready="tcp")
    assert raised.value.node.exit_code == 7


def test_a_command_waits_for_its_supervisor_and_says_so(client, app):
    [node] = client.request_workers(app, command=["echo", "to {supervisor}"]).nodes
    eventually(lambda: client.get_node(node.id).reason == "waiting_for_supervisor")
    with client.register(app, "boss:1", state="ready"):
        assert in_state(client, node, "finished").log_tail == "to boss:1\n"


def test_a_program_that_registers_itself_is_ready_then_and_again_after_a_restart(client, app):
    program = (
        "import time, watchbill\n"
        "with watchbill.Client().register(None, 'mine:9', role='worker', state='ready'):\n"
        "    time.sleep(600)"
    )
    node = client.request_worker(app, command=[sys.executable, "-c", program], ready="self")
    assert node.address == "mine:9"
    assert [member.node_id for member in client.list_members(app).members] == [node.id]
    again = client.reconstruct_worker(app, "mine:9")
    assert (again.address, again.incarnation) == ("mine:9", 2)


def test_concurrent_and_repeated_reconstructs_restart_once(stub, client, app, tmp_path):
    node = client.request_worker(app, command=marking(tmp_path / "starts", *HTTP_SERVER))
    request = pb.ReconstructWorkerRequest(node=node.id, incarnation=1)
    with ThreadPoolExecutor(6) as pool:
        answers = [
            *pool.map(stub.ReconstructWorker, [request] * 6),
            stub.ReconstructWorker(request),
        ]
    assert {(one.node.address, one.node.incarnation) for one in answers} == {(node.address, 2)}
    assert starts(tmp_path / "starts") == 2
    assert not is_running(node.pid)
    assert fetch(node.address)


def test_a_failed_node_is_reconstructed_at_its_address_and_a_released_one_is_not(client, app):
    node = client.request_worker(app, command=HTTP_SERVER)
    psutil.Process(node.pid).kill()
    assert in_state(client, node, "failed").exit_code == 137
    again = client.reconstruct_worker(node.id)
    assert (again.address, again.incarnation, again.exit_code) == (node.address, 2, None)
    client.release_worker(node.id)
    with pytest.raises(FailedPreconditionError, match="was released"):
        client.reconstruct_worker(node.id)


def test_a_template_supplies_what_a_request_leaves_out(client, app):
    command = ["sh", "-c", "echo {cpu} {memory_bytes} $A $B"]
    template = {
        "command": command,
        "cpu": 0.5,
        "memory_bytes": "64MiB",
        "env": {"A": "1", "B": "2"},
    }
    assert client.apply_app(app, workers={"default": template}).changed
    assert not client.apply_app(app, workers={"default": template}).changed
    node = client.request_worker(app, cpu=1, env={"B": "3"})
    assert in_state(client, node, "finished").log_tail == "1 67108864 1 3\n"
    with pytest.raises(FailedPreconditionError, match="did you mean 'default'"):
        client.request_worker(app, template="defualt")
    client.delete_app(app)
    with pytest.raises(FailedPreconditionError, match="no worker template"):
        client.request_worker(app)
    with pytest.raises(NotFoundError):
        client.get_app(app)


def test_logs_are_followed_live_and_kept_after_the_end(client, app, tmp_path):
    script = 'echo one; until [ -e "$0" ]; do sleep 0.05; done; seq 5000'
    node = client.request_worker(app, command=["sh", "-c", script, str(tmp_path / "gate")])
    following = client.stream_logs(node.id, follow=True)
    assert next(following).data == b"one\n"
    (tmp_path / "gate").touch()
    rest = "".join(f"{number}\n" for number in range(1, 5001)).encode()
    assert b"".join(chunk.data for chunk in following) == rest
    assert b"".join(chunk.data for chunk in client.stream_logs(node.id)) == b"one\n" + rest


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cpu": 0}, "cpu"),
        ({"cpu": -1}, "cpu"),
        ({"cpu": float("nan")}, "cpu"),
        ({"cpu": 9999}, "cpu"),
        ({"memory_bytes": 0}, "memory_bytes"),
        ({"memory_bytes": 2**55}, "memory"),
        ({"gpus": -1}, "gpus"),
        ({"count": 0}, "count"),
        ({"timeout": seconds(-1)}, "timeout"),
        ({"walltime": seconds(0)}, "walltime"),
        ({"ready": "ping"}, "ready"),
        ({"queue": "local/defualt"}, "queue"),
        ({"env": {"A=B": "1"}}, "env"),
        ({"command": ["a\0b"]}, "command"),
        ({"request_id": "a\nb"}, "request_id"),
    ],
)
def test_a_bad_request_names_its_field_and_records_nothing(stub, client, app, fields, named):
    request = pb.RequestWorkersRequest(**{"app": app, "command": SLEEP, **fields})
    error = refusal(stub.RequestWorkers, request)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert error.details().startswith(f"{named}: ")
    assert client.list_nodes(app, include_ended=True) == []
