"""Gives Mars the cluster back end `watchbill`. Mars imports this by itself.

Its `lookup_address` is `host:port[,host:port...]/app`, or just `/app`. It serves these methods of
Mars's `ClusterAPI`, which raise `ValueError`, `TimeoutError` or `RuntimeError`:

- `request_worker(worker_cpu, worker_mem, timeout)` returns the address of a worker that takes
  tasks. What is left out comes from the template. On failure it returns `None`, after a pause that
  doubles from 1 s to 60 s and never passes `timeout`.
- `request_workers(worker_num, timeout)`, on Xorbits, returns the addresses once all take tasks.
  On failure it releases them all, and raises.
- `release_worker(address)` returns once the worker has stopped. It waits out an outage.
- `reconstruct_worker(address)` starts a fresh process at that address, and the old one's data is
  lost. Mars remembers the ports of a worker's subprocesses, so the new process also listens on
  those of the last 16, and relays what arrives.

The supervisor's `watchbill` logger warns of each failure, with the end of the worker's output. It
also says what a request is waiting for, after 10 s and then at doubling intervals. A worker that
starts first waits for its supervisor, and a new worker gets a share of the tasks that are queued.
"""

# ruff: noqa: E402

from watchbill.integrations import _versions

_versions.MARS.check()

from mars import oscar
from mars.services import cluster

from watchbill.integrations._mars import Framework, register

register(Framework(oscar, cluster))


def init() -> None:
    """The entry point that Mars calls. Importing this module has done the work."""
