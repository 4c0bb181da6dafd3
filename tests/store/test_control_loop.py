"""The control loop's keys, requeues and retries."""

import asyncio
import contextlib

from watchbill_server.errors import Reason, StoreError
from watchbill_server.store.control_loop import ControlLoop, Watch, own_key
from watchbill_server.store.state import State
from watchbill_server.util.tasks import running


@contextlib.asynccontextmanager
async def passes_of(state, decide=lambda current: None, outcomes=(), **options):
    """Gives the loop, and a queue of the keys of each pass that had any."""
    passes, outcomes = asyncio.Queue(), list(outcomes)

    def note(current):
        decide(current)
        return set(current.keys)

    async def apply(keys):
        if not keys:
            return True
        passes.put_nowait(keys)
        if isinstance(outcome := outcomes.pop(0) if outcomes else True, Exception):
            raise outcome
        return outcome

    loop = ControlLoop("test", note, apply, **{"period": 600, **options})
    async with running(loop.run(Watch(state.apps, own_key))):
        yield loop, passes


async def test_a_pass_has_every_key_at_first_and_then_only_those_that_changed():
    state = State()
    async with passes_of(state, all_keys=lambda: "ab") as (_, passes):
        assert await passes.get() == {"a", "b"}
        for revision in (1, 2):
            state.apps.store("c", b"", 1, revision, 0)
        assert await passes.get() == {"c"}
        state.apps.remove("c")
        assert await passes.get() == {"c"}


async def test_keys_stay_due_after_a_conflict_or_an_error():
    outcomes = [False, StoreError(Reason.STORE_UNAVAILABLE, "away")]
    async with passes_of(State(), outcomes=outcomes, period=0.01) as (loop, passes):
        loop.add("a")
        assert [await passes.get() for _ in range(3)] == [{"a"}] * 3
        loop.add("b")
        assert await passes.get() == {"b"}


async def test_a_key_comes_back_while_it_is_timed_and_when_its_delay_is_over():
    def decide(current):
        if "timed" in current.keys:
            current.elapsed("timed", "condition")
        if "first" in current.keys:
            current.requeue_after["later"] = 0.01

    async with passes_of(State(), decide, all_keys=lambda: ["timed", "first"]) as (_, passes):
        assert await passes.get() == {"timed", "first"}
        assert await passes.get() == {"timed", "later"}
