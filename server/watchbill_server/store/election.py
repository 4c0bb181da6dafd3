"""Work that one replica does at a time."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store.replica_lease import Presence
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Change, batches
from watchbill_server.util.tasks import first_of, forever

log = logging.getLogger(__name__)


class Term:
    """One replica's unbroken hold on a duty."""

    def __init__(self, store: Store, presence: Presence, duty: str) -> None:
        self._store = store
        self._presence = presence
        self._key = store.state.duties.rows[duty]
        self._writing = asyncio.Lock()

    @property
    def held(self) -> bool:
        row = self._store.state.duties.rows.get(self._key.id)
        return row is not None and (row.created, row.value) == (self._key.created, self._key.value)

    @property
    def active(self) -> bool:
        return self.held and self._presence.healthy

    def healthy_since(self) -> float:
        """By the monotonic clock. No timer counts the time before it.

        While etcd is full, runners, owners and supervisors that come back cannot be recorded.
        """
        return max(self._presence.recovered_at, self._store.etcd.full_at)

    async def commit(self, changes: Iterable[Change]) -> bool:
        """Commits in order, and stops at the first conflict.

        Each transaction rewrites the duty's key. So a deposed replica writes nothing, and a write
        of unknown outcome cannot land after a later one that was decided without it.
        """
        duties, key = self._store.state.duties, self._key
        for batch in list(batches(changes)):
            async with self._writing:
                fenced = batch.put(duties, key.id, key.value, key.lease)
                if not (self.held and await self._store.commit(fenced)):
                    return False
        return True


async def serve_duty(
    store: Store,
    presence: Presence,
    duty: str,
    work: Callable[[Term], Coroutine[Any, Any, None]],
    eligible: Callable[[], bool] = lambda: True,
    should_resign: Callable[[], bool] = lambda: False,
) -> None:
    """Runs `work` whenever this replica holds the duty, and cancels it when it no longer does.

    It gives the duty up, after the work has stopped, within a second of `should_resign`.
    """
    duties, notices = store.state.duties, store.state.notices
    topic = duties.topic(duty)

    async def until_deposed(term: Term) -> None:
        while not await notices.until(lambda: not term.held or should_resign(), topic, timeout=1):
            pass

    async def campaign() -> None:
        holder = duties.get(duty)
        is_ours = holder is not None and holder.replica == presence.id
        if is_ours and should_resign():
            log.info("Handing over the duty %s", duty)
            await store.commit(Change().delete(duties, duty))
        elif is_ours:
            log.debug("Took up the duty %s", duty)
            term = Term(store, presence, duty)
            await first_of(work(term), until_deposed(term))
        elif holder is None and presence.healthy and eligible():
            claim = Change().put(duties, duty, Holder(replica=presence.id), presence.lease)
            await store.commit(claim)
        else:
            with notices.subscribe(topic) as changes:
                await changes.next(timeout=1)

    await forever(f"election of {duty}", campaign)
