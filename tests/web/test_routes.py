import re
from pathlib import Path

import pytest

from tests.support import eventually, run_cli
from tests.web.visiting import families, metric, redeem, visit
from watchbill import WatchbillError
from watchbill_server import limits
from watchbill_server.access.credentials import signed_in, token_hash
from watchbill_server.records.records_pb2 import SignInRecord, TokenRecord
from watchbill_server.store.state import State

MANUAL = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
INTERNAL = ("overview", "node", "log", "events", "app", "clusters", "hosts", "status")
INTERNAL += ("lines", "usage", "node_set", "renewal")
ABOUT_A_NODE = ("node", "log", "lines", "usage")
GUARDED = ["/metrics", "/discovery/prometheus", *(f"/internal/{name}" for name in INTERNAL)]


@pytest.fixture
def failed_node(client, app):
    command = ["sh", "-c", "echo last words; exit 3"]
    [node] = client.request_workers(app, command=command).nodes
    eventually(lambda: client.get_node(node.id).state == "failed")
    return node


def test_only_health_and_static_files_need_no_token(service):
    for path in ("/", "/healthz", "/readyz", "/internal/static/main.js"):
        assert visit(service, path).status == 200
    for path in GUARDED:
        for token, reason in ((None, "TOKEN_MISSING"), ("wb_wrong", "TOKEN_INVALID")):
            answer = visit(service, path, token, headers={"Origin": "http://localhost:1"})
            assert (answer.status, answer.json["reason"]) == (401, reason)
            assert "Access-Control-Allow-Origin" not in answer.headers


def test_a_token_for_another_app_sees_nothing_of_this_one(service, client, app, failed_node):
    token = client.create_token(app, "read", app="another").token
    viewer = redeem(service, service_link(service, token)).json["token"]
    with client.register(app, "127.0.0.1:1", state="ready"):
        for credential in (token, viewer):
            for path in GUARDED:
                about = f"?id={failed_node.id}" if path.endswith(ABOUT_A_NODE) else ""
                said = visit(service, path + about, credential).text
                assert app not in said
                assert "last words" not in said
            for path in ("/discovery/prometheus", "/internal/overview", "/internal/events"):
                assert visit(service, f"{path}?app={app}", credential).status == 403
    assert (
        visit(service, f"/internal/log?id={failed_node.id}", service.token).text == "last words\n"
    )


def service_link(service, token):
    with service.client(token=token) as client:
        return client.create_dashboard_link()


def test_a_link_signs_in_once_for_reading_until_its_token_ends(service, client, app):
    token = client.create_token(app, "admin").token
    link = service_link(service, token)
    assert visit(service, "/metrics", link.url.partition("=")[2]).status == 401
    viewer = redeem(service, link).json["token"]
    assert redeem(service, link).status == 401
    assert visit(service, "/internal/sign-in", viewer, method="POST").status == 401
    assert visit(service, "/internal/overview", viewer).status == 200
    with service.client(token=viewer) as browser, pytest.raises(WatchbillError) as refusal:
        browser.list_nodes(app)
    assert refusal.value.reason == "TOKEN_INVALID"
    client.revoke_token(app)
    assert visit(service, "/internal/overview", viewer).status == 401


def test_a_renewal_needs_its_own_ticket_and_ends_with_the_token(service, client, app):
    def renew(ticket):
        return visit(service, "/internal/renew?challenge=1", ticket, method="POST").status

    token = client.create_token(app, "read").token
    assert visit(service, "/internal/renewal", token).json == {}
    viewer = redeem(service, service_link(service, token)).json["token"]
    ticket = visit(service, "/internal/renewal", viewer).json["ticket"]
    longer = ticket.replace("_", "_9", 1)
    assert [renew(one) for one in (ticket, longer, viewer, None)] == [200, 401, 401, 401]
    client.revoke_token(app)
    assert renew(ticket) == 401


def test_links_past_a_tokens_limit_end_its_oldest(service, client, app):
    with service.client(token=client.create_token(app, "read").token) as reader:
        links = [reader.create_dashboard_link() for _ in range(limits.SIGN_INS_PER_TOKEN + 1)]
    assert [redeem(service, link).status for link in links[:2]] == [401, 200]


def test_a_sign_in_runs_out():
    state, secret = State(), "wbview_1"
    token = TokenRecord(info={"name": "reader"}, sha256="hash")
    sign_in = SignInRecord(token_sha256="hash", expires_at=100)
    state.tokens.store("reader", token.SerializeToString(), 1, 1, 0)
    state.sign_ins.store(token_hash(secret), sign_in.SerializeToString(), 2, 2, 0)
    assert signed_in(state, secret, now=99)
    assert not signed_in(state, secret, now=100)


def test_the_command_prints_a_link_with_no_token_in_it(service):
    printed = run_cli(service, "dashboard").stdout
    assert re.fullmatch(rf"{service.http}/#sign-in=\w+\n", printed)
    assert service.token not in printed


def test_discovery_lists_ready_members_with_their_labels(service, client, app):
    def targets(query):
        return visit(service, f"/discovery/prometheus?app={app}{query}", service.token).json

    with (
        client.register(app, "127.0.0.1:1", state="ready", labels={"rack.row": "<b>7"}),
        client.register(app, "127.0.0.1:2", role="worker", state="ready"),
        client.register(app, "127.0.0.1:3", role="worker"),
    ):
        assert [one["targets"] for one in targets("")] == [["127.0.0.1:1"], ["127.0.0.1:2"]]
        [supervisor] = targets("&role=Supervisor")
        assert metric(service, "watchbill_members", role="worker", state="starting") >= 1
    assert supervisor["labels"] == {
        "__meta_watchbill_app": app,
        "__meta_watchbill_role": "supervisor",
        "__meta_watchbill_label_rack_row": "<b>7",
    }


@pytest.mark.parametrize(
    ("query", "cure"),
    [
        ("apps=demo", "did you mean 'app'"),
        ("role=workers", "did you mean 'worker'"),
        ("app=a&app=b", "give it once"),
        ("app=a/b", "app:"),
    ],
)
def test_a_bad_filter_is_refused(service, query, cure):
    answer = visit(service, f"/discovery/prometheus?{query}", service.token)
    assert answer.status == 400
    assert cure in answer.json["message"]


def test_metrics_count_a_failure_and_are_those_of_the_manual(service, failed_node):
    assert metric(service, "watchbill_node_failures_total", reason="exited") >= 1
    assert metric(service, "watchbill_nodes", queue="local/default", state="failed") >= 1
    assert metric(service, "watchbill_calls_total", method="RequestWorkers") >= 1
    assert metric(service, "watchbill_scheduler_duration_seconds_count", operation="submit") >= 1
    assert metric(service, "watchbill_store_duration_seconds_count", operation="write") >= 1
    names = {one.name + "_total" * (one.type == "counter") for one in families(service)}
    assert names == set(re.findall(r"^\| `(watchbill_\w+)`", MANUAL, re.MULTILINE))
