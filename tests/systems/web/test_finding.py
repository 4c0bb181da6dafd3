"""Finding one's way in the dashboard, and keeping one's place."""

import http.server
import json
import re
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.web.visiting import PRETEND, visit

QUEUES = f"""{PRETEND}
hosts = 200
[clusters.sim.queues.big]
[clusters.sim.queues.big-gpu]
[clusters.sim.queues.full]
total_nodes = 1
[clusters.here]
driver = "local"
"""


def test_nodes_are_found_and_the_place_is_kept(own_service, new_page):
    with own_service(config=f'default_queue = "sim/big"\n{QUEUES}').client() as client:
        many = client.request_workers("many", 1200, command=["true"], queue="sim/big").nodes
        other = client.request_worker("other", command=["true"], queue="sim/big-gpu")
        page = new_page(client.create_dashboard_link().url)
        ids, search = page.locator("td.mono a"), page.get_by_role("searchbox")
        search.fill(many[1].id)
        expect(ids.first).to_have_text(many[1].id)
        search.fill("Other")
        expect(ids).to_have_text([other.id])
        search.fill("")

        scrolled = "document.getElementById('view').scrollTop"
        page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text("101 to 200")
        assert page.evaluate(scrolled) == 0
        page.evaluate(f"{scrolled} = 500")
        page.locator("#apps").get_by_role("link", name="many").click()
        expect(page.locator(".pager")).to_contain_text("1 to 100 of 1,200")
        assert page.evaluate(scrolled) == 0

        page.locator("#apps").get_by_role("link", name="other").click()
        expect(ids).to_have_text([other.id])
        ids.focus()
        newer = client.request_worker("other", command=["true"], queue="sim/big-gpu")
        expect(ids).to_have_text([newer.id, other.id])
        expect(ids.last).to_be_focused()

        client.request_worker("first", command=["true"], queue="sim/full")
        for number in range(7):
            client.request_workers(f"waits{number}", command=["true"], queue="sim/full")
        client.request_workers("crash", command=["false"], queue="here/default")
        page.get_by_role("link", name="All apps").click()
        expect(page.locator(".card").first).to_contain_text(re.compile("1 failed.*crash on"))
        page.get_by_role("link", name=re.compile(r"^6 of \d+$")).click()
        expect(page.locator(".card").filter(has_text="waits")).to_have_count(7)
        for text, count in (("failed", 1), ("waiting_for_quota", 7)):
            search.fill(text)
            expect(ids).to_have_count(count)

        page.get_by_role("link", name="queues").click()
        page.get_by_role("link", name="sim", exact=True).click()
        expect(page.locator("td.mono").nth(10)).to_have_text(re.compile("host-1[01]$"))
        page.get_by_role("link", name="sim/big", exact=True).click()
        expect(page.locator(".pager")).to_contain_text("of 1,200 nodes")


@pytest.mark.parametrize(
    ("view", "text"), [("events", "then rest"), ("queues", "local/default"), ("service", "Replica")]
)
def test_a_phone_shows_each_record_whole(client, app, new_page, view, text):
    client.publish_event(app, "test.long", message=f"{'word ' * 30}run `this one`, then rest")
    page = new_page(client.create_dashboard_link().url, viewport={"width": 360, "height": 700})
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator("#view .records").first).to_contain_text(text)
    beyond = "cells => cells.filter(one => one.getBoundingClientRect().right > innerWidth).length"
    assert page.locator("#view td").evaluate_all(beyond) == 0
    overlaps = """cells => cells.filter(one => {
        const name = getComputedStyle(one, "::before");
        return parseFloat(name.width) > -parseFloat(name.marginLeft);
    }).length"""
    assert page.locator("#view td").evaluate_all(overlaps) == 0
    if view == "events":
        expect(page.locator("td.prose code").filter(has_text="this one")).to_have_text("this one")


def test_an_app_that_the_token_may_not_read_shows_the_refusal_alone(service, client, app, new_page):
    client.request_workers(app, command=["true"])
    with service.client(token=client.create_token(app, "read", app=app).token) as reader:
        page = new_page(reader.create_dashboard_link().url)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.evaluate("location.hash = 'app=another'")
    expect(page.locator("#page")).to_have_text(re.compile("^\\s*The credential is for the app"))
    expect(page.locator("tbody tr, #banner:visible")).to_have_count(0)


def test_a_page_outlasts_an_answer_that_it_cannot_draw(client, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(client.create_dashboard_link().url)
        expect(page.locator("#pulse")).to_have_text("live")
        with page.expect_event("pageerror"):
            page.route("**/overview?*", lambda route: route.fulfill(json={}), times=1)
        page.wait_for_event("response", lambda answer: "/overview" in answer.url)
        expect(page.locator("#pulse")).to_have_text("live")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_page_outlasts_a_restart_and_tells_a_stranger_on_the_port_nothing(
    own_service, new_page, end
):
    heard = set()

    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_GET(self, status=401):
            heard.add(self.headers["Authorization"].removeprefix("Bearer "))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"replica": "r-1", "proof": "0" * 64}).encode())

        def do_POST(self):
            self.do_GET(200)

    service = own_service(config=PRETEND)
    with service.client() as client:
        node = client.request_worker("demo", command=["true"])
        page = new_page(client.create_dashboard_link().url)
    page.get_by_role("link", name=node.id).click()
    expect(page.locator("#detail h1")).to_contain_text(node.id)
    place, port = page.url, urlsplit(service.http).port

    getattr(service, end)()
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Stranger) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            expect(page.get_by_role("alert")).to_contain_text("Another program has the service's")
        finally:
            server.shutdown()
    service.start()
    assert [visit(service, "/internal/overview", one).status for one in heard] == [401, 401]
    expect(page.locator("#pulse")).to_have_text("live")
    assert page.url == place

    with service.client() as client:
        tab = page.context.new_page()
        tab.goto(client.create_dashboard_link().url)
    expect(tab.locator("#detail h1")).to_contain_text(node.id)
