import contextlib
import itertools

import pytest

from tests.etcd_server import EtcdServer


@pytest.fixture
def own_etcd(tmp_path):
    """Starts etcds for one test alone. Takes the arguments of EtcdServer."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            EtcdServer(tmp_path / f"etcd{next(numbers)}", **options)
        )
