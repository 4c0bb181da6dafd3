"""Health checks, drains and fixed ports, on the real service."""

import time

import pytest

from tests import handovers
from tests.etcd_server import free_port
from tests.runner.scripted import duration
from tests.support import SLEEP, eventually, fetch, is_running
from tests.traffic import SERVER, Traffic
from tests.workers import in_state
from watchbill import InvalidArgumentError, NodeFailedError, PermissionDeniedError

QUICK = {"every": 0.1, "timeout": 5}


def states(client, app):
    return [member.state for member in client.list_members(app).members]


def story(client, app, node):
    events = client.watch_events(app, follow=False)
    return [(one.kind, one.reason) for one in events if one.node_id == node.id]


@pytest.mark.slow
def test_a_hung_worker_leaves_within_two_checks_and_gets_a_fresh_process(client, app):
    handovers.hung_worker(client, app)


def test_a_rank_that_fails_its_command_check_is_unlisted_until_it_passes(client, app, tmp_path):
    check = "exec:! cat sick-{rank} 2>/dev/null"
    health = {"check": check, **QUICK, "restart_after": 0}
    made = client.create_node_set(app, 2, command=SERVER, cwd=tmp_path, health=health)
    first, second = (in_state(client, node, "ready") for node in made.nodes)
    (tmp_path / "new").write_text("no database\n")
    (tmp_path / "new").rename(tmp_path / "sick-1")
    eventually(lambda: sorted(states(client, app)) == ["ready", "starting"])
    sick = client.get_node(second.id)
    assert (sick.state, sick.reason) == ("ready", "unhealthy")
    assert "exited with code 1: no database" in sick.message
    (tmp_path / "sick-1").unlink()
    eventually(lambda: states(client, app) == ["ready", "ready"])
    assert story(client, app, second)[-2:] == [
        ("node_unhealthy", "unhealthy"),
        ("node_healthy", ""),
    ]
    assert story(client, app, first)[-1] == ("node_ready", "")


def test_a_member_that_the_program_registers_follows_its_node(service, client, app, tmp_path):
    tell = ["sh", "-c", 'echo "$WATCHBILL_TOKEN" > new; mv new token; exec sleep 600']
    health = {"check": "exec:touch seen; test ! -e sick", **QUICK, "restart_after": 0}
    [node] = client.request_workers(
        app, 1, command=tell, cwd=tmp_path, ready="self", health=health, drain=1, labels={"a": "1"}
    ).nodes
    eventually((tmp_path / "token").exists)
    with (
        service.client(token=(tmp_path / "token").read_text().strip()) as own,
        own.register(app, "127.0.0.1:9", role="worker", labels={"b": "2"}) as member,
    ):
        member.mark_ready()
        in_state(client, node, "ready")
        assert client.list_members(app).members[0].labels == {"a": "1", "b": "2"}
        for _ in range(2):
            eventually((tmp_path / "seen").exists)
            (tmp_path / "seen").unlink()
        (tmp_path / "sick").touch()
        eventually(lambda: states(client, app) == ["starting"])
        (tmp_path / "sick").unlink()
        eventually(lambda: states(client, app) == ["ready"])
        client.release_worker(app, node.id, no_wait=True)
        assert states(client, app) == ["draining"]


def test_a_command_check_needs_the_launch_scope(service, client, app):
    client.apply_app(app, workers={"default": {"command": SLEEP}})
    token = client.create_token(app, scope="allocate", app=app).token
    with (
        service.client(token=token) as limited,
        pytest.raises(PermissionDeniedError, match="health"),
    ):
        limited.request_workers(app, 1, health="exec:true")


@pytest.mark.parametrize(
    ("health", "words"), [(True, "no check to repeat"), ("/healthz", "not told a port")]
)
def test_a_check_that_could_never_pass_is_refused(client, app, health, words):
    with pytest.raises(InvalidArgumentError, match=f"health: .*{words}"):
        client.request_workers(app, 1, command=SLEEP, health=health)


@pytest.mark.parametrize("how", ["release_worker", "reconstruct_worker"])
def test_a_node_serves_on_for_its_drain_once_it_is_out_of_the_lists(client, app, how):
    node = client.request_worker(app, command=SERVER, drain=1.5)
    with Traffic(client, app, poll_every=0.1) as traffic:
        traffic.wait_for(2)
        began = time.monotonic()
        getattr(client, how)(app, node.id)
        assert time.monotonic() - began >= 1.5
    assert traffic.empty_polls and not traffic.failures and not is_running(node.pid)


def test_a_node_that_was_never_ready_does_not_drain(client, app):
    [node] = client.request_workers(app, 1, command=SLEEP, ready="tcp", drain="1h").nodes
    eventually(lambda: client.get_node(node.id).pid)
    assert client.release_worker(app, node.id)[0].state == "finished"


def test_a_node_drains_before_its_walltime(client, app):
    [node] = client.request_workers(app, 1, command=SLEEP, walltime="4s", drain=1).nodes
    in_state(client, node, "failed")
    assert story(client, app, node)[-2:] == [
        ("node_draining", "draining"),
        ("node_failed", "walltime"),
    ]


def test_a_drain_is_called_off_if_the_job_is_extended(scripted, run_runner):
    run_runner(scripted.ticket())
    scripted.assign(*SLEEP, drain=duration(300))
    scripted.hear("report", lambda report: report.was_ready)
    scripted.say(time_left=duration(0.5))
    scripted.hear("report", lambda report: report.draining)
    scripted.say(time_left=duration(3600))
    assert scripted.hear("report", lambda report: not report.draining).pid


def test_a_handles_addresses_leave_out_an_unhealthy_node(client, app, tmp_path):
    health = {"check": "exec:test ! -e sick", **QUICK, "restart_after": 0}
    with client.workers(app, 1, command=SERVER, cwd=tmp_path, health=health) as workers:
        [node] = workers.wait()
        (tmp_path / "sick").touch()
        eventually(lambda: not workers.addresses)
        (tmp_path / "sick").unlink()
        eventually(lambda: workers.addresses == [node.address])


def test_a_fixed_port_serves_one_node_on_a_host(client, app):
    port = free_port()
    first = client.request_worker(app, command=SERVER[:-1], port=port)
    assert first.address.endswith(f":{port}") and fetch(first.address) == "v1"
    with pytest.raises(NodeFailedError, match=f"port_in_use.*Port {port} .* another node"):
        client.request_worker(app, command=SERVER[:-1], port=port)
    assert [one.node_id for one in client.list_members(app).members] == [first.id]
    assert client.reconstruct_worker(app, first.id).address == first.address
