"""The Jobmon cluster type `watchbill`. Jobmon finds it as `jobmon.plugins.watchbill`.

Nodes are in the app `jobmon`, unless `WATCHBILL_APP` names another. A queue's limits are
watchbill's, so its `parameters` in Jobmon's database stay empty. Each task of an array is a request
of its own, and fails alone. While the service is down, a waiting task's id shows as `unsent-N`.

- `memory` is rounded to whole GiB, and is at least 1.
- `runtime` is the node's walltime, which includes the start of Jobmon's worker.
- `working_dir` defaults to the program's folder, if the host has it.
- `stdout` and `stderr` are folders for the files `TASK.oNODE` and `TASK.eNODE`.

Of Jobmon's variables, a task gets `JOBMON__CONFIG_FILE`, `JOBMON__OTLP__HTTP_ENABLED` and those of
the sections `http`, `heartbeat` and `worker_node`. A failed node is reported in Jobmon's next
round. A task that has missed its heartbeat does not recover, since Jobmon 3.4's server refuses its
later ones.

Resuming a workflow that is still running releases the earlier run's nodes. With
`reset_running_jobs=False`, Jobmon spares running tasks, except those submitted in one batch with a
task that is still queued.
"""

# Each class is imported on first use, so that a task's worker does not load the client.

from watchbill.integrations import _versions

__all__ = [
    "get_cluster_distributor_class",
    "get_cluster_queue_class",
    "get_cluster_worker_node_class",
]


def get_cluster_queue_class() -> type:
    """Returns the class that checks a task's resources. Jobmon calls this."""
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.queue import WatchbillQueue

    return WatchbillQueue


def get_cluster_distributor_class() -> type:
    """Returns the class that runs each task as a node. Jobmon calls this."""
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.distributor import WatchbillDistributor

    return WatchbillDistributor


def get_cluster_worker_node_class() -> type:
    """Returns the class that tells Jobmon's worker about its node. Jobmon calls this."""
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.worker_node import WatchbillWorkerNode

    return WatchbillWorkerNode
