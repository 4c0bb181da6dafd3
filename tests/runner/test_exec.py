"""Further commands, beside a node's own."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.runner.scripted import duration
from tests.runner.trees import Tree
from tests.support import eventually, is_running
from watchbill.runner.process import cgroups
from watchbill.runner.v1 import runner_pb2 as pb


@pytest.fixture
def node(scripted, run_runner, tmp_path):
    run_runner(scripted.ticket())
    scripted.assign(
        *("sleep", "600"),
        env={"GIVEN": "yes"},
        cwd=str(tmp_path),
        placeholders={"rank": "7"},
        memory_limit_bytes=2**26,
        stop_grace=duration(0.1),
    )
    return scripted.report(pb.PHASE_READY)


def ask(scripted, number, *command):
    scripted.say(exec=pb.Exec(id=number, command=command))
    return scripted.hear("exec_output", lambda answer: answer.id == number)


def run(scripted, number, *command):
    answers = [ask(scripted, number, *command)]
    while not answers[-1].HasField("exit_code"):
        answers.append(ask(scripted, number))
    assert max(len(answer.data) for answer in answers) <= 2**16
    return b"".join(answer.data for answer in answers).decode(), answers[-1].exit_code


def test_it_runs_as_the_node_does_and_its_end_is_not_the_nodes(scripted, node, tmp_path):
    script = "echo {rank} {address} $GIVEN $PWD; echo oops >&2; exit 3"
    assert run(scripted, 1, "sh", "-c", script) == (f"7 {node.address} yes {tmp_path}\noops\n", 3)
    assert run(scripted, 2, "sh", "-c", "kill -9 $$") == ("", 137)
    assert run(scripted, 3, "sh", "-c", "kill $PPID; exec sleep 600") == ("", 143)
    assert run(scripted, 4, "ls", "/proc/self/fd") == ("0\n1\n2\n3\n", 0)
    own_cgroups = Path(f"/proc/{node.pid}/cgroup").read_text()
    assert run(scripted, 5, "cat", "/proc/self/cgroup") == (own_cgroups, 0)
    if "memory" in cgroups.enforceable():
        assert run(scripted, 6, sys.executable, "-c", "b'x' * 2**28") == ("", 137)
    exec_shims = psutil.Process(node.pid).parent().children
    eventually(lambda: len(exec_shims()) == 1)
    os.kill(node.pid, signal.SIGUSR1)
    ended = scripted.report(pb.PHASE_ENDED)
    assert (ended.reason, ended.exit_code, ended.log) == ("signaled", 128 + signal.SIGUSR1, b"")


def test_what_cannot_start_says_why(scripted, node):
    output, exit_code = run(scripted, 1, "no-such-program")
    assert (exit_code, "install it there" in output) == (127, True)
    assert run(scripted, 2) == ("the command is empty; give a program to run\n", 126)
    scripted.assign(stop=True)
    output, exit_code = run(scripted, 3, "true")
    assert (exit_code, "is not running" in output) == (126, True)


def test_output_waits_to_be_asked_for_and_delays_no_other(scripted, node):
    first = ask(scripted, 1, "sh", "-c", "echo $$; exec head -c 3000000 /dev/zero")
    pid = int(first.data.partition(b"\n")[0])
    assert run(scripted, 2, "echo", "other") == ("other\n", 0)
    eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_SLEEPING)
    rest, exit_code = run(scripted, 1)
    assert (first.data.count(0) + len(rest), exit_code) == (3_000_000, 0)


def test_only_so_many_run_at_once_and_none_leaves_a_file_open(scripted, node):
    shim = psutil.Process(node.pid).parent()
    runner = shim.parent()
    before = shim.num_fds(), runner.num_fds()
    for number in range(64):
        scripted.say(exec=pb.Exec(id=number, command=["sleep", "600"]))
    output, exit_code = run(scripted, 64, "true")
    assert (exit_code, output.startswith("64 further commands")) == (126, True)
    for number in range(64):
        scripted.say(exec=pb.Exec(id=number, cancel=True))
    assert run(scripted, 65, "true") == ("", 0)
    eventually(lambda: len(shim.children()) == 1)
    eventually(lambda: shim.num_fds() <= before[0] and runner.num_fds() <= before[1])


def test_its_whole_tree_ends_on_exit_cancel_and_the_streams_end(scripted, node, tmp_path):
    output, exit_code = run(scripted, 1, "sh", "-c", "setsid sleep 600 & echo $!")
    assert (exit_code, is_running(int(output))) == (0, False)
    cancelled, cut_off = (grown(scripted, number, tmp_path) for number in (2, 3))
    scripted.say(exec=pb.Exec(id=2, cancel=True))
    eventually(lambda: cancelled.survivors() == [])
    assert len(cut_off.survivors()) == 4
    scripted.stop()
    eventually(lambda: cut_off.survivors() == [])
    assert is_running(node.pid)


def test_it_ends_with_the_incarnation(scripted, node, tmp_path):
    tree = grown(scripted, 1, tmp_path)
    scripted.assign("sleep", "600", incarnation=2)
    assert scripted.hear("exec_output") == pb.ExecOutput(id=1, exit_code=137)
    scripted.report(pb.PHASE_READY, 2)
    assert tree.survivors() == []


@pytest.mark.parametrize("generations", [1, 2], ids=["shim", "runner"])
def test_it_outlives_neither_shim_nor_runner(scripted, node, tmp_path, generations):
    tree = grown(scripted, 1, tmp_path)
    psutil.Process(node.pid).parents()[generations - 1].kill()
    eventually(lambda: tree.survivors() == [])


def grown(scripted, number, folder):
    (folder / str(number)).mkdir()
    tree = Tree(folder / str(number), ignores_term=True)
    scripted.say(exec=pb.Exec(id=number, command=tree.command))
    tree.wait_until_grown()
    return tree
