"""What a runner loads and reads, which a hundred on one host each pay for."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from watchbill.runner import imports, usage
from watchbill.runner.v1 import runner_pb2 as pb

_THREADS_CHILD = """
import subprocess, threading
script = "sleep 600 & echo $$ $!; wait"
threading.Thread(target=subprocess.run, args=(["sh", "-c", script],)).start()
"""


def until_ready(scripted, run_runner, **variables):
    """Takes a node to ready, and returns what its runner wrote."""
    runner = run_runner(scripted.ticket(), env=os.environ | variables)
    output = ThreadPoolExecutor(1).submit(runner.stderr.read)  # It may be more than a pipe holds.
    scripted.hear("hello")
    scripted.assign("sleep", "600", ready="tcp")
    host, _, port = scripted.report(pb.PHASE_STARTED).address.rpartition(":")
    with socket.create_server((host, int(port))):
        scripted.report(pb.PHASE_READY)
    scripted.say(dismissal=pb.Dismissal())
    assert runner.wait() == 0
    return output.result()


def test_a_node_becomes_ready_without_the_costly_modules(scripted, run_runner):
    lines = until_ready(scripted, run_runner, PYTHONVERBOSE="1").splitlines()
    loaded = {line.split("'")[1] for line in lines if line.startswith("import '")}
    assert "grpc._channel" in loaded
    assert not loaded & {*imports.DEFERRED, "dataclasses", "encodings.idna", "json", "subprocess"}


def test_a_deferred_module_is_loaded_where_it_is_needed(scripted, run_runner):
    assert until_ready(scripted, run_runner, PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python") == ""


@pytest.mark.parametrize("lists_children", [usage._LISTS_CHILDREN, False])
def test_usage_finds_the_children_of_any_thread_parents_first(monkeypatch, lists_children):
    monkeypatch.setattr(usage, "_LISTS_CHILDREN", lists_children)
    with subprocess.Popen([sys.executable, "-c", _THREADS_CHILD], stdout=subprocess.PIPE) as top:
        shell, sleep = map(int, top.stdout.readline().split())
        tree = list(usage._tree(top.pid))
        os.kill(sleep, 9)
    assert tree == [top.pid, shell, sleep]
