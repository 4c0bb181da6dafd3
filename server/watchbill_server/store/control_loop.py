"""The one control loop. It reconciles keys as their records change, like controller-runtime."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from watchbill_server.store.election import Leadership
from watchbill_server.store.notifier import ChangeNotifier
from watchbill_server.store.tables import Row, Table
from watchbill_server.util.tasks import forever
from watchbill_server.util.timers import ConditionTimers

T = TypeVar("T")

_UNPACED = 0.005
"""Seconds that a pass may compute with no rest after it."""
_RESYNC_REST = 40
"""Resyncs are at least this many times their own length apart."""


class Watch(NamedTuple):
    """Maps each changed row of a table to keys. An empty key starts a pass, and names nothing."""

    table: Table[Any]
    keys_of: Callable[[Row[Any]], Iterable[str]]


@dataclass
class Pass:
    """One pass of a loop: the keys to reconcile, and those that it asks to see again."""

    keys: set[str]
    now: float
    timers: ConditionTimers = field(default_factory=ConditionTimers)
    requeue: set[str] = field(default_factory=set)
    """Keys for the next pass."""
    requeue_after: dict[str, float] = field(default_factory=dict)
    """Seconds until each of these keys is due."""

    def elapsed(self, key: str, *condition: object, paused: bool = False) -> float:
        """Returns how long a condition of the key has held, and requeues the key to time it on."""
        self.requeue.add(key)
        return self.timers.elapsed(key, *condition, paused=paused)


class ControlLoop(Generic[T]):
    """Runs `decide` on the keys that are due, then `apply` on its result, at least each `period`.

    A pass whose `apply` fails or returns False is repeated. `forever` reports errors and metrics.
    """

    def __init__(
        self,
        name: str,
        decide: Callable[[Pass], T],
        apply: Callable[[T], Awaitable[bool]],
        *,
        period: float,
        leader: Leadership | None = None,
        all_keys: Callable[[], Iterable[str]] = tuple,
        resync: float = math.inf,
        rest: float = 1,
    ) -> None:
        """`all_keys` are due at the start and each `resync` seconds. After a long pass the loop
        sleeps `rest` times as long, which leaves the event loop to callers."""
        self._name, self._decide, self._apply, self._leader = name, decide, apply, leader
        self._period, self._all_keys, self._resync, self._rest = period, all_keys, resync, rest
        self._changed = ChangeNotifier().subscribe()
        self._keys: set[str] = set()
        self._timers = ConditionTimers()
        self._alarms: dict[str, asyncio.TimerHandle] = {}
        self._resync_at = -math.inf

    def add(self, key: str = "") -> None:
        """Starts a pass soon, with this key."""
        self._changed.mark(key)

    async def run(self, *watches: Watch) -> None:
        with watching(watches, self.add):
            try:
                await forever(self._name, self._step)
            finally:
                for alarm in self._alarms.values():
                    alarm.cancel()

    async def _step(self) -> None:
        if not self._leader or self._leader.active:
            await self._pass()
        self._keys |= await self._changed.next(self._period)

    async def _pass(self) -> None:
        started = time.monotonic()
        self._keys |= self._changed.take()
        if is_resync := started >= self._resync_at:
            self._keys.update(self._all_keys())
        self._timers.start_pass(started, self._leader.healthy_since() if self._leader else 0)
        current = Pass(self._keys, time.time(), self._timers)
        decided = self._decide(current)
        took = time.monotonic() - started
        if is_resync:
            self._resync_at = started + max(self._resync, _RESYNC_REST * took)
        self._set_alarms(current)
        self._keys = current.keys | current.requeue
        if await self._apply(decided):
            self._keys = current.requeue
        if took > _UNPACED:
            await asyncio.sleep(took * self._rest)

    def _set_alarms(self, current: Pass) -> None:
        for key in self._alarms.keys() & (current.keys | current.requeue_after.keys()):
            self._alarms.pop(key).cancel()
        for key, seconds in current.requeue_after.items():
            self._alarms[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)


@dataclass(frozen=True)
class _Observer:
    watch: Watch
    add: Callable[[str], None]

    def replace(self, old: Row[Any] | None, new: Row[Any] | None) -> None:
        for row in filter(None, (old, new)):
            for key in self.watch.keys_of(row):
                self.add(key)


@contextlib.contextmanager
def watching(watches: Iterable[Watch], add: Callable[[str], None]) -> Iterator[None]:
    """Calls `add` with the keys of each row that changes during the block."""
    with contextlib.ExitStack() as stack:
        for watch in watches:
            stack.enter_context(watch.table.observed_by(_Observer(watch, add)))
        yield


def own_key(row: Row[Any]) -> tuple[str]:
    return (row.id,)
