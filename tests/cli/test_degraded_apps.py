"""What shows a degraded app, and who changed it."""

import json

from tests.support import SLEEP, eventually
from tests.web.visiting import visit
from watchbill import Template
from watchbill_server import limits
from watchbill_server.model.app_health import Counts
from watchbill_server.web import app_metrics

NEVER_READY = Template(command=[*SLEEP, "1"], ready="tcp", count=2)


def test_an_update_and_then_a_shortfall_show_everywhere(service, client, app, call):
    def seen():
        (row,) = [line for line in call("apps").stdout.splitlines() if line.startswith(app)]
        warnings = [one for one in client.get_status().warnings if app in one]
        return row.split()[1:4], warnings

    client.apply_app(app, workers={"default": Template(command=SLEEP, count=2)})
    client.wait_app(app)
    assert seen() == (["ready", "2/2", "-"], [])

    client.apply_app(app, workers={"default": NEVER_READY})
    assert seen() == (["updating", "2/2", "2"], [])
    assert call("ls", app).stdout.count("(outdated)") == 2

    client.scale_app(app, 3)
    row, (warning,) = seen()
    assert row == ["degraded", "2/3", "2"] and "has 2 of 3 nodes ready" in warning
    assert "2 of 3" in call("describe", "--app", app).stdout
    assert json.loads(call("describe", "--app", app, "--json").stdout)["name"] == app
    metrics = visit(service, "/metrics", service.token).text
    for name, value in {"wanted": 3.0, "ready": 2.0, "outdated": 2.0}.items():
        assert f'watchbill_app_nodes_{name}{{app="{app}",template="default"}} {value}' in metrics

    stranger = client.create_token(app, "read", app="another").token
    assert app not in visit(service, "/metrics", stranger).text
    with service.client(token=stranger) as other:
        assert app not in " ".join(other.get_status().warnings)
    client.revoke_token(app)


def test_an_unhealthy_node_degrades_its_app(client, app, call, tmp_path):
    health = {"check": "exec:test ! -e sick", "every": "0.1s", "restart_after": 0}
    client.apply_app(
        app, workers={"default": {"command": SLEEP, "count": 1, "cwd": tmp_path, "health": health}}
    )
    client.wait_app(app)
    (tmp_path / "sick").touch()
    eventually(lambda: any(app in one for one in client.get_status().warnings))
    (row,) = [line for line in call("apps").stdout.splitlines() if line.startswith(app)]
    assert row.split()[1:3] == ["degraded", "0/1"] and "is unhealthy" in row
    assert "sick, every=0.1s, restart_after=0\n" in call("describe", "--app", app).stdout


def test_describe_needs_something_to_describe(call):
    assert "--app APP" in call("describe", status=2).stderr


def test_past_the_limit_degraded_templates_keep_their_labels(monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATES_IN_METRICS", 1)
    counts = [Counts("a", "", 1, 1, 0), Counts("b", "t", 4, 4, 0), Counts("c", "t", 2, 1, 0)]
    wanted = next(app_metrics.gauges(counts)).samples
    assert [(one.labels["app"], one.value) for one in wanted] == [("c", 2), ("(other)", 5)]


def test_members_are_listed_and_followed_in_every_state(client, app, cli, call):
    with client.register(app, "127.0.0.1:1", role="worker", labels={"v": "2"}) as registration:
        assert call("members", app).stdout.split()[5:] == [
            "worker",
            "127.0.0.1:1",
            "starting",
            "-",
            "v=2",
        ]
        assert json.loads(call("members", app, "--json").stdout)["labels"] == {"v": "2"}
        watch = cli.start("members", app, "--watch", "--json")
        watch.says("starting")
        registration.mark_ready()
        watch.says("ready")
    watch.says("removed")
    states = [json.loads(line)["state"] for line in watch.out.splitlines()]
    assert states == ["starting", "ready", "removed"]


def test_the_log_names_the_token_of_an_exec_and_not_its_command(service, client, app):
    made = client.wait_node_set(client.create_node_set(app, 1, command=SLEEP).id)
    with service.client(token=client.create_token(app, "launch").token) as operator:
        operator.run_command(made.id, command=["echo", "hunter2"])
    client.revoke_token(app)
    eventually(lambda: f"the set {made.id}. app={app} token_name={app}" in service.log())
    assert "hunter2" not in service.log()


def test_events_and_the_log_name_the_token(service, client, app, call):
    client.apply_app(app, workers={"default": Template(command=SLEEP)})
    with service.client(token=client.create_token(app, "allocate").token) as deployer:
        deployer.scale_app(app, 1)
        deployer.wait_app(app)
        deployer.publish_event(app, "a.b")
    client.revoke_token(app)
    names = {one.kind: one.token_name for one in client.watch_events(app, follow=False)}
    assert (names["app_scaled"], names["a.b"], names["node_ready"]) == (app, app, "")
    assert names["up_started"] not in ("", app)
    assert f"by {app}" in call("events", app, "--kind", "app_scaled").stdout
    line = f"ScaleApp has made a change (count '1'). app={app} token_name={app}"
    eventually(lambda: line in service.log())
