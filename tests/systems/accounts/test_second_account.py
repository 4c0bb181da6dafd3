"""Promise 10, against a second Unix account. Acting as root shows that each check can fail."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.access.world import APP, CONFIG, ENV_VALUE, World, stored
from tests.support import eventually, is_running
from watchbill import Client, WatchbillError
from watchbill_server.access.certificates import new_authority, new_server_certificate
from watchbill_server.records.records_pb2 import Installation
from watchbill_server.testing import Service

NEIGHBOUR = [sys.executable, Path(__file__).with_name("neighbour.py")]


@pytest.fixture
def folder():
    """Open to all, as many home folders are. pytest's own would hide everything by itself."""
    assert os.geteuid() == 0, "Run `make test-accounts` as root: it acts as a second account."
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="watchbill-accounts-") as name:
        os.chmod(name, 0o755)
        Path(name, "state").mkdir()
        yield Path(name)
    os.umask(umask)


@pytest.fixture
def world(folder, tmp_path):
    with Service(folder, config=CONFIG) as service, service.client() as client:
        yield World(service, client, tmp_path)


def act(account, action, *arguments):
    return subprocess.check_output([*NEIGHBOUR, account, action, *arguments])


def processes_of(service):
    serve = psutil.Process(service.pid)
    return [serve, *serve.children(recursive=True)]


def installation_of(service):
    return Installation.FromString(stored(service)["watchbill/private/installation/only"])


def test_it_cannot_read_a_credential(world, folder):
    service, installation = world.service, installation_of(world.service)
    paths = [path for path in folder.rglob("*") if path.is_file()]
    for process in processes_of(service):
        paths += [f"/proc/{process.pid}/{name}" for name in ("cmdline", "environ")]
    secrets = [service.token.encode(), world.tokens["node"].encode(), ENV_VALUE.encode()]
    secrets += [installation.ca_key, installation.signing_key]

    by_root, by_nobody = act("root", "read", *paths), act("nobody", "read", *paths)
    assert all(secret in by_root for secret in secrets)
    assert b"Serving on" in by_nobody
    assert b"watchbill.runner" in by_nobody
    assert [s for s in (*secrets, world.tokens["job"].encode()) if s in by_nobody] == []


def test_it_cannot_reach_the_store(world):
    service, processes = world.service, processes_of(world.service)
    [etcd] = [process for process in processes if process.name() == "etcd"]
    sockets = {one.laddr for one in etcd.net_connections("unix")} - {""}
    assert sockets == {"client:0", "peer:0"}
    home = service.state_dir / "etcd"
    held = [fd for fd in Path(f"/proc/{service.pid}/fd").iterdir() if fd.resolve() == home]
    ways = [f"{way}/{name}" for way in (home, f"/proc/{etcd.pid}/cwd", *held) for name in sockets]

    assert set(act("root", "connect", *ways).splitlines()) == {b"Success"}
    assert set(act("nobody", "connect", *ways).splitlines()) == {b"Permission denied"}
    ports = {
        one.laddr.port
        for process in processes
        for one in process.net_connections("inet")
        if one.status == psutil.CONN_LISTEN
    }
    assert ports == {int(one.rpartition(":")[2]) for one in (service.address, service.http)}


@pytest.mark.parametrize("tls", [True, False])
def test_its_server_on_the_freed_port_is_not_trusted(world, folder, monkeypatch, tls):
    service = world.service
    # All that is public is the same: the CA's name, and the names in the certificate.
    authority = new_authority(installation_of(service).id)
    pair = new_server_certificate(authority, ["127.0.0.1", "localhost"], 3600)
    (folder / "its.pem").write_bytes(pair.key + pair.certificate)
    (folder / "its-ca.pem").write_bytes(authority.certificate)
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(service.state_dir))
    watch = world.client.watch_nodes(APP)
    next(watch)
    service.stop()

    command = [*NEIGHBOUR, "nobody", "listen", service.address, *[folder / "its.pem"] * tls]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == b"listening\n"
        with Client() as client, pytest.raises(WatchbillError) as raised:
            client.get_status()
        assert raised.value.reason == ("CERTIFICATE_UNTRUSTED" if tls else "TLS_MISMATCH")
        assert next(watch).stale

        trust = {"ca": folder / "its-ca.pem"} if tls else {"insecure": True}
        with Client(token="worthless", **trust) as client, pytest.raises(WatchbillError):
            client.get_status()
        heard, _ = neighbour.communicate()
    assert set(heard.splitlines()) == {b"Bearer worthless"}

    service.start()
    assert is_running(world.node.pid)
    eventually(lambda: not next(watch).stale)
    watch.close()
    assert b"".join(chunk.data for chunk in world.client.stream_logs(world.node.id)) == b"started\n"
