from types import SimpleNamespace

import pytest

from watchbill_server import limits
from watchbill_server.api.watches import Watches
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.state import State


async def test_a_watch_that_falls_too_far_behind_is_ended_and_skips_nothing_silently():
    async def sync():
        pass

    state = State()
    watches = Watches(SimpleNamespace(state=state, sync=sync), presence="presence")
    async with watches.follow(["nodes"]) as rounds:
        await anext(rounds)
        for count in (limits.WATCH_BACKLOG, limits.WATCH_BACKLOG + 1):
            for number in range(count):
                state.notices.publish("nodes", str(number))
            if count == limits.WATCH_BACKLOG:
                assert len(await anext(rounds)) == count
        with pytest.raises(ServiceError) as raised:
            await anext(rounds)
    assert (raised.value.reason, watches.count) == (Reason.WATCH_BEHIND, 0)
