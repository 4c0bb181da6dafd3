"""Changes that share a transaction, on a real etcd."""

import asyncio

import pytest

from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store.connect import open_store
from watchbill_server.store.etcd.client import Connection
from watchbill_server.store.tables import Txn


@pytest.fixture
async def store(own_etcd):
    async with open_store(Connection([f"127.0.0.1:{own_etcd().port}"]), "watchbill/") as store:
        yield store


async def append(store, row_id, text):
    def decide():
        before = store.state.holders.get(row_id) or Holder()
        return Txn().put(store.state.holders, row_id, Holder(replica=before.replica + text))

    await store.transact(decide, shared=True)
    assert text in store.state.holders[row_id].replica


async def test_a_crowd_of_changes_takes_few_transactions(store):
    await asyncio.gather(*(append(store, f"row{number}", "x") for number in range(300)))
    assert len(store.state.holders.rows) == 300
    assert len({row.revision for row in store.state.holders.rows.values()}) < 10


async def test_rivals_for_a_key_each_write_once_and_cost_their_neighbours_nothing(store):
    rows = [f"row{number}" for number in range(5)]
    await asyncio.gather(*(append(store, row, letter) for letter in "abc" for row in rows))
    assert [sorted(store.state.holders[row].replica) for row in rows] == [["a", "b", "c"]] * 5


@pytest.mark.parametrize("size", [16_000, 50_000])
async def test_large_changes_do_not_overfill_a_transaction(store, size):
    await asyncio.gather(*(append(store, f"row{number}", "x" * size) for number in range(60)))
    assert len(store.state.holders.rows) == 60


async def test_a_caller_that_gives_up_does_not_stop_the_others(store):
    tasks = [asyncio.create_task(append(store, f"row{number}", "x")) for number in range(4)]
    await asyncio.sleep(0)
    tasks.pop(1).cancel()
    await asyncio.gather(*tasks)
    assert {"row0", "row2", "row3"} <= store.state.holders.rows.keys()
