import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from watchbill_server import limits
from watchbill_server.api.watches import Reading, Watches, _pauses
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.state import State


async def sync():
    pass


async def test_a_watch_that_falls_too_far_behind_is_ended_and_skips_nothing_silently():
    state = State()
    watches = Watches(SimpleNamespace(state=state, sync=sync), replica_lease="presence")
    async with watches.follow(["nodes"]) as rounds:
        await anext(rounds)
        for count in (limits.WATCH_BACKLOG, limits.WATCH_BACKLOG + 1):
            for number in range(count):
                state.notifier.publish("nodes", str(number))
            if count == limits.WATCH_BACKLOG:
                assert len(await anext(rounds)) == count
        with pytest.raises(ServiceError) as raised:
            await anext(rounds)
    assert (raised.value.reason, watches.count) == (Reason.WATCH_BEHIND, 0)


async def test_watchers_share_a_reading_and_each_ends_on_the_current_one():
    state, current, readings = State(), b"a", []
    watches = Watches(SimpleNamespace(state=state, sync=sync), replica_lease="presence")

    def read():
        readings.append(current)
        return Reading(current, current)

    def change_to(content):
        nonlocal current
        current = content
        state.notifier.publish("list")

    early = [watches.share("name", ["list"], read) for _ in range(3)]
    assert [await anext(one) for one in early] == [b"a"] * 3
    readings.clear()
    change_to(b"b")
    assert [await anext(one) for one in early] == [b"b"] * 3
    assert readings == [b"b"]

    # This one starts on a list that the others skip.
    late = watches.share("name", ["list"], read)
    change_to(b"c")
    assert await anext(late) == b"c"
    change_to(b"b")
    assert await anext(late) == b"b"
    change_to(b"d")
    assert [await anext(one) for one in (*early, late)] == [b"d"] * 4

    for one in (*early, late):
        await one.aclose()
    assert (watches.count, state.notifier.subscribers) == (0, {})


@pytest.mark.parametrize(
    ("watchers", "size", "before", "after"),
    [(1, 100, 0.0001, 0.01), (1, 100_000, 0.0001, 0.05), (20_000, 100, 0.05, 1.95)],
    ids=["a short list", "a long list", "many watchers"],
)
def test_costly_rounds_are_far_apart_but_a_lone_change_waits_little(watchers, size, before, after):
    assert _pauses(watchers, size) == pytest.approx((before, after))


async def test_a_round_starts_once_its_burst_is_over(monkeypatch):
    monkeypatch.setattr("watchbill_server.api.watches._pauses", lambda *_: (3600, 0))
    state, current = State(), bytearray(b"a")
    watches = Watches(SimpleNamespace(state=state, sync=sync), replica_lease="presence")
    async with contextlib.aclosing(
        watches.share("name", ["list"], lambda: Reading(bytes(current), bytes(current)))
    ) as watch:
        assert await anext(watch) == b"a"
        for member in "bcd":
            current += member.encode()
            state.notifier.publish("list", member)
            await asyncio.sleep(0)
        assert await asyncio.wait_for(anext(watch), 30) == b"abcd"
