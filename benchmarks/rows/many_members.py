"""Thousands of members join at once, and then only stay alive.

5,000 members connect and join, each on a TLS connection of its own, until all are acknowledged.
They then idle at a TTL of 10 s, and memory is read after that. Each run has a fresh server. It is
done with members that send heartbeats, and with members whose pings stand for those.

There are two baselines. On etcd, each member is granted a lease of 10 s, puts its key, and renews
at a third of the TTL, as etcd's client does. Our figures beside it include our own etcd. The bare
grpcio server holds the same streams with a replica's gRPC options, and checks and stores nothing.
The memory beside it is that of the replica's process alone.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, resident_mb
from benchmarks.rows._load import Side, on_bare_grpcio, on_etcd, on_watchbill, scaled

_MEMBERS = scaled(5000)
_SETTLE = 6
_IDLE = 20
"""Six heartbeats of every member, or five pings. Members that joined together beat together."""
_ETCD, _BARE = "a lease each on etcd", "a bare grpcio server"
# What is measured, its unit, its baseline, and its target with heartbeats and with pings.
_FIGURES = (
    ("time to join", "s", _BARE, (1.25, 1.25)),
    ("time to join", "s", _ETCD, (None, None)),
    ("CPU to join", "s", _BARE, (None, None)),
    ("idle CPU", "% of a core", _ETCD, (None, 0.9)),
    ("the replica's memory", "MB", _BARE, (1.25, 1.25)),
    ("memory", "MB", _ETCD, (None, None)),
)


def measure(bench: Bench) -> Iterator[Figure]:
    def trial(
        start: Callable[[Path], AbstractContextManager[Side]], idle: float = _IDLE
    ) -> dict[str, float]:
        with start(bench.folder) as side:
            before = side.cpu_seconds()
            took = side.step("join", _MEMBERS)
            joining = side.cpu_seconds() - before
            time.sleep(_SETTLE)
            before = side.cpu_seconds()
            time.sleep(idle)
            return {
                "time to join": took,
                "CPU to join": joining,
                "idle CPU": (side.cpu_seconds() - before) / idle * 100,
                "memory": side.memory_mb(),
                "the replica's memory": resident_mb(side.pids[0]),
            }

    kinds = (False, True)
    samples = bench.interleave(
        *(partial(trial, partial(on_watchbill, pings=pings)) for pings in kinds),
        # The bare server's idle CPU is not reported.
        *(partial(trial, partial(on_bare_grpcio, pings=pings), idle=1) for pings in kinds),
        partial(trial, on_etcd),
        runs=3,
        warm_up=False,
    )
    for pings in kinds:
        ours, baselines = samples[pings], {_BARE: samples[2 + pings], _ETCD: samples[4]}
        for what, unit, against, targets in _FIGURES:
            yield Figure(
                f"{_MEMBERS:,} members with {'pings' if pings else 'heartbeats'}: {what}",
                unit,
                [run[what] for run in ours],
                [run[what] for run in baselines[against]],
                against,
                max_ratio=targets[pings],
            )
