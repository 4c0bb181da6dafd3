"""What must hold while an etcd is at its quota."""

import subprocess

import psutil
import pytest

from tests.store import manual
from tests.support import SLEEP, eventually, is_running
from watchbill import ResourceExhaustedError
from watchbill_server.store.etcd_program import installed_etcd

QUOTA = f"--quota-backend-bytes={4 * 2**20}"


def embedded_ctl(service, *args, check=True, **options):
    return subprocess.run(
        [installed_etcd().with_name("etcdctl"), "--endpoints=unix://client:0", *args],
        cwd=service.state_dir / "etcd",
        capture_output=True,
        text=True,
        check=check,
        **options,
    )


def fill(ctl):
    """Overwrites one key until etcd refuses, so that history is all that fills it."""
    eventually(
        lambda: "space exceeded" in ctl("put", "filler", input="x" * 2**19, check=False).stderr
    )


def check_full_quota(etcd, service):
    with service.client() as client:
        node = client.request_worker("demo", command=SLEEP)
        member = client.register("demo", "127.0.0.1:1", state="ready")
        fill(etcd.ctl)

        with pytest.raises(ResourceExhaustedError, match=r"quota.*alarm disarm") as caught:
            client.request_worker("demo", command=SLEEP, request_id="refused")
        assert caught.value.reason == "STORE_FULL"
        assert [one.id for one in client.list_nodes(include_ended=True)] == [node.id]
        assert list(client.get_supervisors("demo").addresses) == [member.address]
        assert any("NOSPACE" in warning for warning in client.get_status().warnings)
        assert "reached its space quota" in service.log()
        assert [one.pid for one in psutil.Process(service.pid).children()] == [int(node.job_id)]

        (cure,) = manual.blocks("etcd.md", "Compaction and the quota")
        manual.run(cure, etcd.env)
        assert client.request_worker("demo", command=SLEEP, request_id="refused").state == "ready"
        assert client.get_node(node.id).state == "ready"
        assert is_running(node.pid)
