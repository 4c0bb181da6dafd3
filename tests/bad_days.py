"""Bad versions and an outage under real traffic, for any cluster."""

import contextlib

import pytest

from tests.support import eventually
from tests.traffic import SERVER, Traffic
from watchbill import App, NodeFailedError, Template

SHORT_TIMERS = {"model.crash_loops.STABLE_AFTER": 1, "model.crash_loops._LONGEST_BACKOFF": 0.2}
"""For the service of `database_outage`."""
_COUNT = 2
_PATIENCE = 180
_HEALTH = {"every": 0.2, "timeout": 10, "unlist_after": 2}


def _up(client, app, env, command=SERVER, **options):
    worker = Template(command=command, count=_COUNT, ready="http:/", env=env, **options)
    client.up(App(name=app, workers={"default": worker}), timeout=_PATIENCE)
    return client.list_nodes(app)


def _assert_all_is_well_again(client, app, traffic):
    def is_whole():
        return [node.state for node in client.list_nodes(app)] == ["ready"] * _COUNT

    client.wait_app(app, version=client.get_app(app).version.number, timeout=_PATIENCE)
    eventually(is_whole, _PATIENCE)
    traffic.wait_for(10)
    failed, from_v1 = len(traffic.failures), traffic.answers["v1"]
    traffic.wait_for(10)
    assert len(traffic.failures) == failed
    assert traffic.answers["v1"] - from_v1 >= 10
    print(f"{failed} of {traffic.sent} requests failed; {traffic.empty_polls} lists were empty")


def version_that_answers_500(client, app):
    """`up` fails, no old node is touched, and only the one new node fails requests."""
    old = _up(client, app, {"VERSION": "v1"}, health=_HEALTH)
    with Traffic(client, app) as traffic:
        with pytest.raises(NodeFailedError, match=r"unhealthy.*returns to version 1"):
            bad = {"VERSION": "v2", "FAIL_AFTER": "2"}
            _up(client, app, bad, health=_HEALTH, update={"min_healthy": "30s"})
        _assert_all_is_well_again(client, app, traffic)
    assert [node.id for node in client.list_nodes(app)] == [node.id for node in old]
    failed_at = {address for _, address, _ in traffic.failures}
    assert len(failed_at) <= 1 and failed_at.isdisjoint(node.address for node in old)
    assert traffic.empty_polls == 0


def version_that_crashes(client, app, after):
    """It has the time to replace every old node, and the old version still comes back."""
    old = _up(client, app, {"VERSION": "v1"}, drain=2)
    with Traffic(client, app) as traffic:
        # On a busy machine the crash may come before `up` returns.
        with contextlib.suppress(NodeFailedError):
            bad = {"VERSION": "v2", "CRASH_AFTER": str(after)}
            _up(client, app, bad, drain=2, update={"at_a_time": _COUNT, "min_healthy": 0})
        reverted = eventually(lambda: client.get_app(app).reverted, _PATIENCE)
        assert "soon after it was ready" in reverted.message
        _assert_all_is_well_again(client, app, traffic)
    assert {node.id for node in old}.isdisjoint(node.id for node in client.list_nodes(app))
    assert {address for _, address, _ in traffic.failures}.isdisjoint(n.address for n in old)


def database_outage(client, app, folder):
    """The servers exit while a file is missing, for longer than all their tries."""
    database = folder / "database"
    database.touch()
    needs_it = (
        'test -e "$0" || exit 1; (while test -e "$0"; do sleep 0.1; done; kill $$) & exec "$@"'
    )
    _up(client, app, {"VERSION": "v1"}, command=["sh", "-c", needs_it, str(database), *SERVER])

    def kinds():
        return [event.kind for event in client.watch_events(app, follow=False)]

    eventually(lambda: client.get_app(app).version.state == "stable")
    with Traffic(client, app) as traffic:
        database.unlink()
        eventually(lambda: client.get_app(app).statuses[0].failed, _PATIENCE)
        with pytest.raises(NodeFailedError, match="tried again every"):
            client.wait_app(app)
        database.touch()
        eventually(lambda: "template_recovered" in kinds(), _PATIENCE)
        _assert_all_is_well_again(client, app, traffic)
    assert kinds().count("template_failed") == kinds().count("up_started") == 1
