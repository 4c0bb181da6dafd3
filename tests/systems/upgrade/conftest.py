import contextlib
import itertools
import shutil
from pathlib import Path

import pytest

from tests.conftest import assert_no_bug_was_logged
from tests.etcd_server import EtcdServer
from tests.systems.upgrade.releases import Replica


@pytest.fixture
def etcd(tmp_path):
    with EtcdServer(tmp_path / "etcd", program=Path(shutil.which("etcd"))) as server:
        yield server


@pytest.fixture
def replica(tmp_path):
    """Starts replicas for one test. Takes OLD or NEW, and the arguments of Service."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(python, **options):
            one = Replica(python, tmp_path / f"replica{next(numbers)}", **options)
            stack.enter_context(one)
            stack.callback(assert_no_bug_was_logged, one)
            return one

        yield start
