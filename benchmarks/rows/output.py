"""A command that writes 1 GB of output, as a node and with its output sent to a file.

The command writes blocks of 8 KiB, and times itself. The node's log keeps the first and last 128
MiB, and the file keeps it all.
"""

import os
import subprocess
from collections.abc import Iterator

import psutil

from benchmarks.figures import Figure
from benchmarks.harness import COLD, PYTHON, Bench, resident_mb, wait_until
from watchbill_server.testing import Service

# It times itself, so that no start-up is counted. Lines go out in blocks of 8 KiB, as from stdio.
_WRITER = """
import os, sys, time
block = (b"x" * 127 + b"\\n") * 64
began = time.perf_counter()
for _ in range(10**9 // len(block)):
    os.write(1, block)
with open(sys.argv[1], "w") as result:
    result.write(str(time.perf_counter() - began))
time.sleep(float(sys.argv[2]))
"""


def measure(bench: Bench) -> Iterator[Figure]:
    result, file, memory = bench.folder / "seconds", bench.folder / "output", []
    command = [PYTHON, "-c", _WRITER, str(result)]

    def taken() -> float:
        wait_until(lambda: result.exists() and result.read_text(), timeout=300, every=0.2)
        seconds = float(result.read_text())
        result.unlink()
        return seconds

    def to_a_file() -> float:
        os.sync()
        with file.open("wb") as output:
            subprocess.run([*command, "0"], stdout=output, check=True)
        file.unlink()
        return taken()

    def as_a_node() -> float:
        os.sync()
        node = client.request_worker("bench", command=[*command, "600"])
        seconds = taken()
        shim, runner, *_ = psutil.Process(node.pid).parents()
        memory.append(resident_mb(runner.pid) + shim.memory_full_info().uss / 1e6)
        client.release_worker(node.id)
        # Dropping output would be quicker, so both halves of the cap must be there.
        kept = sum(len(chunk.data) for chunk in client.stream_logs(node.id))
        if kept < 252 * 2**20:
            raise RuntimeError(f"only {kept} bytes of the log were kept")
        return seconds

    with Service(bench.folder / "service", config=COLD) as service, service.client() as client:
        ours, baseline = bench.interleave(as_a_node, to_a_file, runs=5)
    yield Figure("Writing 1 GB of output", "s", ours, baseline, "to a file", max_ratio=1.5)
    yield Figure("Its runner, with its helper process", "MB", memory, max_value=45)
