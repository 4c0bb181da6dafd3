"""From asking a pool for an HTTP server until it listens.

`request_worker` of `python -m http.server`, from a connected client, through a pool with one
joined host: with no warm slot, and with one. The baseline is the same command by `Popen`, until
its port answers. The target is 1.2x, with no warm slot.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._pool import joined
from benchmarks.rows.request import by_popen, requested


def _compare(bench: Bench, warm: int) -> list[list[float]]:
    with joined(bench.folder / str(warm), cpu=2, warm=warm) as (_, client, _):
        return bench.interleave(lambda: requested(client), lambda: by_popen(None), runs=41)


def measure(bench: Bench) -> Iterator[Figure]:
    work = "Request until ready, on a joined host"
    yield Figure(work, "s", *_compare(bench, warm=0), "`Popen`", max_ratio=1.2)
    yield Figure(f"{work}, from a warm slot", "s", *_compare(bench, warm=1), "`Popen`")
