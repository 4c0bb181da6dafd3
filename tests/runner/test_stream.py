"""The runner's side of its stream, for orders of events that the real service rarely produces."""

import json
import os
import signal

import psutil
import pytest

from tests.runner.scripted import ScriptedService, duration
from tests.runner.trees import Tree
from tests.support import eventually, is_running
from watchbill.runner.v1 import runner_pb2 as pb


def test_refusals_and_dead_replicas_are_passing(scripted, run_runner):
    gone = ScriptedService()
    gone.stop()
    scripted.refusals = 2
    proxied = {**os.environ, "grpc_proxy": f"http://{gone.address}", "no_proxy": ""}
    ticket = scripted.ticket(servers=[gone.address, scripted.address])
    runner = run_runner(ticket, "--rank", "3", env=proxied)
    hello = scripted.hear("hello")
    assert (hello.rank, hello.job_id, hello.report) == (3, str(runner.pid), pb.Report())
    assert scripted.metadata["authorization"] == "Bearer secret"
    scripted.say(dismissal=pb.Dismissal())
    assert runner.wait() == 0
    assert runner.stderr.read() == ""


def test_a_service_that_has_moved_is_told_what_happened_meanwhile(scripted, run_runner, tmp_path):
    client_file = tmp_path / "client.json"
    client_file.write_text("half writ")
    runner = run_runner(scripted.ticket(client_file=str(client_file)))
    runner_id = scripted.hear("hello").runner_id
    scripted.assign("sleep", "600")
    pid = scripted.report(pb.PHASE_READY).pid
    scripted.stop()
    os.kill(pid, signal.SIGUSR1)
    eventually(lambda: not is_running(pid))
    moved = ScriptedService()
    try:
        client_file.write_text(json.dumps({"server": moved.address}))
        hello = moved.hear("hello")
        ended = hello.report if hello.report.reason else moved.report(pb.PHASE_ENDED)
        assert hello.runner_id == runner_id
        assert (ended.reason, ended.exit_code) == ("signaled", 128 + signal.SIGUSR1)
        assert runner.poll() is None
    finally:
        moved.stop()


