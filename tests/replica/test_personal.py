"""`watchbill start` and `stop` with no scheduler. tests/systems/batch has them with one."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

import watchbill
from tests.support import SLEEP, eventually, is_running, run_cli
from watchbill_server.testing import Service

PRETEND = '[clusters.pretend]\ndriver = "dummy"\n'


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A state folder and a PATH with no scheduler, for this process too."""
    (tmp_path / "bin").mkdir()
    for name in ("etcd", "sleep"):
        if found := shutil.which(name):
            (tmp_path / "bin" / name).symlink_to(found)
    # Closing it ends the processes that have this variable.
    env = {"PATH": str(tmp_path / "bin"), "WATCHBILL_TEST_SERVICE": str(tmp_path)}
    with contextlib.closing(Service(tmp_path, env=env)) as service:
        for name in (*env, "WATCHBILL_STATE_DIR"):
            monkeypatch.setenv(name, service.env[name])
        yield service


def pid_of(client):
    return client.get_status().replicas[0].pid


def on_another_host(home, *args):
    site = home.state_dir.parent / "site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'other'")
    return run_cli(home, *args, env={**home.env, "PYTHONPATH": str(site)})


def test_it_takes_its_addresses_and_its_log_from_the_config(home, tmp_path):
    (config := tmp_path / "site.toml").write_text(
        'listen = "127.0.0.2:0"\nhttp = "127.0.0.3:0"\nlog_format = "json"\nlog_level = "error"\n'
    )
    run_cli(home, "start", "--config", config)
    assert home.address.startswith("127.0.0.2:") and home.http.startswith("http://127.0.0.3:")
    run_cli(home, "token", "create", "unlogged", "--scope=read")
    run_cli(home, "stop")
    log = (home.state_dir / "service.log").read_text()
    assert json.loads(log.splitlines()[-1])["message"].startswith("Stopping")
    assert "unlogged" not in log


def test_it_starts_once_restarts_for_a_new_config_and_stops_from_anywhere(home, tmp_path):
    command = [sys.executable, "-m", "watchbill", "start"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = sorted(one.communicate()[0] for one in both)
    assert [one.returncode for one in both] == [0, 0]
    assert "neither Slurm, Grid Engine, PBS nor Torque" in first
    assert f"already runs on {socket.gethostname()}" in second
    assert home.address.startswith("127.0.0.1:")

    with watchbill.start() as client:
        node, pid = client.request_worker("demo", command=SLEEP), pid_of(client)
        assert os.getsid(pid) != os.getsid(0)
        config = tmp_path / "edited.toml"
        config.write_text("nonsense = 1")
        with pytest.raises(watchbill.InvalidArgumentError, match="unknown key 'nonsense'"):
            watchbill.start(config)
        with pytest.raises(watchbill.ConfigurationError, match="has no slurm cluster"):
            watchbill.start(scheduler="slurm")
        assert pid_of(client) == pid

        config.write_text('[clusters.local]\ndriver = "local"\n' + PRETEND)
        assert "Restarting" in run_cli(home, "start", "--config", config).stdout
        assert not is_running(pid)
        assert "already runs" in run_cli(home, "start", "--config", config).stdout
        assert [one.name for one in client.list_clusters()] == ["local", "pretend"]
        assert (client.get_node(node.id).state, client.get_node(node.id).incarnation) == (
            "ready",
            1,
        )
        pid = pid_of(client)

    assert (
        f"runs on {socket.gethostname()} (process {pid})" in on_another_host(home, "start").stdout
    )
    assert "leaves 1 node running or queued (demo: 1)" in on_another_host(home, "stop").stdout
    eventually(lambda: not is_running(pid))
    assert "Traceback" not in (home.state_dir / "service.log").read_text()


def test_it_ends_when_idle_and_not_while_in_use(home, tmp_path):
    (config := tmp_path / "config.toml").write_text(PRETEND)
    mark = home.state_dir / "personal" / "ends-when-idle"

    def stays():
        os.utime(mark, (0, 0))
        return not psutil.wait_procs([service], timeout=4)[0] and is_running(service.pid)

    with watchbill.start(config, idle_timeout=3) as client:
        # As if `start` were run all the time, until there is a node.
        os.utime(mark, (2**32, 2**32))
        service = psutil.Process(pid_of(client))
        node = client.request_worker("demo", command=SLEEP)
        assert stays()
        with contextlib.closing(client.watch_supervisors("demo")) as watch:
            next(watch)
            client.release_worker(node.id)
            assert stays()
    eventually(lambda: not is_running(service.pid))
    assert "with no live node" in (home.state_dir / "service.log").read_text()


def test_stop_leaves_alone_what_is_not_its_service(home, service):
    (folder := home.state_dir / "personal").mkdir(parents=True)
    with subprocess.Popen(SLEEP) as stranger:
        record = {"host": socket.gethostname(), "pid": stranger.pid, "process_start": 1}
        record.update(config="", digest="", drivers=[])
        (folder / "serving.json").write_text(json.dumps(record))
        said, is_alive = run_cli(home, "stop").stdout, stranger.poll() is None
        stranger.kill()
    assert (said, is_alive) == ("No service is running.\n", True)
    assert "started with `watchbill serve`" in run_cli(service, "stop", check=False).stderr
    assert is_running(service.pid)
    assert f"(process {service.pid})" in run_cli(service, "start", "--scheduler=local").stdout
