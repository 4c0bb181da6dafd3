import http.server
import re
import sys
import threading

import pytest
from playwright.sync_api import expect

from tests.etcd_server import EtcdServer
from tests.support import run_cli
from tests.systems.pools.agents import POOL, Agent
from tests.web.visiting import PRETEND, redeem, visit

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
FAILS_ON_CUE = f"""
import os, sys, time
print({MARKUP!r}, flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
sys.exit("the disk is on fire")
"""


def test_a_worker_arrives_and_fails_and_its_log_says_why(service, client, app, new_page, tmp_path):
    link = run_cli(service, "dashboard").stdout.strip()
    page = new_page(link)
    asked = []
    page.on("request", lambda request: asked.append(request))
    expect(page.locator("#pulse")).to_have_text("live")
    assert "sign-in" not in page.url
    page.reload()

    node = client.request_worker(
        app, command=[sys.executable, "-c", FAILS_ON_CUE, f"{tmp_path}/go"]
    )
    row = page.get_by_role("row").filter(has_text=node.id)
    expect(row).to_contain_text("ready")
    row.get_by_role("link").click()
    expect(page.locator("#log")).to_have_text(MARKUP)

    (tmp_path / "go").touch()
    expect(row).to_contain_text("failed")
    expect(page.locator(".card").filter(has_text=app)).to_contain_text("the disk is on fire")
    expect(page.locator("#log")).to_have_text(f"{MARKUP}\nthe disk is on fire")
    expect(page.locator(".timeline li")).to_contain_text(
        ["pending", "submitted", "starting", "ready", "failed"]
    )
    assert page.locator("#page img, #page b").count() == 0
    assert all(request.url.startswith(f"{service.http}/") for request in asked)
    assert not any(service.token in f"{request.url} {request.headers}" for request in asked)

    expect(new_page(link).locator("#view")).to_contain_text("The link has been used")


def test_markup_in_a_label_a_reason_or_an_event_stays_text(service, client, app, new_page):
    page = new_page(client.create_dashboard_link().url)
    client.request_workers(app, command=["<b>absent"])
    client.publish_event(app, "test.markup", message=MARKUP, data={"<b>": MARKUP})
    with client.register(app, "127.0.0.1:1", labels={"note": MARKUP}):
        page.locator("#apps").get_by_role("link", name=app).click()
        expect(page.locator("#view")).to_contain_text(f"note={MARKUP}")
        expect(page.locator(".card")).to_contain_text("<b>absent")
        assert page.locator("#page img, #page b").count() == 0
    page.get_by_role("link", name="events").click()
    expect(page.locator("#view")).to_contain_text(f"{MARKUP}<b>={MARKUP}")
    assert page.locator("#page img, #page b").count() == 0


def test_a_pools_hosts_stay_current_and_lead_to_their_nodes(own_service, new_page, tmp_path):
    service = own_service(config=POOL)
    with service.client() as client:
        page = new_page(client.create_dashboard_link().url)
        page.get_by_role("link", name="queues").click()
        expect(page.locator("#view")).to_contain_text("watchbill join lab")
        with Agent(service, tmp_path / "host", "gpu1", "--cpu", 3) as agent:
            node = client.request_worker("demo", command=["sleep", "600"], queue="lab/default")
            host = page.get_by_role("row").filter(has_text="gpu1")
            expect(host).to_contain_text("2 of 3")
            client.drain_host("lab", "gpu1")
            expect(host).to_contain_text("unavailable draining")
            agent.stop()
            expect(host).to_contain_text("unavailable silent")
            host.get_by_role("link").click()
            expect(page.get_by_role("row").filter(has_text=node.id)).to_contain_text("gpu1")


