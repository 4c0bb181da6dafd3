"""A pretend API on loopback, for the answers that a healthy one does not give."""

import asyncio
import http.server
import json
import queue
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.drivers.batch import TAG, driver_from, job
from tests.drivers.kubernetes.samples import pod
from watchbill_server.drivers import DriverError, Handle, JobState, RefusedError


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


def write_kubeconfig(folder, port, token):
    content = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "a", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(content))


@pytest.fixture
def api(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), PretendApi) as server:
        server.answers, server.calls, server.events = [], [], queue.Queue()
        write_kubeconfig(tmp_path, server.server_port, "first")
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


async def test_a_renewed_credential_is_taken_up(api, driver, tmp_path):
    api.answers += [*[(401, {"message": "Unauthorized"})] * 2, page()]
    with pytest.raises(DriverError, match="does not accept"):
        await driver.observe([])
    write_kubeconfig(tmp_path, api.server_port, "second")
    assert await driver.observe([]) == []
    assert [call["token"] for call in api.calls] == ["Bearer first"] * 2 + ["Bearer second"]


async def test_a_pod_whose_secret_could_not_be_made_is_no_job(api, driver):
    gated = pod(gated=True)
    api.answers += [(201, gated), (500, "webhook failed"), page(), page(gated)]
    with pytest.raises(DriverError, match="webhook failed"):
        await driver.submit(job())
    assert await driver.observe([]) == []
