"""Checks of what clients were told about supervisors. Each yields its violations, as sentences."""

import itertools
import math
from types import SimpleNamespace

from tests.systems.faults.checks.common import grouped, overtaken, waited_in_vain
from tests.systems.faults.trial import ANCHORS

_SHORTEST_STAY = 10
"""Seconds before which nothing but its goodbye may remove one of the traffic's members."""


def watches(history):
    for events in grouped(history("list"), "watch").values():
        for old, new in itertools.pairwise(event.result for event in events):
            if (old.addresses, old.stale) == (new.addresses, new.stale):
                yield f"a watch repeated itself: {new}"
            if new.revision < old.revision:
                yield f"a watch went back in time, from {old} to {new}"
    by_revision = {}
    for event in history("list") + history.results("get_supervisors"):
        told = event.result
        if told.addresses != sorted(set(told.addresses)):
            yield f"a list is not sorted: {event}"
        if not told.stale and not ANCHORS.keys() <= set(told.addresses):
            yield f"a list is not stale, and lacks a member that never left: {event}"
        if (other := by_revision.setdefault(told.revision, told)).addresses != told.addresses:
            yield f"one revision has two lists: {other} and {told}"
    yield from _out_of_date(history, _first_messages(history))
    yield from waited_in_vain(
        history,
        "every watcher to catch up",
        "just the live members to be listed",
        "frozen members to leave",
    )


def member_reads(history):
    yield from _out_of_date(history, history.results("get_supervisors"))


def _first_messages(history):
    opened = {event.watch: event.at for event in history("watch")}
    return [
        SimpleNamespace(at=opened[watch], until=first.at, result=first.result, who=first.who)
        for watch, (first, *_) in grouped(history("list"), "watch").items()
    ]


def _out_of_date(history, reads):
    for earlier, read in overtaken(
        history.results("get_supervisors"), reads, lambda call: call.result.revision
    ):
        yield f"a read is older than one that had already been answered: {read} after {earlier}"
    left = {event.address: event.at for event in history("leave")}
    for ready in history.results("mark_ready"):
        until = min(left.get(ready.address, math.inf), ready.at + _SHORTEST_STAY)
        for read in reads:
            is_meanwhile = ready.until < read.at and read.until < until and not read.result.stale
            if is_meanwhile and ready.address not in read.result.addresses:
                yield f"a read lacks the acknowledged member {ready.address}: {read}"
