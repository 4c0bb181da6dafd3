"""Connects to etcd, and checks that what it holds is ours to use."""

import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator

from watchbill_server.errors import StartupError, StoreError
from watchbill_server.records.records_pb2 import ReplicaRecord
from watchbill_server.store.etcd.client import AccessDeniedError, Connection, Etcd
from watchbill_server.store.state import FORMAT, FORMAT_KEY, FORMAT_WITH_FEATURES
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Put, Txn
from watchbill_server.util.tasks import running

_CONNECT_TIMEOUT = 7


@contextlib.asynccontextmanager
async def open_store(connection: Connection, prefix: str) -> AsyncIterator[Store]:
    async with contextlib.aclosing(Etcd(connection)) as etcd:
        store = Store(etcd, prefix)
        stored = await _first_answer(store)
        if stored is not None:
            _check_format(stored, prefix)
        await store.load()
        async with running(store.run_watch()):
            if stored is None:
                mark = Txn({FORMAT_KEY: 0}, {FORMAT_KEY: Put(str(FORMAT).encode())})
                if not await store.commit(mark):
                    _check_format(await store.read(FORMAT_KEY) or b"", prefix)
            await store.sync()
            yield store


async def stored_replicas(connection: Connection, prefix: str) -> list[ReplicaRecord]:
    """Reads the replicas' records, oldest first, and writes nothing."""
    async with contextlib.aclosing(Etcd(connection)) as etcd:
        store = Store(etcd, prefix)
        await _first_answer(store)
        await store.load()
        rows = sorted(store.state.replicas.rows.values(), key=lambda row: row.created)
        return [row.value for row in rows]


async def admits_anyone(connection: Connection, prefix: str) -> bool:
    """Whether our private keys can be read with no certificate and no password."""
    anonymous = dataclasses.replace(connection, certificate=None, key=None, user="")
    async with contextlib.aclosing(Etcd(anonymous)) as etcd:
        for _ in connection.targets:
            with contextlib.suppress(StoreError):
                await etcd.range(key=f"{prefix}private/".encode(), count_only=True)
                return True
        return False


async def _first_answer(store: Store) -> bytes | None:
    deadline = time.monotonic() + _CONNECT_TIMEOUT
    while True:
        try:
            return await store.read(FORMAT_KEY)
        except AccessDeniedError:
            raise
        except StoreError as error:
            if time.monotonic() > deadline:
                if store.etcd.is_embedded:
                    raise
                raise StartupError(
                    f"{error} Check too the address and its http:// or https://, "
                    "and ca, cert and key under [etcd]."
                ) from None


def _check_format(stored: bytes, prefix: str) -> None:
    if stored.strip() not in (str(FORMAT).encode(), FORMAT_WITH_FEATURES.encode()):
        found = stored[:40].decode(errors="replace")
        raise StartupError(
            f"etcd's key {prefix}{FORMAT_KEY} says format {found!r}, "
            f"and this watchbill knows only format {FORMAT}. Upgrade to the newer watchbill "
            "that wrote it, or set another prefix under [etcd]. Nothing was changed."
        )
