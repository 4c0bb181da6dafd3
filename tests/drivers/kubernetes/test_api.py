"""A pretend API on loopback, for the answers that a healthy one does not give."""

import asyncio
import http.server
import json
import queue
import socket
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
from lightkube import KubeConfig

from tests.drivers.batch import TAG, driver_from, job
from tests.drivers.kubernetes.kubeconfigs import V1, plugin_runs, write_kubeconfig, write_plugin
from tests.drivers.kubernetes.samples import pod
from tests.drivers.old_ca import serve_with_old_ca
from watchbill_server.drivers import (
    DriverError,
    Handle,
    JobState,
    QuotaError,
    RefusedError,
    TryLaterError,
)
from watchbill_server.drivers.kubernetes.api import Api
from watchbill_server.drivers.kubernetes.options import Options


class PretendApi(http.server.BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn. A watch gets its `events`, until a None."""

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "watch" not in query:
            self.server.calls.append({**query, "token": self.headers["Authorization"]})
        code, body = (200, "") if "watch" in query else self.server.answers.pop(0)
        self.send_response(code)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())
        while "watch" in query and (event := self.server.events.get()):
            self.wfile.write(json.dumps(event).encode() + b"\n")

    do_POST = do_PATCH = do_GET


def page(*pods, **metadata):
    return 200, {"items": pods, "metadata": {"resourceVersion": "1", **metadata}}


def sign_in(folder, api, user, **cluster):
    write_kubeconfig(folder, {"server": f"http://127.0.0.1:{api.server_port}", **cluster}, user)


@pytest.fixture
def api(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), PretendApi) as server:
        server.answers, server.calls, server.events = [], [], queue.Queue()
        sign_in(tmp_path, server, {"token": "first"})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        for _ in range(10):
            server.events.put(None)


@pytest.fixture
def driver(api, tmp_path):
    return driver_from(tmp_path, "kubernetes", 'image = "python:3"', 'kubeconfig = "kubeconfig"')


async def test_one_paged_list_serves_until_the_watch_expires(api, driver):
    async def states():
        return [one.state for one in await driver.observe([])]

    async def becomes(expected):
        while await states() != expected:
            await asyncio.sleep(0.01)

    running = pod(state={"running": {}})
    api.answers += [(429, {}), page(**{"continue": "next"}), page(pod())]
    assert await states() == [JobState.QUEUED]
    assert api.calls[-1]["continue"] == "next"
    api.events.put({"type": "MODIFIED", "object": running})
    await becomes([JobState.RUNNING])
    assert len(api.calls) == 3
    api.answers.append(page())
    api.events.put({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}})
    await becomes([JobState.ENDED])


@pytest.mark.parametrize(
    "answer", [(200, "<html>"), (200, {}), (302, ""), (403, {}), (410, {}), (500, "[]")]
)
async def test_a_list_that_fails_on_a_later_page_ends_nothing(api, driver, answer):
    api.answers += [page(**{"continue": "next"}), answer]
    with pytest.raises(DriverError):
        await driver.observe([Handle(TAG, TAG, "default")])


async def test_a_job_that_the_watch_has_not_shown_is_not_gone(api, driver):
    made = {"metadata": {"uid": "1"}}
    api.answers += [page(), (201, made), (201, made), (200, made), page(pod(tag=f"{TAG}2"))]
    await driver.observe([])
    handle = await driver.submit(job())
    assert [one.handle for one in await driver.observe([handle])] == [handle]
    anothers = Handle(f"{TAG}2", f"{TAG}2", "default")
    assert [one.handle for one in await driver.observe([anothers])] == [anothers]


async def test_a_submit_with_no_clear_answer_is_no_refusal(api, driver):
    api.answers.append((504, "Timeout"))
    with pytest.raises(DriverError) as failure:
        await driver.submit(job())
    assert not isinstance(failure.value, RefusedError)


@pytest.mark.parametrize(("waits", "error"), [("false", QuotaError), ("true", TryLaterError)])
async def test_a_queue_waits_for_a_quota_only_if_it_says_so(api, tmp_path, waits, error):
    queue = f'image = "python:3"\nwait_for_quota = {waits}'
    driver = driver_from(tmp_path, "kubernetes", queue, 'kubeconfig = "kubeconfig"')
    said = "exceeded quota: two, requested: pods=1, used: pods=2, limited: pods=2"
    api.answers.append((403, {"message": said}))
    with pytest.raises(error, match=said):
        await driver.submit(job())


async def test_a_renewed_credential_is_taken_up(api, driver, tmp_path):
    api.answers += [*[(401, {"message": "Unauthorized"})] * 2, page()]
    with pytest.raises(DriverError, match="does not accept"):
        await driver.observe([])
    sign_in(tmp_path, api, {"token": "second\n"})
    assert await driver.observe([]) == []
    assert [call["token"] for call in api.calls] == ["Bearer first"] * 2 + ["Bearer second"]


async def test_a_pod_whose_secret_could_not_be_made_is_no_job(api, driver):
    gated = pod(gated=True)
    api.answers += [(201, gated), (500, "webhook failed"), page(), page(gated)]
    with pytest.raises(DriverError, match="webhook failed"):
        await driver.submit(job())
    assert await driver.observe([]) == []


async def test_a_plugin_is_run_again_only_when_its_credential_is_refused(api, driver, tmp_path):
    user = write_plugin(tmp_path, token="first", expirationTimestamp="2120-01-01T00:00:00Z")
    user["exec"]["provideClusterInfo"] = True
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    sign_in(tmp_path, api, user, extensions=[extension])
    api.answers += [page(), page(), (401, {}), page(), page()]
    await driver.hosts()
    write_plugin(tmp_path, token="second")
    await driver.hosts()
    assert [call["token"] for call in api.calls] == ["Bearer first"] * 3 + ["Bearer second"] * 2
    cluster = {"server": f"http://127.0.0.1:{api.server_port}", "config": {"audience": "a"}}
    spec = {"interactive": False, "cluster": cluster}
    assert plugin_runs(tmp_path) == [{"apiVersion": V1, "kind": "ExecCredential", "spec": spec}] * 2


async def test_an_expired_credential_is_renewed_and_a_failure_to_is_waited_out(
    api, driver, tmp_path
):
    user = write_plugin(tmp_path, token="first", expirationTimestamp="2020-01-01T00:00:00Z")
    sign_in(tmp_path, api, user)
    api.answers += [page()] * 4
    await driver.hosts()
    (tmp_path / "plugin").write_text("#!/bin/sh\necho the provider is away >&2; exit 1")
    with pytest.raises(DriverError, match="exited with 1: the provider is away") as failure:
        await driver.hosts()
    assert not isinstance(failure.value, RefusedError)
    write_plugin(tmp_path, token="second")
    await driver.hosts()
    assert api.calls[-1]["token"] == "Bearer second"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": "./nonesuch", "installHint": "Ask Ops."}, "cannot run .*nonesuch.*Ask Ops"),
        ({"command": "echo", "args": ["the-secret"]}, "printed no ExecCredential"),
        ({}, "no certificate with its key"),
        ({"apiVersion": "v9"}, "`apiVersion` v9"),
        ({"interactiveMode": "Always"}, "`interactiveMode`"),
    ],
)
async def test_a_plugin_that_cannot_work_says_why(api, driver, tmp_path, keys, words):
    plugin = write_plugin(tmp_path, clientKeyData="the-secret")["exec"]
    sign_in(tmp_path, api, {"exec": plugin | keys})
    with pytest.raises(RefusedError, match=words) as refusal:
        await driver.hosts()
    assert "the-secret" not in str(refusal.value)


async def test_a_ca_with_no_key_identifiers_is_trusted_for_its_names_alone(
    api, driver, tmp_path, monkeypatch
):
    ca = serve_with_old_ca(api, tmp_path, monkeypatch)
    cluster = {"server": f"https://127.0.0.1:{api.server_port}", "certificate-authority": ca.name}
    write_kubeconfig(tmp_path, cluster | {"tls-server-name": "other"}, {})
    with pytest.raises(RefusedError, match="mismatch"):
        await driver.observe([])
    write_kubeconfig(tmp_path, cluster | {"tls-server-name": "localhost"}, {})
    api.answers.append(page())
    assert await driver.observe([]) == []


@pytest.mark.parametrize("where", ["kubeconfig", "environment"])
async def test_calls_go_through_the_proxy(api, driver, tmp_path, monkeypatch, where):
    proxy = f"http://127.0.0.1:{api.server_port}"
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        cluster = {"server": f"http://127.0.0.1:{not_listening.getsockname()[1]}"}
        if where == "kubeconfig":
            cluster["proxy-url"] = proxy
        else:
            monkeypatch.setenv("no_proxy", "")
            monkeypatch.setenv("http_proxy", proxy)
        write_kubeconfig(tmp_path, cluster, {})
        api.answers.append(page())
        assert await driver.observe([]) == []


async def test_inside_a_pod_the_service_account_is_used(api, tmp_path, monkeypatch):
    serve_with_old_ca(api, tmp_path, monkeypatch).rename(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("mounted")
    (tmp_path / "namespace").write_text("own")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "localhost")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.server_port))
    mounted = KubeConfig.from_service_account(tmp_path)
    monkeypatch.setattr(KubeConfig, "from_service_account", lambda: mounted)
    api.answers.append(page())
    inside = Api(Options())
    assert (await inside.list_nodes(), await inside.namespace("")) == ([], "own")
    assert api.calls[0]["token"] == "Bearer mounted"
