import asyncio

import pytest

from watchbill.v1.admin_pb2 import TokenInfo
from watchbill_server.access.tokens import create_token
from watchbill_server.errors import Reason, StoreError
from watchbill_server.store import store as store_module
from watchbill_server.store.etcd import Connection, Etcd
from watchbill_server.store.opening import open_store

PATIENCE = 0.5


@pytest.fixture
async def connection(own_etcd, monkeypatch):
    connection = Connection([f"127.0.0.1:{own_etcd().port}"])
    async with open_store(connection, "watchbill/") as store:
        await create_token(store, TokenInfo(name="kept"))
    monkeypatch.setattr(store_module, "_PATIENCE", PATIENCE)
    return connection


def before_each_page(monkeypatch, fault):
    real = Etcd.range

    async def faulty(self, *args, **request):
        if "limit" in request:
            await fault()
        return await real(self, *args, **request)

    monkeypatch.setattr(Etcd, "range", faulty)


async def test_a_replica_starts_however_long_its_records_take_to_load(connection, monkeypatch):
    before_each_page(monkeypatch, lambda: asyncio.sleep(3 * PATIENCE))
    async with open_store(connection, "watchbill/") as store:
        assert "kept" in store.state.tokens.rows


async def test_records_that_cannot_be_loaded_fail_the_start_with_the_cause(connection, monkeypatch):
    async def refuse():
        raise StoreError(Reason.STORE_UNAVAILABLE, "the cause")

    before_each_page(monkeypatch, refuse)
    with pytest.raises(StoreError, match="the cause"):
        async with open_store(connection, "watchbill/"):
            pass
