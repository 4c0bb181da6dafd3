"""The client, command line and runner, installed without the server."""

import json
from pathlib import Path

import psutil
import pytest

from tests.systems.packaging.installs import (
    NEWEST_PYTHON,
    OLDEST_PYTHON,
    PROJECT,
    Install,
    lower_bounds,
    pinned,
)
from watchbill_server.store.etcd.binary import installed_etcd
from watchbill_server.testing import Service

BOUNDS = lower_bounds(PROJECT["dependencies"])
APP_FILE = """
name = "from-a-file"
[worker]
command = ["sleep", "600"]
memory = "0.25 GiB"
walltime = "01:30:00"
"""


@pytest.fixture(scope="module", params=["oldest", "newest"])
def install(request, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "oldest":
        return Install(folder, OLDEST_PYTHON).add(wheel, *pinned(BOUNDS))
    return Install(folder, NEWEST_PYTHON).add("--upgrade", wheel)


@pytest.fixture(scope="module")
def service(install):
    """The checkout's service, whose runners start from the installed Python."""
    installed_etcd()
    site = install.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(f"import sys\nsys.executable = {str(install.python)!r}")
    with Service(install.folder, env={"PYTHONPATH": str(site)}) as service:
        yield service
        assert "Traceback" not in service.log(), service.log()


def test_the_bounds_suit_frameworks_that_cap_grpcio():
    assert (BOUNDS["grpcio"], BOUNDS["protobuf"]) == ("1.62", "4.25")


def test_it_has_none_of_the_servers_dependencies_and_says_how_to_get_them(install):
    server_only = lower_bounds(PROJECT["optional-dependencies"]["server"]).keys() - BOUNDS.keys()
    assert server_only.isdisjoint(install.versions())
    for command in ("serve", "demo"):
        done = install.run("watchbill", command, check=False)
        assert done.returncode == 1
        assert "[server]" in done.stderr
        assert "Traceback" not in done.stderr
    assert "request" in install.run("watchbill", "--help").stdout


def test_a_program(install, service):
    done = install.run("python", Path(__file__).with_name("program.py"), WATCHBILL_APP="demo")
    assert (done.stdout, done.stderr) == ("3 oops\n", "")


def test_the_command_line_and_the_runner(install, service):
    def watchbill(*words):
        return install.run("watchbill", *words).stdout

    (install.folder / "app.toml").write_text(APP_FILE)
    watchbill("up", "app.toml")
    node = json.loads(watchbill("request", "from-a-file", "--json"))
    assert (node["state"], node["memory_bytes"]) == ("ready", 2**28)
    loaded = [one.path for one in psutil.Process(int(node["job_id"])).memory_maps()]
    assert next(path for path in loaded if "cygrpc" in path).startswith(str(install.folder))
    assert node["id"] in watchbill("ls")
    assert node["id"] in watchbill("reconstruct", node["id"])
    assert service.address in watchbill("status")
    assert watchbill("run", "from-a-file", "--address", "127.0.0.1:1", "--", "echo", "hi") == "hi\n"
    watchbill("down", "from-a-file")

    (install.folder / "app.toml").write_text(APP_FILE.replace("memory", "memroy"))
    assert "did you mean 'memory'" in install.run("watchbill", "up", "app.toml", check=False).stderr
