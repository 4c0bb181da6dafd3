"""A real etcd, from whose watch chosen events are taken out."""

import asyncio
import contextlib

import pytest

from tests.support import async_eventually
from watchbill_server.errors import StoreError
from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store import store as store_module
from watchbill_server.store.connect import open_store
from watchbill_server.store.etcd.client import Connection, Etcd
from watchbill_server.store.tables import Txn


@pytest.fixture
def etcd(own_etcd):
    return own_etcd()


@pytest.fixture
def ranges(monkeypatch):
    """Each read of more than one key."""
    seen, real = [], Etcd.range

    async def noting(self, *args, **request):
        if "range_end" in request:
            seen.append(request)
        return await real(self, *args, **request)

    monkeypatch.setattr(Etcd, "range", noting)
    return seen


@contextlib.asynccontextmanager
async def lossy_store(etcd, monkeypatch, check_every):
    """Its watch leaves out every event of a key with "lost" in its name."""
    real = Etcd.watch

    async def lossy(self, **request):
        async with contextlib.aclosing(real(self, **request)) as replies:
            async for reply in replies:
                kept = [event for event in reply.events if b"lost" not in event.kv.key]
                yield type(reply)(events=kept)

    monkeypatch.setattr(Etcd, "watch", lossy)
    monkeypatch.setattr(store_module, "_CHECK_EVERY", check_every)
    # Otherwise one slow check would put off the next for many times as long.
    monkeypatch.setattr(store_module, "_CHECK_SHARE", 1)
    async with open_store(Connection([f"127.0.0.1:{etcd.port}"]), "watchbill/") as store:
        yield store


def put(etcd, name, replica):
    data = Holder(replica=replica).SerializeToString()
    etcd.ctl("put", f"watchbill/private/duties/{name}", data)


def delete(etcd, name):
    etcd.ctl("del", f"watchbill/private/duties/{name}")


async def test_a_missed_create_update_or_delete_is_mended(etcd, monkeypatch, caplog):
    async with lossy_store(etcd, monkeypatch, 0.05) as store:

        async def becomes(expected):
            rows = store.state.leaders.rows
            await async_eventually(
                lambda: {name: row.value.replica for name, row in rows.items()} == expected
            )

        put(etcd, "lost", "a")
        await becomes({"lost": "a"})
        put(etcd, "lost", "b")
        put(etcd, "heard", "c")
        await becomes({"lost": "b", "heard": "c"})
        delete(etcd, "lost")
        put(etcd, "lost-too", "d")
        await becomes({"lost-too": "d", "heard": "c"})
        delete(etcd, "lost-too")
        await becomes({"heard": "c"})
    assert caplog.text.count("left out a change") == 4


async def test_a_write_that_rests_on_a_stale_row_mends_it_at_once(etcd, monkeypatch):
    put(etcd, "lost", "old")
    async with lossy_store(etcd, monkeypatch, 600) as store:
        leaders = store.state.leaders
        put(etcd, "lost", "new")

        def copy():
            if "copy" not in leaders.rows:
                return Txn().expect(leaders, "lost").put(leaders, "copy", leaders["lost"])
            return None

        await asyncio.wait_for(store.transact(copy), 30)
        assert leaders["copy"].replica == "new"


async def test_a_conflict_that_cannot_be_mended_ends_in_an_error(etcd, monkeypatch):
    async with lossy_store(etcd, monkeypatch, 600) as store:
        leaders = store.state.leaders
        monkeypatch.setattr(store_module, "_RETRY_TIMEOUT", 0.3)
        monkeypatch.setattr(leaders, "store", lambda *_: None)
        put(etcd, "lost", "new")
        with pytest.raises(StoreError, match="behind etcd"):
            await asyncio.wait_for(store.transact(lambda: Txn().delete(leaders, "lost")), 30)


async def test_a_sound_cache_is_never_listed_again_nor_checked_while_idle(
    etcd, monkeypatch, ranges
):
    etcd.ctl("put", "watchbill/private/of-a-later-release/one", "")
    async with lossy_store(etcd, monkeypatch, 0.001) as store:
        leaders = store.state.leaders
        etcd.ctl("put", "watchbill/members/malformed", "{")
        etcd.ctl("del", "watchbill/private/of-a-later-release/one")
        for number in range(100):
            change = Txn().put(leaders, str(number % 7), Holder())
            assert await store.commit(change.delete(leaders, str(number % 5 + 3)))
        etcd.ctl("put", "neighbour", "")
        await store.sync()
        await async_eventually(lambda: ranges[-1].get("revision") == store.state.revision)

        checks, polls, poll = len(ranges), [], store._latest_revision
        monkeypatch.setattr(store, "_latest_revision", lambda: polls.append(None) or poll())
        await async_eventually(lambda: len(polls) > 2)
        assert len(ranges) == checks
        assert sum("limit" in request for request in ranges) == 1
