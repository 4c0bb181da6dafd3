import contextlib
import itertools
import subprocess

import pytest

from tests.etcd_server import EtcdServer
from tests.systems.discovery.programs import BUILT, Program
from watchbill_server.store.etcd.binary import installed_etcd


@pytest.fixture(params=["3.4", "3.6"])
def version(request):
    return request.param


@pytest.fixture
def etcd_program(version):
    program = installed_etcd() if version == "3.4" else BUILT / "etcd"
    assert f"Version: {version}." in subprocess.check_output([program, "--version"], text=True)
    return program


@pytest.fixture
def own_etcd(tmp_path, etcd_program):
    """Starts etcds of each version in turn. Takes the arguments of EtcdServer."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            EtcdServer(tmp_path / f"etcd{next(numbers)}", program=etcd_program, **options)
        )


@pytest.fixture
def etcd(own_etcd):
    return own_etcd()


@pytest.fixture
def service(etcd, own_service):
    return own_service(args=["--etcd", etcd.url])


@pytest.fixture
def start(tmp_path):
    """Starts programs that end with the test. Takes the arguments of Popen."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(args, **options):
            program = Program(tmp_path / f"program{next(numbers)}.out", args, **options)
            stack.callback(program.kill)
            return program

        yield start
