"""Saves pictures of the dashboard into a folder, for a person to look over.

    PYTHONPATH=.envs/web tests/systems/web/box .venv/bin/python -m tests.systems.web.screenshots DIR

The README's is node-wide-light.png.
"""

import shutil
import sys

from playwright.sync_api import sync_playwright

from tests.support import HTTP_SERVER, eventually
from tests.systems.web.conftest import QUIET
from watchbill_server.testing import Service

CONFIG = """
[clusters.local]
driver = "local"
[clusters.sim]
driver = "dummy"
hosts = 3
gpus = 2
[clusters.sim.queues.cpu]
total_nodes = 12
max_cpu = 8
[clusters.sim.queues.gpu]
total_gpus = 16
max_walltime = "4h"
"""
CRASHES = (
    "import time; print('Loading shard 7', flush=True); time.sleep(2); open('shard-7.parquet')"
)
SIZES = {"wide": {"width": 1360, "height": 612}, "narrow": {"width": 390, "height": 800}}


def fill(client):
    client.request_workers("web", 2, command=HTTP_SERVER, queue="local/default")
    client.request_workers("etl", 20, command=["true"], queue="sim/cpu")
    client.request_workers("training", 8, command=["true"], queue="sim/gpu", gpus=1)
    node = client.request_worker(
        "training", command=["python3", "-c", CRASHES], queue="local/default"
    )
    eventually(lambda: client.get_node(node.id).state == "failed")
    return node


def main(folder):
    with Service(config=CONFIG) as service, service.client() as client, sync_playwright() as driver:
        program = shutil.which("chromium-headless-shell")
        page = driver.chromium.launch(executable_path=program, args=QUIET).new_page()

        def shoot(name, url):
            page.goto(url)
            page.wait_for_timeout(2000)
            for size, scheme in (("wide", "light"), ("wide", "dark"), ("narrow", "light")):
                page.set_viewport_size(SIZES[size])
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=f"{folder}/{name}-{size}-{scheme}.png")

        shoot("signed-out", service.http)
        shoot("empty", client.create_dashboard_link().url)
        with client.register("etl", "127.0.0.1:8786", state="ready", labels={"version": "2.1"}):
            node = fill(client)
            shoot("nodes", f"{service.http}/#")
            shoot("app", f"{service.http}/#app=etl")
            shoot("node", f"{service.http}/#node={node.id}")
            for view in ("queues&cluster=sim", "events", "service"):
                shoot(view.partition("&")[0], f"{service.http}/#view={view}")
        service.stop()
        shoot("stale", f"{service.http}/#")


if __name__ == "__main__":
    main(sys.argv[1])
