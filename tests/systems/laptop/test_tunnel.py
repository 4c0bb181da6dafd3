"""`connect` and `forward`, with real ssh, sshd and Slurm. The tests share one personal service."""

import json
import os
import pty
import re
from pathlib import Path

import psutil
import pytest
import trustme

from tests.access.test_certificates import FILES, install
from tests.support import HTTP_SERVER
from tests.systems.batch.machines import HOME, as_root
from tests.systems.batch.user import until
from tests.systems.laptop import hosts

MANUAL = (Path(__file__).parents[3] / "docs/laptop.md").read_text()
_CLIENT = """
import sys
from watchbill import Client
with Client() as client:
    print(client.get_status().replicas[0].host, flush=True)
    input()
    print(len(client.list_nodes("demo")))
"""
_XDS = """
import grpc
from concurrent.futures import ThreadPoolExecutor
from watchbill import Client
server = grpc.server(ThreadPoolExecutor(1))
address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
server.start()
with Client() as client, client.register("near", address, role="worker", state="ready"):
    grpc.channel_ready_future(grpc.insecure_channel("xds:///near")).result(60)
"""
_DASK = """
import sys
from watchbill import ConfigurationError
from watchbill.integrations.dask import SLURMCluster, WatchbillCluster
for make in (
    lambda: WatchbillCluster(1),
    lambda: WatchbillCluster(1, scheduler_options={"host": "tcp://127.0.0.1:8786"}),
    lambda: SLURMCluster(n_workers=1, cores=1, memory="1GB"),
):
    try:
        make()
    except ConfigurationError as error:
        print(error)
with WatchbillCluster(scheduler_options={"host": sys.argv[1]}):
    pass
"""


def remote_ends():
    return [one for one in psutil.process_iter(["cmdline"]) if "remote-end" in one.info["cmdline"]]


def test_the_manuals_session(laptop, scheduler):
    session = re.search(r"```console\n(.*?)```", MANUAL, re.DOTALL)[1].replace("me@", "")
    connect, request, forward, dashboard, disconnect = (
        line.split()[2:] for line in session.splitlines() if line.startswith("$ ")
    )
    before = hosts.logins()
    assert "service on login, through ssh://login.example.edu" in laptop.watchbill(*connect)
    assert "ssh://login.example.edu" in laptop.watchbill("status")
    assert json.loads(laptop.watchbill("status", "--json"))["tunnel"] == "ssh://login.example.edu"
    laptop.watchbill(*request)
    assert len(scheduler.running()) == 3

    proxy, url = laptop.forward(*forward[1:])
    assert url == "http://127.0.0.1:8000"
    # The laptop's folder exists on the compute hosts too, and yet the nodes list the home folder.
    assert ".ssh/" in laptop.get(url)
    assert "port is in use" in laptop.watchbill(*forward, status=1)

    link = laptop.watchbill(*dashboard).strip()
    assert "ssh -N" not in laptop.remarks
    assert "<title>" in laptop.get(link)
    assert hosts.logins() == before + 1
    for file in laptop.home.rglob("client.json"):
        assert file.stat().st_mode & 0o077 == 0

    laptop.watchbill(*disconnect)
    assert proxy.wait(60) == 0
    until(lambda: not remote_ends())
    assert "no service is configured" in laptop.watchbill("ls", status=1)
    assert len(scheduler.running()) == 3
    laptop.watchbill("connect", "login")
    assert "released 3 nodes" in laptop.watchbill("down", "demo")


@pytest.mark.slow
def test_everything_comes_back_after_the_network_was_away(laptop, scheduler):
    laptop.watchbill("connect", "ssh://login")
    node = json.loads(laptop.watchbill("request", "demo", "--json", "--", *HTTP_SERVER))["id"]
    dashboard = laptop.watchbill("dashboard").partition("#")[0]
    to_app, app_url = laptop.forward("demo", "--listen=127.0.0.1:0")
    to_node, node_url = laptop.forward(node, "--listen=127.0.0.1:0")
    program = laptop.start("python", "-c", _CLIENT, stdin=-1)
    assert program.stdout.readline() == "login\n"
    with hosts.offline():
        until(lambda: "is down" in laptop.watchbill("ls", status=1))
        assert "ssh://login" in laptop.remarks
        assert "watchbill connect" in laptop.remarks
    for url in (dashboard, app_url, node_url):
        until(lambda url=url: laptop.get(url))
    assert program.communicate("\n") == ("1\n", "")

    to_app.kill()
    until(lambda: not laptop.get(app_url))
    laptop.watchbill("down", "demo")
    assert f"{node} has ended" in to_node.communicate(timeout=60)[1]
    assert to_node.returncode == 1


def test_a_second_factor_is_asked_for_once_and_never_in_the_background(laptop):
    def connect(*words):
        keyboard, terminal = pty.openpty()
        command = ("sh", "-c", 'exec "$@" <"$0"', os.ttyname(terminal), "watchbill", "connect")
        process = laptop.start(*command, *words)
        shown = b""
        while b"password:" not in shown:
            shown += os.read(keyboard, 1024)
        os.write(keyboard, f"{hosts.PASSWORD}\n".encode())
        assert "Commands now go" in process.communicate(timeout=120)[0]
        os.close(keyboard)
        os.close(terminal)

    connect("ssh://guarded")
    laptop.watchbill("connect")
    assert "healthy" in laptop.watchbill("status")
    assert hosts.logins("password") == 1
    laptop.cut_connection()
    with as_root():
        until(lambda: not laptop.processes())
    assert "watchbill connect" in laptop.watchbill("status", status=1)
    connect()
    assert "healthy" in laptop.watchbill("status")
    assert "Failed password" not in (hosts.FOLDER / "login.log").read_text()


