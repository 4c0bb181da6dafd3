import asyncio

import pytest

from watchbill.v1.admin_pb2 import TokenInfo
from watchbill_server.access.tokens import create_token
from watchbill_server.errors import Reason, StoreError
from watchbill_server.store import store as store_module
from watchbill_server.store.connect import open_store
from watchbill_server.store.etcd.client import Connection, Etcd
from watchbill_server.store.tables import Txn


@pytest.fixture
async def connection(own_etcd):
    connection = Connection([f"127.0.0.1:{own_etcd().port}"])
    async with open_store(connection, "watchbill/") as store:
        await create_token(store, TokenInfo(name="kept"))
    return connection


def before_each_page(monkeypatch, fault):
    real = Etcd.range

    async def faulty(self, *args, **request):
        if "limit" in request:
            await fault()
        return await real(self, *args, **request)

    monkeypatch.setattr(Etcd, "range", faulty)


async def test_a_replica_starts_however_long_its_records_take_to_load(connection, monkeypatch):
    monkeypatch.setattr(store_module, "_RETRY_TIMEOUT", 1)
    before_each_page(monkeypatch, lambda: asyncio.sleep(1.5))
    async with open_store(connection, "watchbill/") as store:
        assert "kept" in store.state.tokens.rows


async def test_records_that_cannot_be_loaded_fail_the_start_with_the_cause(connection, monkeypatch):
    async def refuse():
        raise StoreError(Reason.STORE_UNAVAILABLE, "the cause")

    monkeypatch.setattr(store_module, "_RETRY_TIMEOUT", 0.1)
    before_each_page(monkeypatch, refuse)
    with pytest.raises(StoreError, match="the cause"):
        async with open_store(connection, "watchbill/"):
            pass


async def test_listing_again_applies_only_what_has_changed(connection, monkeypatch):
    async with open_store(connection, "watchbill/") as store:
        tokens = store.state.tokens
        for name in ("changed", "deleted"):
            await create_token(store, TokenInfo(name=name))
        kept, changed = tokens.rows["kept"], tokens.rows["changed"]
        async with open_store(connection, "watchbill/") as other:
            listing, written = asyncio.Event(), asyncio.Event()

            async def until_written():
                listing.set()
                await written.wait()

            before_each_page(monkeypatch, until_written)
            store.etcd.move_on()
            await listing.wait()
            change = Txn().put(tokens, "changed", changed.value).delete(tokens, "deleted")
            assert await other.commit(change)
            written.set()
        await store.sync()
        assert tokens.rows["kept"] is kept
        assert tokens.revision("changed") > changed.revision
        assert "deleted" not in tokens.rows
