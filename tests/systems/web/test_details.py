"""What the dashboard shows of one node, set or app."""

import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.support import run_cli

TERMINAL = (
    "\x1b]0;title\x07\x1b(B\x1b[31mred\x1b[m "
    "\x1b]8;;http://a.test\x1b\\link\x1b]8;;\x1b\\ ab\bc\r\n"
    "10% of many\r50%\x1b[K\r99%\r"
)
BUSY = """
import itertools, time
for number in range(20000):
    print(f"line {number:05} of the start")
for number in itertools.count():
    print(f"busy {number} {'.' * 900}", flush=True)
    time.sleep(0.02)
"""


def polls(page, count):
    for _ in range(count):
        page.wait_for_event("response", lambda answer: "/overview" in answer.url)


def test_output_shows_as_on_a_terminal(client, app, new_page):
    client.request_workers(app, command=["sh", "-c", 'printf %s "$0"; exit 3', TERMINAL])
    page = new_page(client.create_dashboard_link().url)
    card = page.locator(".card").filter(has_text=app)
    expect(card.locator("samp")).to_have_text("99%")
    card.click()
    expect(page.locator("#log")).to_have_text("red link ac\n99%")
    expect(page.locator("#log [data-colour]")).to_have_text("red")
    expect(page.locator("#log [data-colour]")).to_have_css("color", "rgb(185, 43, 43)")
    expect(page.locator("#detail dd pre")).to_contain_text("""sh -c 'printf %s "$0"; exit 3'""")
    shown = page.locator("#detail dd pre").text_content()
    assert shown.replace("\n", "").isprintable()
    assert subprocess.run(["bash", "-c", shown], capture_output=True).stdout == TERMINAL.encode()


def test_a_busy_log_holds_still_and_is_searched_and_saved_whole(client, app, new_page):
    command = [sys.executable, "-c", BUSY]
    node = client.request_worker(app, command=command, cpu=0.5, memory_bytes=200 * 2**20)
    page = new_page(client.create_dashboard_link().url)
    page.get_by_role("link", name=node.id).click()
    log = page.locator("#log")
    expect(log).to_contain_text("busy")
    for hold, let_go in [
        ("log => log.scrollTo(0, 100)", "log => log.scrollTo(0, log.scrollHeight)"),
        ("log => getSelection().selectAllChildren(log.lastChild)", "() => getSelection().empty()"),
    ]:
        seen = "log => [log.scrollTop, log.textContent, String(getSelection())]"
        before = log.evaluate(f"log => (({hold})(log), ({seen})(log))")
        polls(page, 3)
        assert log.evaluate(seen) == before
        log.evaluate(let_go)
        expect(log).not_to_have_text(before[1])

    expect(page.locator("figcaption")).to_have_text(
        [re.compile(r"CPU [\d.]+ of 0.5 asked"), re.compile(r"Memory [\d.]+ MiB of 200 MiB asked")]
    )
    page.get_by_label("Search the log").fill("LINE 19007")
    page.locator("#found").get_by_role("link", name="line 19007 of the start").click()
    expect(log.locator("span").first).to_have_text("line 19007 of the start")
    page.get_by_role("link", name="Start", exact=True).click()
    expect(log.locator("span").first).to_have_text("line 00000 of the start")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    start = "".join(f"line {number:05} of the start\n" for number in range(20000))
    assert download.value.path().read_text().startswith(f"{start}busy 0 ")
    client.release_worker(app, node.id)


def test_a_node_that_has_ended_shows_what_it_used_against_what_it_asked_for(client, app, new_page):
    command = [sys.executable, "-c", "held = b'x' * 2**26; exit(3)"]
    [node] = client.request_workers(app, command=command, cpu=0.5, memory_bytes=2**28).nodes
    page = new_page(client.create_dashboard_link().url)
    page.locator(".card").filter(has_text=f"{app} on").filter(has_text="1 failed").click()
    expect(page.locator("#detail h1")).to_contain_text(node.id)
    expect(page.locator("figcaption")).to_have_text(
        [re.compile(r"Mean CPU [\d.]+ of 0.5 "), re.compile(r"Peak memory [\d.]+ MiB of 256 MiB ")]
    )


def test_a_failed_sets_card_leads_to_the_rank_at_fault(service, client, app, new_page):
    command = ["sh", "-c", "[ {rank} = 1 ] || exec sleep 600; echo no luck; exit 3"]
    flags = ["-n", "3", "--together", "--ready", "tcp", "--cpu", "0.1"]
    run_cli(service, "request", app, *flags, "--", *command, check=False)
    page = new_page(client.create_dashboard_link().url)
    expect(page.locator("#apps a").filter(has_text=app)).to_contain_text("3 failed")
    page.locator(".card").filter(has_text=app).click()
    expect(page.locator("#log")).to_have_text("no luck")
    at_fault = page.locator("#detail h1 .mono").inner_text()
    page.locator("#detail dd").get_by_role("link").click()
    ranks = page.locator("#detail tbody tr")
    expect(ranks).to_contain_text(["set_failed", "exited_before_ready", "set_failed"])
    ranks.first.get_by_role("link").click()
    expect(page.locator(".why")).to_contain_text("Its set was freed")
    page.locator(".why").get_by_role("link", name=at_fault).click()
    expect(page.locator("#log")).to_have_text("no luck")


def test_attempts_say_how_each_ended(client, app, new_page):
    [node] = client.request_workers(
        app, command=["sh", "-c", "exit 3"], restart_on=["failed"], max_restarts=1
    ).nodes
    page = new_page(client.create_dashboard_link().url)
    page.get_by_role("link", name=node.id, exact=True).click()
    expect(page.locator("#attempts tbody td:last-child")).to_contain_text(["code 3", "code 3"])


def test_an_app_shows_its_health_update_and_versions(client, app, new_page):
    template = {"command": ["sleep", "600"], "count": 1, "cpu": 0.1}
    client.apply_app(app, workers={"web": template})
    page = new_page(client.create_dashboard_link().url)
    page.locator("#apps").get_by_role("link", name=app).click()
    rows = page.locator(".records tbody tr")
    expect(rows.first).to_contain_text("webhealthy1 of 1")
    client.apply_app(app, workers={"web": template | {"ready": "self"}})
    expect(rows).to_contain_text(["webupdating1 of 1", re.compile("^2on trial.*web: ready"), "up"])
    client.delete_app(app)
