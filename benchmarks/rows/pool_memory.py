"""What each further node costs its host, beside its command.

The PSS of an agent, its forker, runners and shims with 60 nodes, less that with 10, for each
node. The target is 5 MB.
"""

import itertools
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench, wait_until
from benchmarks.rows._pool import joined

_FIRST, _FURTHER = 10, 50
_SETTLE = 9
"""Two of the agent's probes. A forked page is copied only once it is written to."""


def measure(bench: Bench) -> Iterator[Figure]:
    numbers = itertools.count()

    def trial() -> float:
        with joined(bench.folder / str(next(numbers)), _FIRST + _FURTHER) as (_, client, agent):

            def megabytes_after(count: int) -> float:
                client.request_workers("bench", count, command=["sleep", "600"])
                wait_until(lambda: {node.state for node in client.list_nodes("bench")} == {"ready"})
                time.sleep(_SETTLE)
                ours = [one for one in agent.children(recursive=True) if one.name() != "sleep"]
                return sum(one.memory_full_info().pss for one in (agent, *ours)) / 1e6

            before = megabytes_after(_FIRST)
            return (megabytes_after(_FURTHER) - before) / _FURTHER

    [ours] = bench.interleave(trial, runs=1, warm_up=False)
    yield Figure("Each further node on a host, PSS", "MB", ours, max_value=5)
