"""Tells waiting tasks which records have changed."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import TypeVar

Topic = Hashable
T = TypeVar("T")


class ChangeNotifier:
    def __init__(self) -> None:
        self.subscribers: dict[Topic, set[Subscription]] = {}

    def publish(self, topic: Topic, item: str = "") -> None:
        for subscription in self.subscribers.get(topic, ()):
            subscription.mark(item)

    def subscribe(self, *topics: Topic) -> "Subscription":
        subscription = Subscription(self)
        for topic in topics:
            subscription.add(topic)
        return subscription

    async def until(
        self, outcome: Callable[[], T], *topics: Topic, timeout: float | None = None
    ) -> T:
        """Waits until `outcome()` is truthy or time is up, and returns its last result."""
        clock = asyncio.get_running_loop().time
        deadline = None if timeout is None else clock() + timeout
        with self.subscribe(*topics) as changes:
            while not (result := outcome()) and (deadline is None or clock() < deadline):
                await changes.next(None if deadline is None else deadline - clock())
        return result


class Subscription:
    """Collects changed ids in a set, not a queue, so that a slow reader costs bounded memory."""

    def __init__(self, notifier: ChangeNotifier) -> None:
        self._notifier = notifier
        self._topics: set[Topic] = set()
        self._changed: set[str] = set()
        self._woken = asyncio.Event()
        self.most = math.inf
        """Past so many changed ids, it drops them and sets `overflowed`."""
        self.overflowed = False

    def add(self, topic: Topic) -> None:
        self._topics.add(topic)
        self._notifier.subscribers.setdefault(topic, set()).add(self)

    def mark(self, item: str = "") -> None:
        """Wakes the reader. An empty item names no record."""
        if item:
            self._changed.add(item)
            if len(self._changed) > self.most:
                self._changed, self.overflowed = set(), True
        self._woken.set()

    async def next(self, timeout: float | None = None) -> set[str]:
        """Waits for a notice, and gives the ids that have changed since the last call."""
        timer = None
        if timeout is not None:
            timer = asyncio.get_running_loop().call_later(max(timeout, 0.001), self.mark)
        try:
            await self._woken.wait()
        finally:
            if timer:
                timer.cancel()
        return self.take()

    def take(self) -> set[str]:
        """Returns the ids that have changed since the last call, without waiting."""
        self._woken.clear()
        changed, self._changed = self._changed, set()
        return changed

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Leaves every topic."""
        while self._topics:
            topic = self._topics.pop()
            self._notifier.subscribers[topic].discard(self)
            if not self._notifier.subscribers[topic]:
                del self._notifier.subscribers[topic]
