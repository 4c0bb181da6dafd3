import contextlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from tests.support import eventually, fetch, run_cli
from tests.web.visiting import visit

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
EXAMPLE = ROOT / "examples/prometheus"
WORKER = """
import sys, threading, prometheus_client
prometheus_client.Gauge("answer", "Of the worker.").set(42)
prometheus_client.start_http_server(int(sys.argv[2]), sys.argv[1])
threading.Event().wait()
"""


def promtool(*args, **options):
    done = subprocess.run(["promtool", *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def query(expression):
    with contextlib.suppress(OSError):
        answer = fetch("127.0.0.1:9090", f"/api/v1/query?query={quote(expression)}")
        return json.loads(answer)["data"]["result"]
    return None


def test_prometheus_discovers_and_scrapes_a_worker_as_the_manual_says(own_service, tmp_path):
    service = own_service(args=["--http=127.0.0.1:7480"])
    folder = shutil.copytree(EXAMPLE, tmp_path / "prometheus")
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("15s", "1s"))
    manual = (ROOT / "docs/monitoring.md").read_text()
    make_token, start = re.findall(r"^\$ (.*)", manual, re.MULTILINE)
    path = f"{Path(sys.executable).parent}:{service.env['PATH']}"
    subprocess.run(make_token, shell=True, check=True, cwd=folder, env=service.env | {"PATH": path})
    promtool("check", "config", config)

    # Debian's build would otherwise keep its data under /var/lib.
    prometheus = subprocess.Popen([*start.split(), "--storage.tsdb.path=data"], cwd=folder)
    try:
        with service.client() as client:
            command = [sys.executable, "-c", WORKER, "{host}", "{port}"]
            node = client.request_worker("demo", command=command)
        [series] = eventually(lambda: query("answer"), timeout=60)
        assert series["value"][1] == "42"
        expected = {"app": "demo", "role": "worker", "node_id": node.id, "instance": node.address}
        assert expected.items() <= series["metric"].items()
        eventually(lambda: query('watchbill_nodes{state="ready"} == 1'))
        promtool("check", "metrics", input=visit(service, "/metrics", service.token).text)
        run_cli(service, "down", "demo")
        eventually(lambda: query('watchbill_nodes{state="finished"} == 1'))
        assert visit(service, "/discovery/prometheus", service.token).json == []
    finally:
        prometheus.kill()
        prometheus.wait()


def test_each_alert_fires_when_it_should_and_names_real_metrics(service):
    promtool("test", "rules", HERE / "alert_cases.yml")
    rules, cases = (EXAMPLE / "alerts.yml").read_text(), (HERE / "alert_cases.yml").read_text()
    assert all(f"alertname: {name}" in cases for name in re.findall(r"alert: (\w+)", rules))
    exported = visit(service, "/metrics", service.token).text
    assert [name for name in re.findall(r"watchbill_\w+", rules) if name not in exported] == []
