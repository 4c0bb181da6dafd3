import asyncio
import threading

import pytest

from tests.controllers.apps.support import bring_up
from tests.support import async_eventually, eventually
from watchbill import InvalidArgumentError


def test_plain_and_async_callbacks_are_called_in_order_until_cleared(dummy):
    calls = []

    async def second(event):
        calls.append(("second", event.message))

    dummy.publish_event(None, "my.kind", message="too early")
    dummy.events.add_callback_handler(
        "my.kind", [lambda event: calls.append(("first", event.message)), second]
    )
    dummy.events.add_callback_handler("my.end", lambda _: calls.append("end"))
    for message in "ab":
        dummy.publish_event(None, "my.kind", message=message)
    eventually(lambda: len(calls) == 4)
    dummy.events.clear_callbacks_for_event("my.kind")
    dummy.publish_event(None, "my.kind", message="too late")
    dummy.publish_event(None, "my.end")
    eventually(lambda: "end" in calls)
    assert calls == [("first", "a"), ("second", "a"), ("first", "b"), ("second", "b"), "end"]


def test_a_callback_that_raises_or_hangs_holds_up_no_other_and_no_allocation(dummy, caplog):
    let_go, heard = threading.Event(), []
    callbacks = [lambda _: let_go.wait(), lambda _: 1 / 0, heard.append]
    dummy.events.add_callback_handler("node_ready", callbacks)
    try:
        bring_up(dummy, count=3)
        eventually(lambda: len(heard) == 3)
    finally:
        let_go.set()
    eventually(lambda: caplog.text.count("failed on the event node_ready") == 3)


async def test_an_async_callback_runs_on_the_loop_that_added_it(dummy_service):
    loops = []

    async def note(_):
        loops.append(asyncio.get_running_loop())

    async with dummy_service.async_client() as client:
        client.events.add_callback_handler("my.loop", note)
        await client.publish_event("demo", "my.loop")
        assert await async_eventually(lambda: loops) == [asyncio.get_running_loop()]


def test_an_unknown_kind_warns_and_suggests_the_nearest(dummy):
    with pytest.warns(UserWarning, match="did you mean 'booting_completed'") as caught:
        dummy.events.add_callback_handler("booting_complete", print)
    assert caught[0].filename == __file__
    with pytest.raises(InvalidArgumentError, match="give a function"):
        dummy.events.add_callback_handler("up_started", "print")