def test_each_incarnation_starts_at_most_once(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.assign("echo", "two", incarnation=2, log_start=100)
    first = scripted.report(pb.PHASE_ENDED, 2)
    scripted.assign("echo", "again", incarnation=2)
    scripted.assign("echo", "older", incarnation=1)
    scripted.assign("echo", "three", incarnation=3)
    second = scripted.report(pb.PHASE_ENDED, 3)
    assert (second.log, second.log_end) == (b"two\nthree\n", 110)
    assert (second.address, second.was_ready, second.exit_code) == (first.address, True, 0)


def test_a_runner_between_two_nodes_names_the_next(scripted, run_runner, tmp_path):
    client_file = tmp_path / "client.json"
    run_runner(scripted.ticket(client_file=str(client_file)))
    scripted.assign("echo", "one", node_id="first")
    scripted.report(pb.PHASE_ENDED)
    scripted.say(next_node="second")
    scripted.say(read_log=pb.ReadLog(id=1))
    assert not scripted.hear("log_chunk").data
    scripted.stop()
    restored = ScriptedService()
    try:
        client_file.write_text(json.dumps({"server": restored.address}))
        assert restored.hear("hello").report == pb.Report(node_id="second")
    finally:
        restored.stop()


def test_an_older_stop_ends_what_runs(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.assign("sleep", "600", incarnation=2)
    pid = scripted.report(pb.PHASE_READY, 2).pid
    scripted.assign(stop=True, incarnation=1)
    assert scripted.report(pb.PHASE_ENDED, 2).reason == "stopped"
    assert not is_running(pid)


def test_a_stop_overtakes_an_incarnation_that_waits_its_turn(scripted, run_runner, tmp_path):
    tree = Tree(tmp_path, ignores_term=True)
    run_runner(scripted.ticket())
    scripted.assign(*tree.command, stop_grace=duration(0.5))
    tree.wait_until_grown()
    scripted.assign("touch", str(tmp_path / "ran"), incarnation=2)
    scripted.assign(stop=True, incarnation=2)
    ended = scripted.report(pb.PHASE_ENDED, 2)
    assert (ended.reason, ended.pid, tree.survivors()) == ("stopped", 0, [])
    assert not (tmp_path / "ran").exists()


def test_a_stop_before_any_start_is_reported(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.assign(stop=True, incarnation=4, log_start=7)
    ended = scripted.report(pb.PHASE_ENDED, 4)
    assert (ended.reason, ended.log_end, ended.HasField("exit_code")) == ("stopped", 7, False)


def test_a_rank_waits_for_its_assignment_while_the_service_is_in_touch(scripted, run_runner):
    run_runner(scripted.ticket(give_up_after=duration(2)))
    scripted.say(read_log=pb.ReadLog(id=1, wait=duration(2.1)))
    scripted.hear("log_chunk")
    scripted.assign("sleep", "600")
    assert is_running(scripted.report(pb.PHASE_READY).pid)


def test_a_slot_gives_up_sooner_only_while_it_has_no_node(scripted, run_runner):
    ticket = scripted.ticket(give_up_after=duration(3), give_up_unassigned=duration(1))
    used = run_runner(ticket)
    scripted.assign("sleep", "600")
    scripted.report(pb.PHASE_READY)
    scripted.stop()
    unused = run_runner(ticket)
    assert (unused.wait(), used.wait()) == (1, 1)
    assert "service for 1 s" in unused.stderr.read()
    assert "service for 3 s" in used.stderr.read()


def test_the_leader_is_the_runner_itself_unless_it_is_given(scripted, run_runner):
    run_runner(scripted.ticket())
    command = ("sh", "-c", "echo {leader_host}:$WATCHBILL_LEADER_PORT")
    scripted.assign(*command)
    own = scripted.report(pb.PHASE_ENDED).address
    scripted.assign(*command, incarnation=2, placeholders={"leader_host": "a", "leader_port": "1"})
    assert scripted.report(pb.PHASE_ENDED, 2).log.decode() == f"{own}\na:1\n"


def test_giving_up_stops_the_command_and_says_why(scripted, run_runner, tmp_path):
    tree = Tree(tmp_path)
    runner = run_runner(scripted.ticket(give_up_after=duration(1)))
    scripted.assign(*tree.command)
    tree.wait_until_grown()
    scripted.stop()
    assert runner.wait() == 1
    assert tree.survivors() == []
    assert f"could not reach the service for 1 s ({scripted.address} gave" in runner.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_ends_the_tree_and_is_reported(scripted, run_runner, tmp_path, number):
    tree = Tree(tmp_path)
    runner = run_runner(scripted.ticket())
    scripted.assign(*tree.command, stop_grace=duration(600))
    tree.wait_until_grown()
    runner.send_signal(number)
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, tree.survivors()) == ("terminated", [])
    assert number.name in ended.message
    scripted.say(dismissal=pb.Dismissal())
    assert runner.wait() == 128 + number


def test_the_tree_does_not_outlive_a_killed_process_group(scripted, run_runner, tmp_path):
    tree = Tree(tmp_path, ignores_term=True)
    runner = run_runner(scripted.ticket())
    scripted.assign(*tree.command, stop_grace=duration(600))
    tree.wait_until_grown()
    os.killpg(runner.pid, signal.SIGKILL)
    eventually(lambda: tree.survivors() == [])


def test_the_tree_does_not_outlive_a_killed_shim(scripted, run_runner, tmp_path):
    tree = Tree(tmp_path, ignores_term=True)
    runner = run_runner(scripted.ticket())
    scripted.assign(*tree.command, stop_grace=duration(600))
    tree.wait_until_grown()
    (shim,) = psutil.Process(runner.pid).children()
    shim.kill()
    assert scripted.report(pb.PHASE_ENDED).reason == "terminated"
    assert tree.survivors() == []
    scripted.say(dismissal=pb.Dismissal())
    assert runner.wait() == 1


def test_the_log_keeps_its_last_two_mebibytes(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.assign("sh", "-c", "head -c 20000000 /dev/zero; echo end >&2")
    ended = scripted.report(pb.PHASE_ENDED)
    assert (len(ended.log), ended.log[-4:], ended.log_end) == (2**16, b"end\n", 20_000_004)
    scripted.say(read_log=pb.ReadLog(id=5, offset=0))
    chunk = scripted.hear("log_chunk")
    assert (chunk.id, chunk.offset, len(chunk.data)) == (5, ended.log_end - 2 * 2**20, 2**16)


def test_a_log_reader_waits_for_output(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.say(read_log=pb.ReadLog(id=1, wait=duration(600)))
    scripted.say(read_log=pb.ReadLog(id=2, wait=duration(0.01)))
    assert scripted.hear("log_chunk") == pb.LogChunk(id=2)
    scripted.assign("echo", "hello")
    assert scripted.hear("log_chunk") == pb.LogChunk(id=1, data=b"hello\n", end=6)


def test_nothing_of_the_runner_leaks_into_the_command(scripted, run_runner, tmp_path):
    (tmp_path / "grpc.py").write_text("raise SystemExit('imported from the current folder')")
    env = {**os.environ, "WATCHBILL_TOKEN_FILE": "/secret", "WATCHBILL_CA": "/old", "SITE": "kept"}
    env.pop("GRPC_VERBOSITY", None)
    with open(os.devnull) as inherited:
        run_runner(scripted.ticket(), cwd=tmp_path, env=env, pass_fds=[inherited.fileno()])
    scripted.assign("sleep", "600", placeholders={"rank": "0"}, env={"odd.name": "a\n$b"})
    command = psutil.Process(scripted.report(pb.PHASE_READY).pid)
    eventually(lambda: command.status() == psutil.STATUS_SLEEPING)
    with open(f"/proc/{command.pid}/status") as status:
        masks = [line.split()[1] for line in status if line.startswith(("SigBlk", "SigIgn"))]
    # The C library keeps signals 32 and 33 to itself.
    assert [int(mask, 16) & ~(3 << 31) for mask in masks] == [0, 0]
    assert sorted(os.listdir(f"/proc/{command.pid}/fd")) == ["0", "1", "2"]
    assert os.readlink(f"/proc/{command.pid}/fd/0") == os.devnull
    assert os.getpgid(command.pid) == command.pid
    seen = command.environ()
    assert not {"WATCHBILL_TOKEN_FILE", "WATCHBILL_CA", "GRPC_VERBOSITY"} & seen.keys()
    assert (seen["SITE"], seen["odd.name"], seen["WATCHBILL_RANK"]) == ("kept", "a\n$b", "0")
    assert (seen["WATCHBILL_SERVER"], seen["WATCHBILL_INSECURE"]) == (scripted.address, "1")


@pytest.mark.parametrize(
    ("ticket", "arguments", "cause"),
    [
        ("", [], "the ticket is empty"),
        ("a", [], "not base64"),
        ("////", [], "the ticket is damaged"),
        ("", ["--rank", "-1"], "is not a rank"),
        ("", ["--ranks", "0"], "is not a count"),
        ("", ["--rnak", "1"], "is not a list of options"),
        ("", ["--ticket-file", "/no/such/ticket"], "No such file"),
    ],
)
def test_misuse_is_explained(run_runner, ticket, arguments, cause):
    runner = run_runner(ticket, *arguments)
    assert runner.wait() == 2
    complaint = runner.stderr.read()
    assert cause in complaint
    assert "Traceback" not in complaint
