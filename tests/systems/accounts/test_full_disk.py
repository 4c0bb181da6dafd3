"""The state folder on a small file system of its own, which takes root to mount."""

import contextlib
import re
import subprocess

import pytest

from tests.store.filling import embedded_ctl
from tests.support import SLEEP, eventually, is_running, run_cli
from watchbill_server.testing import Service


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "state").mkdir()
    options = ["-t", "tmpfs", "-o", "size=200m,mode=700"]
    subprocess.run(["mount", *options, "tmpfs", tmp_path / "state"], check=True)
    yield tmp_path / "state"
    subprocess.run(["umount", "--lazy", tmp_path / "state"], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))


def test_it_is_named_and_the_service_recovers(disk):
    named = f"mounted at {disk}"
    with Service(disk.parent) as service, service.client() as client:
        node = client.request_worker("demo", command=SLEEP)
        fill(disk)
        # etcd has reserved some room, and may run on for a while.
        eventually(lambda: named in " ".join(client.get_status().warnings))
        with contextlib.suppress(AssertionError, subprocess.CalledProcessError):
            embedded_ctl(service, "put", "large", input="x" * 2**20)
        eventually(lambda: "started again in 2 s" in service.log())
        for command in (
            ["status"],
            ["doctor"],
            ["ls"],
            ["events"],
            ["request", "demo", "--", "true"],
        ):
            done = run_cli(service, *command, check=False)
            assert done.returncode == 1
            assert named in done.stdout + done.stderr, command
            assert "quorum" not in done.stdout + done.stderr
        ends = re.findall(r"etcd has exited.*", service.log())
        assert all(named in line for line in ends)
        assert re.findall(r"again in (\d+) s", "".join(ends))[:2] == ["1", "2"]

        (disk / "filler").unlink()
        eventually(lambda: client.get_status().store.healthy)
        assert client.request_worker("demo", command=SLEEP).state == "ready"
        assert client.get_node(node.id).state == "ready"
        assert is_running(node.pid)
        assert "Traceback" not in service.log()


@pytest.mark.parametrize("room", [0, 2**20], ids=["no room", "too little for etcd"])
def test_a_first_start_names_it_and_the_next_works(disk, room):
    (disk / "spare").write_bytes(bytes(room))
    fill(disk)
    (disk / "spare").unlink()
    service = Service(disk.parent)
    with pytest.raises(RuntimeError, match=f"mounted at {disk}"):
        service.start()
    (disk / "filler").unlink()
    with service, service.client() as client:
        assert client.get_status().store.healthy
