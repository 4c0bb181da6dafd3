"""From asking a pool for an HTTP server until it listens."""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._pool import joined
from benchmarks.rows.request import by_popen, requested


def measure(bench: Bench) -> Iterator[Figure]:
    with joined(bench.folder, cpu=2) as (_, client, _):
        ours, theirs = bench.interleave(lambda: requested(client), lambda: by_popen(None), runs=41)
    work = "Request until ready, on a joined host"
    yield Figure(work, "s", ours, theirs, "`Popen`", max_ratio=1.2)
