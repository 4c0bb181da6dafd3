"""Walltimes and a hung worker under real traffic, for any cluster."""

import os
import signal

from tests.support import eventually, is_running
from tests.traffic import SERVER, Traffic
from tests.workers import in_state
from watchbill import App, Template

_PATIENCE = 180


def _up(client, app, **options):
    worker = Template(command=SERVER, count=2, ready="/healthz", **options)
    client.up(App(name=app, workers={"default": worker}), timeout=_PATIENCE)
    return client.list_nodes(app)[:2]


def two_servers(client, app, once_up=lambda nodes: None, **options):
    """Both hand over before their walltime and end as finished, and no request fails."""
    old = _up(client, app, **options)

    def ended():
        nodes = [client.get_node(app, node.id) for node in old]
        return all(node.state in ("finished", "failed") for node in nodes) and nodes

    with Traffic(client, app) as traffic:
        once_up(old)
        nodes = eventually(lambda: traffic.wait_for(5) or ended(), _PATIENCE)
        traffic.wait_for(10)
    print(f"{len(traffic.failures)} of {traffic.sent} requests failed")
    assert (traffic.failures, traffic.empty_polls) == ([], 0)
    assert {(node.state, node.message) for node in nodes} == {
        ("finished", "It was replaced, since its walltime is near.")
    }
    assert client.get_app(app).workers["default"].count == 2


def hung_worker(client, app):
    """It leaves the lists within two checks, and then gets a fresh process."""
    health = {"every": 0.3, "timeout": 1, "restart_after": 3}
    worker = {"command": SERVER, "count": 2, "ready": "/healthz", "labels": {"version": 2}}
    client.apply_app(app, workers={"default": {**worker, "health": health, "drain": 0.1}})
    client.wait_app(app, timeout=_PATIENCE)
    hung, other = client.list_nodes(app)
    assert [one.labels for one in client.list_members(app).members] == [{"version": "2"}] * 2
    with Traffic(client, app, poll_every=0, timeout=1) as traffic:
        traffic.wait_for(4)
        os.kill(hung.pid, signal.SIGSTOP)
        eventually(lambda: client.get_node(hung.id).incarnation == 2, _PATIENCE)
        fresh = in_state(client, hung, "ready")
        traffic.wait_for(4)
    events = [one for one in client.watch_events(app, follow=False) if one.node_id == hung.id]
    unhealthy, restart, ready = events[-3:]
    assert unhealthy.message == "It failed 2 health checks in a row (no answer within 1 s)."
    assert (restart.reason, ready.kind) == ("restarting", "node_ready")
    assert restart.message.startswith("It failed 3 health checks in a row")
    # Each failure takes as long as a check, so no more fit in before the second check has ended.
    assert [address for _, address, _ in traffic.failures] in [
        [hung.address] * n for n in (1, 2, 3)
    ]
    assert not traffic.empty_polls and not is_running(hung.pid)
    assert fresh.address == hung.address and client.get_node(other.id).pid == other.pid
    print(f"{len(traffic.failures)} of {traffic.sent} requests failed")
