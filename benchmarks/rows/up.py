"""Whether the cost of bringing up an app grows faster than its workers.

`client.up` starts 50 HTTP servers on the local driver, with no warm slot. The baseline is 5.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import COLD, PYTHON, Bench, seconds, wait_until
from watchbill import App, Template
from watchbill_server.testing import Service

_COMMAND = [PYTHON, "-m", "http.server", "{port}", "--bind", "{host}"]


def measure(bench: Bench) -> Iterator[Figure]:
    with Service(bench.folder, config=COLD) as service, service.client() as client:

        def up(count: int) -> float:
            app = App(name="bench", workers={"default": Template(command=_COMMAND, count=count)})
            took = seconds(lambda: client.up(app, timeout=300))
            client.down("bench")
            wait_until(lambda: not client.list_jobs())
            return took

        many, few = bench.interleave(lambda: up(50), lambda: up(5), runs=3)
    yield Figure("`up` with 50 local workers", "s", many, few, "5 workers", max_ratio=12)
