"""Apps of real processes."""

import os
import signal

import pytest

from tests.controllers.apps.support import bring_up, history, ids, log_of, ready_nodes
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running
from tests.workers import marking, starts
from watchbill import AuthenticationError, NodeFailedError


def test_up_reports_eleven_kinds_in_order_and_a_repeat_changes_nothing(client, app):
    supervisor = {"command": HTTP_SERVER, "init": ["true", ":"], "setup": ["export A=1"]}
    told = ["sh", "-c", 'echo "$0"; exec sleep 600', "{supervisor}"]
    nodes = bring_up(client, app, supervisor, command=told, count=2)
    events = history(client, app)
    assert [(e.kind, e.line) for e in events if not e.kind.startswith("node_")] == [
        ("up_started", ""),
        ("credentials_issued", ""),
        ("booting_started", ""),
        ("acquiring_supervisor", ""),
        ("supervisor_acquired", ""),
        ("control_acquired", ""),
        ("run_initialization_cmd", ""),
        ("run_initialization_cmd", "true"),
        ("run_initialization_cmd", ":"),
        ("run_setup_cmd", ""),
        ("run_setup_cmd", "export A=1"),
        ("start_runtime", ""),
        ("start_runtime_completed", ""),
        ("booting_completed", ""),
    ]
    [address] = client.get_supervisors(app).addresses
    assert "Directory listing" in fetch(address)
    workers = [node for node in nodes if node.role == "worker"]
    assert len(workers) == 2
    eventually(lambda: all(address in log_of(client, node) for node in workers))

    assert bring_up(client, app, supervisor, command=told, count=2) == nodes
    again = client.watch_events(app, after=events[-1].cursor, follow=False)
    assert [event.kind for event in again] == ["up_started", "booting_completed"]

    assert client.down(app).released_count == 3
    assert not any(is_running(node.pid) for node in nodes)
    assert client.list_nodes(app) == []


def test_setup_reaches_the_command_and_init_does_not(client, app, tmp_path):
    script = tmp_path / "activate"
    script.write_text('export SOURCED="$# arguments"\n')
    [node] = bring_up(
        client,
        app,
        command=["sh", "-c", 'echo "[$EARLY] [$LATE] [$SOURCED] $0 $PWD"; exec sleep 600', "$A;'"],
        init=["export EARLY=1; echo first"],
        setup=["export LATE=2 # a comment", f". {script}", f"cd {tmp_path}"],
        count=1,
    )
    expected = f"first\n[] [2] [0 arguments] $A;' {tmp_path}\n"
    eventually(lambda: log_of(client, node) == expected)


@pytest.mark.parametrize("stage", ["init", "setup"])
def test_a_line_that_fails_is_named_and_the_command_does_not_run(client, app, tmp_path, stage):
    lines = {stage: ["true", "echo no such module >&2; (exit 3)", "echo too far"]}
    with pytest.raises(NodeFailedError, match=f"Line 2 of {stage}") as caught:
        client.request_worker(app, command=marking(tmp_path / "starts", *SLEEP), **lines)
    node = client.get_node(caught.value.node_id)
    assert (node.reason, node.exit_code, node.log_tail) == ("setup_failed", 3, "no such module\n")
    assert starts(tmp_path / "starts") == 0


def test_a_killed_supervisor_is_replaced_at_its_address_and_its_workers_stay(client, app):
    before = bring_up(client, app, {"command": HTTP_SERVER}, count=1)
    [supervisor] = [node for node in before if node.role == "supervisor"]
    os.kill(supervisor.pid, signal.SIGKILL)
    after = ready_nodes(client, 2, app, other_than=[supervisor])
    assert ids(before) - ids(after) == {supervisor.id}
    assert list(client.get_supervisors(app).addresses) == [supervisor.address]


def test_a_change_that_fails_stops_says_why_and_leaves_the_old_nodes(client, app, tmp_path):
    old = bring_up(client, app, count=2)
    broken = marking(tmp_path / "starts", "sh", "-c", "echo bad flag; exit 2", "{port}")
    with pytest.raises(NodeFailedError, match=r"(?s)failed 3 times.*bad flag"):
        bring_up(client, app, command=broken, count=2)
    assert client.list_nodes(app) == old
    assert starts(tmp_path / "starts") == 3
    last = history(client, app)[-1]
    assert (last.kind, last.exit_code) == ("up_failed", 2)
    assert "bad flag" in last.message
    assert "returns to version 1" in client.get_app(app).reverted.message
    # Going back needs no new node.
    assert bring_up(client, app, count=2) == old


def test_down_revokes_the_tokens_of_an_apps_nodes_and_no_event_has_a_secret(
    service, client, app, tmp_path
):
    command = ["sh", "-c", 'printf %s "$WATCHBILL_TOKEN" > "$0"; exec sleep 600', f"{tmp_path}/t"]
    bring_up(client, app, command=command, env={"PASSWORD": "hunter2"}, count=1)
    token = eventually(lambda: (tmp_path / "t").exists() and (tmp_path / "t").read_text())
    with service.client(token=token) as as_node:
        assert as_node.publish_event(app, "my.hello").node_id == client.list_nodes(app)[0].id
        client.down(app)
        with pytest.raises(AuthenticationError):
            as_node.get_supervisors(app)
    said = repr(history(client, app))
    assert token not in said
    assert "hunter2" not in said


def test_a_service_killed_during_up_goes_on_and_starts_nothing_twice(own_service, tmp_path):
    service = own_service()
    worker = {"command": marking(tmp_path / "starts", *SLEEP), "count": 4}
    with service.client(app="demo") as client:
        client.apply_app(workers={"default": worker})
        eventually(client.list_nodes)
        service.kill()
        service.start()
        client.wait_app(timeout=60)
        assert len(client.list_nodes(include_ended=True)) == starts(tmp_path / "starts") == 4
        assert len(history(client, kinds="booting_completed")) == 1
        client.down("demo")
