"""An app.toml with labels, health and a drain, as each kind of discovery shows it."""

import json

import pytest

from tests.access.world import stored
from tests.cli.test_apps import app_file
from tests.support import eventually
from tests.traffic import SERVER
from tests.web.visiting import visit

COMMAND = f"command = {json.dumps(SERVER)}"


def test_discovery_shows_labels_and_drops_an_unhealthy_worker(call, service, client, app, tmp_path):
    lines = [
        "count = 1",
        'labels = { version = "v2" }',
        'ready = "http://{address}/healthz"',
        'health = { check = "exec:test ! -e sick", every = "0.1s", restart_after = 0 }',
        'replace_ahead = "2h"',
    ]
    call("up", app_file(tmp_path, app, COMMAND, *lines))

    def versions():
        members = client.list_members(app).members
        in_etcd = [v for key, v in stored(service).items() if f"/{app}/worker/ready/" in key]
        by_http = visit(service, f"/v1/apps/{app}/members?state=ready", service.token).json
        targets = visit(service, f"/discovery/prometheus?app={app}", service.token).json
        return [
            *(one.labels["version"] for one in members if one.state == "ready"),
            *(json.loads(value)["Labels"]["version"] for value in in_etcd),
            *(one["labels"]["version"] for one in by_http["members"]),
            *(one["labels"]["__meta_watchbill_label_version"] for one in targets),
        ]

    assert versions() == ["v2"] * 4
    (tmp_path / "sick").touch()
    eventually(lambda: not versions())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('ready = "http://elsewhere/healthz"', "ready"),
        ("health = { evry = 1 }", "did you mean 'every'"),
        ("health = { unlist_after = 3, restart_after = 2 }", "restart_after"),
        ('drain = "soon"', "drain"),
        ('replace_ahead = "-1h"', "replace_ahead"),
        ("port = 70000", "port"),
    ],
)
def test_a_bad_setting_is_named(call, app, tmp_path, line, said):
    result = call("up", app_file(tmp_path, app, COMMAND, line), status=2)
    assert said in result.stderr
