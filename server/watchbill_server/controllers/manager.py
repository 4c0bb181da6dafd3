"""Runs the controllers that are not tied to a cluster, on the one replica elected for them."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from watchbill_server.config import Settings
from watchbill_server.controllers import garbage, node_sets, request_expiry
from watchbill_server.controllers.apps import reconcile as apps
from watchbill_server.events import retention
from watchbill_server.membership.registrations import expire_detached
from watchbill_server.scheduling import leaderless
from watchbill_server.store.control_loop import ControlLoop, Pass
from watchbill_server.store.election import Leadership
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import running

_MOST_COLLECTED = 1000
"""Records a pass, so that a backlog does not block the event loop."""


async def run_controllers(state: State, settings: Settings, leader: Leadership) -> None:
    kept, default_queue = settings.limits, settings.default_queue.strip()

    def loop(
        name: str, reconcile: Callable[[Pass], Iterable[Txn]], period: float = 2, **options: Any
    ) -> ControlLoop[list[Txn]]:
        def decide(current: Pass) -> list[Txn]:
            return [change for change in reconcile(current) if change.writes]

        return ControlLoop(name, decide, leader.commit, period=period, leader=leader, **options)

    def expire(current: Pass) -> Iterator[Txn]:
        yield from expire_detached(state, current.timers)
        yield from leaderless.reconcile(state, current.timers)

    def collect(current: Pass) -> list[Txn]:
        changes = list(itertools.islice(garbage.collect(state, kept, current.now), _MOST_COLLECTED))
        changes.append(retention.trim(state, kept.events, kept.keep_events, current.now))
        if any(change.writes for change in changes):
            current.requeue_after["backlog"] = 0
        return changes

    async with running(
        loop(
            "requests",
            lambda current: request_expiry.reconcile(state, settings.orphan_grace, current),
            period=0.5,
            all_keys=lambda: request_expiry.all_keys(state),
            resync=30,
            rest=20,
        ).run(*request_expiry.watches(state)),
        loop(
            "node sets",
            lambda current: node_sets.reconcile(state, current),
            all_keys=lambda: state.open_sets[True],
        ).run(*node_sets.watches(state)),
        # Backoff and rollouts go by the clock, so every app is due often.
        loop(
            "apps",
            lambda current: apps.reconcile(state, default_queue, current),
            period=0.25,
            all_keys=lambda: apps.all_keys(state),
            resync=0.25,
        ).run(*apps.watches(state)),
        loop("expiry", expire, rest=20).run(),
        loop("garbage collection", collect).run(),
    ):
        await asyncio.Future()
