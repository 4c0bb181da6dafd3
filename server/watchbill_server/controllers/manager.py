"""The loop that does the store's housekeeping, on the one replica that holds that duty."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator

from watchbill_server.config import Settings
from watchbill_server.controllers import garbage, request_expiry
from watchbill_server.controllers.apps.controller import AppController
from watchbill_server.events import retention
from watchbill_server.membership.registrations import expire_detached
from watchbill_server.scheduling import leaderless
from watchbill_server.store.election import Leadership
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import ConditionTimers, forever, running

Decide = Callable[[float], Iterator[Txn]]

_TEND_EVERY = 0.2
_SWEEP_EVERY = 2.0
_MOST_COLLECTED = 1000
"""Records a pass, so that a backlog does not block the event loop."""
_REST_FACTOR = 20
"""A pass is followed by at least this many times its own length in rest."""


async def run_controllers(state: State, settings: Settings, leader: Leadership) -> None:
    request_watch, sweep_watch = ConditionTimers(), ConditionTimers()
    kept = settings.limits

    async def repeat(
        name: str, timers: ConditionTimers, decide: Decide, pause: float, eager: bool = False
    ) -> None:
        """An `eager` one does not rest while it finds work."""

        async def step() -> None:
            started, changes = time.monotonic(), []
            if leader.active:
                timers.start_pass(started, leader.healthy_since())
                changes = list(decide(time.time()))
            rest = max(pause, _REST_FACTOR * (time.monotonic() - started))
            await leader.commit(changes)
            await asyncio.sleep(0 if eager and any(one.writes for one in changes) else rest)

        await forever(name, step)

    def tend(now: float) -> Iterator[Txn]:
        return request_expiry.tend_requests(state, request_watch, settings.orphan_grace, now)

    def sweep(now: float) -> Iterator[Txn]:
        yield from expire_detached(state, sweep_watch)
        yield from leaderless.reconcile(state, sweep_watch)

    def collect(now: float) -> Iterator[Txn]:
        return itertools.islice(garbage.collect(state, kept, now), _MOST_COLLECTED)

    def trim(now: float) -> Iterator[Txn]:
        yield retention.trim(state, kept.events, kept.keep_events, now)

    async with running(
        repeat("sweep", sweep_watch, sweep, _SWEEP_EVERY),
        repeat("garbage collection", ConditionTimers(), collect, _SWEEP_EVERY, eager=True),
        repeat("event retention", ConditionTimers(), trim, _SWEEP_EVERY, eager=True),
        AppController(state, leader, settings.default_queue.strip()).run(),
    ):
        await repeat("requests", request_watch, tend, _TEND_EVERY)
