"""The Jobmon cluster type `watchbill`. Jobmon finds it as `jobmon.plugins.watchbill`.

Each class is imported on first use, so that a task's worker does not load the client.
"""

from watchbill.integrations import _versions

__all__ = [
    "get_cluster_distributor_class",
    "get_cluster_queue_class",
    "get_cluster_worker_node_class",
]


def get_cluster_queue_class() -> type:
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.queue import WatchbillQueue

    return WatchbillQueue


def get_cluster_distributor_class() -> type:
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.distributor import WatchbillDistributor

    return WatchbillDistributor


def get_cluster_worker_node_class() -> type:
    _versions.JOBMON.check()
    from watchbill.integrations._jobmon.worker_node import WatchbillWorkerNode

    return WatchbillWorkerNode