def test_nothing_of_the_laptop_is_sent_along(laptop, scheduler):
    laptop.watchbill("connect", "ssh://login")
    assert "--env NAME" in laptop.watchbill("request", "a", "--export-env", "--", "env", status=2)
    assert "~/src" in laptop.watchbill("request", "a", "--cwd", "src", "--", "pwd", status=2)
    file = laptop.home / "app.toml"
    file.write_text('name = "a"\n[worker]\ncommand = ["sh", "-c", "pwd; echo $MINE"]\ncwd = "src"')
    assert "~/src" in laptop.watchbill("up", file, status=2)
    file.write_text(file.read_text().removesuffix('cwd = "src"'))
    assert str(laptop.home) not in laptop.watchbill("up", file, "--json")
    request = ("request", "a", "--json", "--no-wait", "--env=MINE")
    node = json.loads(laptop.watchbill(*request, env={"MINE": "passed"}))["id"]
    laptop.watchbill("wait", node)
    assert laptop.watchbill("logs", node) == f"{HOME}\npassed\n"
    laptop.watchbill("down", "a")


def test_a_dask_scheduler_that_workers_cannot_reach_is_refused(laptop, scheduler):
    laptop.watchbill("connect", "ssh://login")
    refusals = laptop.run("python", "-c", _DASK, hosts.LAPTOP_IP)
    assert refusals.count("run this program on the cluster") == 3
    assert "cannot reach" not in laptop.remarks
    laptop.run("python", "-c", _DASK, hosts.LAPTOP_HOME_IP)
    assert f"cannot reach Dask's scheduler at {hosts.LAPTOP_HOME_IP}" in laptop.remarks
    assert not scheduler.jobs()


def test_xds_goes_through_the_tunnel_unless_the_certificate_is_the_sites(laptop, tmp_path):
    laptop.watchbill("connect", "ssh://login")
    bootstrap = laptop.watchbill("xds-bootstrap")
    assert "call the members directly" in laptop.remarks
    laptop.run("python", "-c", _XDS, env={"GRPC_XDS_BOOTSTRAP_CONFIG": bootstrap})
    laptop.watchbill("disconnect")

    install(tmp_path, trustme.CA())
    (config := tmp_path / "site.toml").write_text(FILES.format(tmp_path))
    site = f"env -u SLURM_CONF WATCHBILL_STATE_DIR={tmp_path}/site watchbill"
    laptop.watchbill("connect", "ssh://login", "--remote-command", site)
    laptop.watchbill("stop")
    laptop.watchbill("start", "--config", config)
    assert "`watchbill forward APP`" in laptop.watchbill("xds-bootstrap", status=1)
    assert "xds-" not in laptop.watchbill("token", "list")
    laptop.watchbill("stop")


def test_another_login_host_serves_unless_it_cannot_reach_the_service(laptop, tmp_path):
    laptop.watchbill("connect", "ssh://login")
    assert "`watchbill disconnect` first" in laptop.watchbill("connect", "login2", status=1)
    laptop.watchbill("disconnect")
    assert "service on login, through ssh://login2" in laptop.watchbill("connect", "ssh://login2")
    assert "healthy" in laptop.watchbill("status")
    assert "watchbill connect" in laptop.watchbill("dashboard", status=1)
    laptop.watchbill("disconnect")

    # With no scheduler, a service stays on loopback.
    other = f"--remote-command=env -u SLURM_CONF WATCHBILL_STATE_DIR={tmp_path}/other watchbill"
    laptop.watchbill("connect", "ssh://login", other)
    assert "Nodes will run on login itself" in laptop.remarks
    laptop.watchbill("disconnect")
    assert "`watchbill connect ssh://login`" in laptop.watchbill(
        "connect", "ssh://login2", other, status=1
    )

    laptop.watchbill("connect", "ssh://login", other)
    laptop.watchbill("stop")
    assert "service does not answer" in laptop.watchbill("ls", status=1)
    laptop.watchbill("start", "--listen=127.0.0.1:7411")
    assert "127.0.0.1:7411" in laptop.watchbill("status")
    laptop.watchbill("stop")


_OLDER = "import watchbill.cli.group as g; g._HIDDEN.clear(); from watchbill.cli import main"
_NEWER = "import watchbill.cli.ssh.remote as r; r.PROTOCOL = '9'; from watchbill.cli import main"


@pytest.mark.parametrize(
    ("destination", "command", "cause", "cure"),
    [
        ("login", "PATH=/bin watchbill", "was not found", "--remote-command"),
        ("login", f'python -c "{_OLDER}; main()"', "does not fit", "same release"),
        ("login", f'python -c "{_NEWER}; main()"', "does not fit", "same release"),
        ("login", "true", "gave no answer", "must end with watchbill"),
        ("login", "HOME='{home}' watchbill", "shares its state folder", "WATCHBILL_STATE_DIR"),
        ("strict", "echo Welcome; watchbill", "forbids port forwarding", "AllowTcpForwarding"),
        ("nobody@login", "watchbill", "Permission denied", "`ssh -l nobody login`"),
        ("login:9", "watchbill", "Connection refused", "`ssh -p 9 login`"),
    ],
    ids=["missing", "older", "newer", "other", "shared", "forbidden", "denied", "closed"],
)
def test_a_failure_names_its_cure_and_leaves_nothing(laptop, destination, command, cause, cure):
    command = command.replace("{home}", str(laptop.home))
    said = laptop.watchbill("connect", destination, "--remote-command", command, status=1)
    assert cause in said
    assert cure in said
    assert not list(laptop.home.rglob("tunnel"))
    with as_root():
        until(lambda: not laptop.processes())
