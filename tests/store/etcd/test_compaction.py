import functools
import time

import pytest

from tests.store.filling import embedded_ctl, fill
from tests.store.starting import etcd_table
from tests.support import SLEEP, eventually, is_running
from watchbill import ResourceExhaustedError
from watchbill.v1.admin_pb2 import TokenInfo
from watchbill_server.access.tokens import create_token
from watchbill_server.errors import Reason, StoreError
from watchbill_server.store.connect import open_store
from watchbill_server.store.etcd.client import Connection


def can_write(client):
    try:
        return client.create_token(f"t{time.monotonic_ns()}", "read")
    except ResourceExhaustedError:
        return None


@pytest.mark.slow
def test_the_embedded_etcd_frees_its_space_or_asks_for_a_larger_quota(own_service):
    service = own_service(config=etcd_table(quota="4MiB"))
    with service.client() as client:
        node = client.request_worker("demo", command=SLEEP)
        fill(functools.partial(embedded_ctl, service))
        eventually(lambda: can_write(client))
        assert "has room again" in service.log()

        # These are no history, so nothing frees them.
        for key in "ab":
            embedded_ctl(service, "put", key, input="x" * 2**20)
        service.stop()
        service.config = etcd_table(quota="2MiB")
        with pytest.raises(RuntimeError, match=r"raise quota under \[etcd\]"):
            service.start()
        service.config = etcd_table(quota="64MiB")
        service.start()
        assert can_write(client)
        assert client.get_node(node.id).state == "ready"
        assert is_running(node.pid)


async def test_a_write_that_is_applied_and_refused_counts_as_done(own_etcd):
    async with open_store(Connection([f"127.0.0.1:{own_etcd().port}"]), "watchbill/") as store:
        real = store.etcd.transact

        async def apply_and_refuse(request):
            await real(request)
            raise StoreError(Reason.STORE_FULL, "full")

        store.etcd.transact = apply_and_refuse
        assert await create_token(store, TokenInfo(name="lucky"))
        assert "lucky" in store.state.tokens.rows
