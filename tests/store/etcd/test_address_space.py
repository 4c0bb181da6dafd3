import resource
import subprocess
import sys

import psutil
import pytest

from tests.services import patched
from tests.store.etcd.test_embedded import etcd_of
from tests.store.starting import refusal
from tests.support import run_cli
from watchbill_server.store.etcd.embedded import fitting_quota

GIB = 2**30


def limited(folder, size):
    """Variables that put every Python under the limit, with the malloc arenas of 128 cores."""
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({size}, {size}))"
    return patched(folder, everywhere=limit) | {"MALLOC_ARENA_MAX": "1024"}


def test_the_service_a_client_and_a_runner_fit_in_4_gib(own_service, tmp_path):
    service = own_service(warm=True, env=limited(tmp_path, 4 * GIB))
    command = [sys.executable, "-m", "watchbill", "request", "demo", "--", "sleep", "600"]
    subprocess.run(command, env=service.env, check=True)
    processes = [psutil.Process(service.pid), *psutil.Process(service.pid).children(recursive=True)]
    assert etcd_of(service) in processes
    assert {one.rlimit(resource.RLIMIT_AS)[0] for one in processes} == {4 * GIB}
    assert "quota is lowered to 921" in service.log()


def test_a_limit_that_is_too_low_is_named(tmp_path):
    assert "`ulimit -v` limits each process to 256" in refusal(
        tmp_path, env=limited(tmp_path, GIB // 4)
    )


def test_a_client_names_it_too(service, tmp_path):
    env = service.env | limited(tmp_path, 160 * 2**20)
    assert "`ulimit -v`" in run_cli(service, "status", env=env, check=False).stderr


@pytest.mark.parametrize(
    ("wanted", "limit", "quota"),
    [
        (2 * GIB, None, 2 * GIB),
        (2 * GIB, 2 * GIB, GIB * 9 // 20),
        (2 * GIB, 8 * GIB, GIB * 18 // 10),
        (GIB // 8, 4 * GIB, GIB // 8),
        # For exactly its default, etcd would map 10 GiB.
        (2 * GIB, 10 * GIB, 2 * GIB - 1),
    ],
)
def test_the_quota_fits_the_limit(wanted, limit, quota):
    assert fitting_quota(wanted, limit) == quota
