"""Gives the embedded etcd room again after it has reached its quota.

Its alarm outlives a restart and it runs only while we do, so nobody else could.
"""

import asyncio
import logging
import time

from watchbill_server.store.etcd.client import Etcd
from watchbill_server.util.tasks import forever

log = logging.getLogger(__name__)

_MOST_FILLED = 0.9
"""Above this share of the quota, writes would soon be refused again."""
_REST = 60.0


async def make_room(etcd: Etcd, quota: int) -> bool:
    """Frees space in etcd if needed. Returns False if what must be kept fills the quota."""
    status = await etcd.status()
    alarmed = any("NOSPACE" in error for error in status.errors)
    if not alarmed and status.dbSize <= _MOST_FILLED * quota:
        return True
    await etcd.shrink(status.header.revision)
    if (await etcd.status()).dbSize > _MOST_FILLED * quota:
        return False
    await etcd.allow_writes(status.header.member_id)
    log.info("The embedded etcd was short of space, and has room again.")
    return True


async def keep_room(etcd: Etcd, quota: int) -> None:
    handled_at = time.monotonic()

    async def step() -> None:
        nonlocal handled_at
        if etcd.full_at > handled_at:
            if not await make_room(etcd, quota):
                await asyncio.sleep(_REST)
            handled_at = time.monotonic()

    await forever("compaction", step, pause=1)
