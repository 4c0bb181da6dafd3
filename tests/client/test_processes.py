"""What happens at the edges of a process's life: Ctrl-C, exit and fork."""

import signal
import subprocess
import sys

import pytest

from tests.support import eventually

NEVER_READY = "command=['sleep', '600'], ready='tcp'"


def python(service, app, script):
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", f"from watchbill import *\n{script}"],
        env={**service.env, "WATCHBILL_APP": app},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize(
    "script",
    [
        f"Client().request_worker({NEVER_READY})",
        f"import asyncio; asyncio.run(AsyncClient().request_worker({NEVER_READY}))",
        f"with Client().workers({NEVER_READY}) as workers: workers.wait()",
    ],
    ids=["blocking", "async", "owned"],
)
def test_ctrl_c_releases_what_was_being_waited_for(service, client, app, script):
    # A test run in the background may have inherited an ignored SIGINT.
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with python(service, app, f"{handler}\n{script}") as process:
        try:
            eventually(lambda: any(node.pid for node in client.list_nodes(app)))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.communicate()[0].endswith("KeyboardInterrupt\n")
    assert [node.reason for node in client.list_nodes(app, include_ended=True)] == ["released"]


def test_a_client_that_is_never_closed_exits_quietly_and_leaves_nothing(service, client, app):
    script = """
client = Client()
client.register(None, "s:1", reconnect_grace=5)
client.workers(command=["sleep", "600"]).wait()
watch = client.watch_supervisors()
next(watch)
next(Client().watch_nodes())
def unfinished():
    with Client() as other, other.watch_members() as members:
        yield from members
members = unfinished()
next(members)
"""
    with python(service, app, script) as process:
        assert (process.communicate()[0], process.returncode) == ("", 0)
    assert (client.list_members(app).members, client.list_nodes(app)) == ((), [])


def test_a_forked_child_is_told_the_cure_and_harms_nothing(service, app):
    script = """
import os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
with Client() as client, client.register(None, "s:1", state="ready"):
    for _ in range(10):
        if os.fork() == 0:
            try:
                Client().get_status()
            except WatchbillError as error:
                print(error, flush=True)
            sys.exit()
        assert os.wait()[1] == 0
    print(client.get_supervisors().addresses)
"""
    with python(service, app, script) as process:
        output = process.communicate()[0]
    assert output.count("'spawn'") == 10
    assert "('s:1',)" in output
