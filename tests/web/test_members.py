import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support import HTTP_SERVER, eventually
from tests.web.visiting import visit


@pytest.fixture
def ask(service, app):
    return lambda query="", token=service.token: visit(
        service, f"/v1/apps/{app}/members?{query}", token
    )


def addresses(answer):
    return [member["address"] for member in answer.json["members"]]


def test_role_state_and_template_narrow_the_list(client, app, ask):
    client.apply_app(app, workers={"small": {"command": HTTP_SERVER}})
    node = client.request_worker(app, template="small")
    with (
        client.register(app, "a:1", role="worker", labels={"k": "v"}),
        client.register(app, "b:1", state="ready"),
    ):
        assert addresses(ask()) == ["b:1", node.address, "a:1"]
        assert addresses(ask("role=Worker&state=ready")) == [node.address]
        assert addresses(ask("template=small")) == [node.address]
        assert addresses(ask("template=large")) == []
        assert ask("state=starting").json["members"] == [
            {"app": app, "role": "worker", "address": "a:1", "state": "starting"}
            | {"labels": {"k": "v"}, "node_id": ""}
        ]


def test_a_query_blocks_until_its_own_list_changes(client, app, ask):
    with ThreadPoolExecutor() as threads, client.register(app, "a:1") as member:
        idle, revision = client.get_status().watch_count, ask("state=ready").json["revision"]
        assert addresses(ask(f"state=ready&after={revision}&wait=0.05")) == []
        blocked = threads.submit(ask, f"state=ready&after={revision}")
        eventually(lambda: client.get_status().watch_count > idle)
        with client.register(app, "b:1"):
            member.mark_ready()
            assert addresses(blocked.result()) == ["a:1"]
    # A removal between two queries leaves no row behind, and must not be missed.
    assert addresses(ask(f"state=ready&after={blocked.result().json['revision']}")) == []
    assert addresses(ask(f"after={10**15}")) == []


def test_a_caller_that_leaves_ends_its_query(service, client, app, ask):
    idle, url = client.get_status().watch_count, urlsplit(service.http)
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(
            f"GET /v1/apps/{app}/members?after={ask().json['revision']}&wait=10m HTTP/1.1\r\n"
            f"Host: x\r\nAuthorization: Bearer {service.token}\r\n\r\n".encode()
        )
        eventually(lambda: client.get_status().watch_count > idle)
    eventually(lambda: client.get_status().watch_count <= idle)


def test_bad_queries_and_tokens_are_refused(client, app, ask):
    for query in ("role=wrker", "state=up", "template=a/b", "after=-1", "wait=1h", "wait=soon"):
        answer = ask(query)
        assert (answer.status, answer.json["message"].split(":")[0]) == (400, query.split("=")[0])
    assert ask(token=None).status == 401
    assert ask(token=client.create_token(app, "read", app="another").token).status == 403


def test_a_blocked_query_gets_503_once_the_list_is_unknown(own_etcd, own_service):
    service = own_service(args=["--etcd", (etcd := own_etcd()).url])
    path = "/v1/apps/demo/members"
    revision = visit(service, path, service.token).json["revision"]
    with ThreadPoolExecutor() as threads, service.client() as client:
        blocked = threads.submit(visit, service, f"{path}?after={revision}", service.token)
        eventually(lambda: client.get_status().watch_count)
        etcd.stop()
        assert blocked.result().status == visit(service, path, service.token).status == 503
