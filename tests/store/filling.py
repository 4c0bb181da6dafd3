import subprocess

from tests.support import eventually
from watchbill_server.store.etcd.binary import installed_etcd


def embedded_ctl(service, *args, check=True, **options):
    return subprocess.run(
        [installed_etcd().with_name("etcdctl"), "--endpoints=unix://client:0", *args],
        cwd=service.state_dir / "etcd",
        env={"ETCDCTL_COMMAND_TIMEOUT": "30s", "ETCDCTL_DIAL_TIMEOUT": "30s"},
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
