"""The pytest fixtures that come with watchbill[server]."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from watchbill_server.testing import Service


@pytest.fixture(scope="session")
def watchbill_service(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Service"]:
    """A running watchbill service, on a real etcd, for the whole test session."""
    from watchbill_server.testing import Service

    with Service(tmp_path_factory.mktemp("watchbill")) as service:
        yield service