def test_ten_thousand_nodes_are_explained_paged_and_searched(own_service, new_page):
    service = own_service(config=f"{PRETEND}[clusters.sim.queues.main]\ntotal_nodes = 2")
    with service.client() as client:
        page = new_page(client.create_dashboard_link().url)
        expect(page.locator("#view")).to_contain_text("No apps yet")
        client.request_workers("big", 10_000, command=["true"])
        expect(page.locator("#apps")).to_contain_text("2 ready, 9,998 waiting")
    expect(page.locator(".card").filter(has_text="waiting_for_quota")).to_contain_text(
        "total_nodes"
    )
    nodes = page.locator("tbody a")
    first = nodes.all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("101 to 200 of 10,000 nodes")
    assert len({*first, *nodes.all_inner_texts()}) == 200
    page.get_by_role("searchbox").press_sequentially(first[7])
    expect(nodes).to_have_text([first[7]])

    page.get_by_role("link", name="queues").click()
    expect(page.get_by_role("row").filter(has_text="dummy")).to_contain_text("2 of 2")
    free_cpus = page.get_by_role("row").filter(has_text="host-1").get_by_role("cell").nth(2)
    expect(free_cpus).to_have_text("6 of 8")


def test_a_queue_shows_its_warm_slots(own_service, new_page):
    config = '[clusters.here]\ndriver = "local"\n[clusters.here.queues.main]\nwarm = 1'
    with own_service(config=config).client() as client:
        client.request_worker("demo", command=["sleep", "600"])
        page = new_page(client.create_dashboard_link().url)
    page.get_by_role("link", name="queues").click()
    queue = page.get_by_role("row").filter(has=page.get_by_role("link", name="here/main"))
    expect(queue.get_by_role("cell").nth(7)).to_have_text("1 of 1")


def test_replicas_share_links_and_logs_and_say_when_they_are_stale(own_service, new_page, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        first, second = (own_service(args=["--etcd", etcd.url]) for _ in range(2))
        with first.client() as client:
            node = client.request_worker("demo", command=["sh", "-c", "echo hello; sleep 600"])
            link = client.create_dashboard_link()
        page = new_page(link.url.replace(first.http, second.http))
        page.get_by_role("link", name=node.id).click()
        expect(page.locator("#log")).to_have_text("hello")
        assert redeem(first, link).status == 401
        page.get_by_role("link", name="service").click()
        expect(page.locator("#view")).to_contain_text(re.compile(f"{first.address}.*healthy"))
        page.get_by_role("link", name="nodes").click()

        etcd.stop()
        expect(page.get_by_role("alert")).to_contain_text("out of touch with etcd")
        expect(page.locator("#view")).to_contain_text(node.id)
        paths = ("/healthz", "/readyz", "/discovery/prometheus", "/metrics")
        assert [visit(second, path, second.token).status for path in paths] == [200, 503, 503, 200]
        etcd.start()
        expect(page.locator("#pulse")).to_have_text("live")

        # Whoever takes the port after a crash hears this, while the replica's lease still runs.
        heard = page.evaluate("localStorage['watchbill-sign-in']")
        answers = [visit(one, "/internal/overview", heard).status for one in (first, second)]
        assert answers == [401, 200]
        second.kill()
        expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
        expect(page.locator("#view")).to_contain_text(node.id)
        first.stop()


@pytest.fixture
def other_site():
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_another_origin_reads_nothing_even_where_no_token_is_needed(
    own_service, new_page, other_site
):
    service = own_service(args=["--insecure"])
    page = new_page(run_cli(service, "dashboard").stdout.strip())
    expect(page.locator("#pulse")).to_have_text("live")
    read = "url => fetch(url).then(answer => answer.text(), () => 'blocked')"
    assert "watchbill_nodes" in page.evaluate(read, f"{service.http}/metrics")

    page.goto(other_site)
    for path in ("/metrics", "/discovery/prometheus", "/internal/overview"):
        assert page.evaluate(read, service.http + path) == "blocked"
    assert page.goto(f"{service.http.replace('127.0.0.1', 'rebound.test')}/metrics").status == 421
