"""The loop that keeps apps at their counts and reports sets' states, on the janitor's replica."""

import asyncio
import time

from watchbill_server.controllers.apps import reconcile
from watchbill_server.model import node_sets
from watchbill_server.model.tags import random_id
from watchbill_server.store.election import Leadership
from watchbill_server.store.state import State, request_key_of
from watchbill_server.util.tasks import forever

_TICK = 0.25
_REST_FACTOR = 40
"""A look at everything is followed by at least this many times its own length in rest."""


class AppController:
    """It looks at once at what has changed, and now and then at everything, for what is due."""

    def __init__(self, state: State, leader: Leadership, default_queue: str) -> None:
        self._state = state
        self._leader = leader
        self._default_queue = default_queue
        self._apps: set[str] = set()
        self._sets: set[str] = set()
        self._next_round = 0.0

    async def run(self) -> None:
        state = self._state

        async def step() -> None:
            await self._look()
            self._note(await changes.next(_TICK))

        with state.notifier.subscribe(state.nodes, state.apps, state.app_progress) as changes:
            await forever("apps", step)

    def _note(self, changed: set[str]) -> None:
        for row_id in changed:
            if record := self._state.nodes.get(row_id):
                if record.node.kept:
                    self._apps.add(record.node.app)
                if record.node.node_set:
                    self._sets.add(request_key_of(record.node))
            if row_id in self._state.apps.rows:
                self._apps.add(row_id)

    async def _look(self) -> None:
        if not self._leader.active:
            return
        state, started, now = self._state, time.monotonic(), time.time()
        if is_round := started >= self._next_round:
            self._apps.update(state.apps.rows, state.managed_nodes_by_app.groups)
            self._sets.update(state.open_sets[True])
        changes = [
            change
            for app in self._apps
            for change in reconcile.step(state, app, self._default_queue, lambda: random_id(9), now)
        ]
        busy_sets = set()
        for key in self._sets:
            if (
                key in state.open_sets[True]
                and (change := node_sets.report_state(state, key)).writes
            ):
                changes.append(change)
                busy_sets.add(key)
        took = time.monotonic() - started
        if is_round:
            self._next_round = started + max(_TICK, _REST_FACTOR * took)
        if await self._leader.commit(change for change in changes if change.writes):
            self._apps, self._sets = set(), busy_sets
        # However large an app, planning leaves half the time to callers.
        if took > 0.005:
            await asyncio.sleep(took)
