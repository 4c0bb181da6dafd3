import functools
import time

import pytest

from tests.store.filling import QUOTA, check_full_quota, embedded_ctl, fill
from tests.store.starting import etcd_table
from tests.support import eventually
from watchbill import ResourceExhaustedError
from watchbill.v1.admin_pb2 import TokenInfo
from watchbill_server.access.tokens import create_token
from watchbill_server.errors import Reason, StoreError
from watchbill_server.store.etcd import Connection
from watchbill_server.store.opening import open_store


def can_write(client):
    try:
        return client.create_token(f"t{time.monotonic_ns()}", "read")
    except ResourceExhaustedError:
        return None


def test_a_full_etcd_refuses_clearly_and_recovers(own_etcd, own_service):
    etcd = own_etcd(flags=[QUOTA])
    check_full_quota(etcd, own_service(args=["--etcd", etcd.url]))


def test_the_embedded_etcd_frees_its_space_or_takes_a_larger_quota(own_service):
    service = own_service(config=etcd_table(quota="4MiB"))
    ctl = functools.partial(embedded_ctl, service)
    with service.client() as client:
        fill(ctl)
        eventually(lambda: can_write(client))

        # These are no history, so nothing frees them.
        def put_another():
            return ctl("put", f"k{time.monotonic_ns()}", input="x" * 2**19, check=False).returncode

        eventually(put_another)
        with pytest.raises(ResourceExhaustedError, match=r"raise quota under \[etcd\]"):
            client.create_token("refused", "read")
        service.stop()
        service.config = etcd_table(quota="64MiB")
        service.start()
        assert can_write(client)


async def test_a_write_that_is_applied_and_refused_counts_as_done(own_etcd):
    async with open_store(Connection([f"127.0.0.1:{own_etcd().port}"]), "watchbill/") as store:
        real = store.etcd.transact

        async def apply_and_refuse(request):
            await real(request)
            raise StoreError(Reason.STORE_FULL, "full")

        store.etcd.transact = apply_and_refuse
        assert await create_token(store, TokenInfo(name="lucky"))
        assert "lucky" in store.state.tokens.rows
