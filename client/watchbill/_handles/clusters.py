"""Lists the queues and hosts of one named cluster."""

from collections.abc import Mapping

from watchbill._convert import arguments
from watchbill._convert.decode import decode
from watchbill._results import Cluster, Host, Queue
from watchbill._transport.connection import Connection
from watchbill.v1 import resource_pb2


class AsyncBoundCluster:
    """One of the service's clusters. It works for as long as its client is open."""

    def __init__(self, connection: Connection, cluster: Cluster) -> None:
        self._connection = connection
        self._cluster = cluster
        self._queues = {queue.name: queue for queue in cluster.queues}

    def __repr__(self) -> str:
        return f"<cluster {self.name} ({self._cluster.driver})>"

    @property
    def id(self) -> str:
        """Stays the same across restarts and replicas."""
        return self._cluster.id

    @property
    def name(self) -> str:
        """Its name in the service's config."""
        return self._cluster.name

    @property
    def connection_parameters(self) -> Mapping[str, str]:
        """The driver's settings, without its secrets."""
        return self._cluster.connection_parameters

    async def queue(self, name: str) -> Queue:
        """Returns a queue as it was first seen. The client's `get_queue` gives its use now."""
        short_name = arguments.checked("name", arguments.trimmed, name)
        short_name = short_name.removeprefix(f"{self.name}/")
        full_name = f"{self.name}/{arguments.checked('name', arguments.name, short_name)}"
        if full_name not in self._queues:
            self._queues.setdefault(full_name, await get_queue(self._connection, full_name))
        return self._queues[full_name]

    async def hosts(self) -> list[Host]:
        """Lists its hosts, with what is free on each now."""
        return await list_hosts(self._connection, self.name)


async def get_queue(connection: Connection, name: str) -> Queue:
    return decode(Queue, (await connection.call(resource_pb2.GetQueueRequest(queue=name))).queue)


async def list_hosts(connection: Connection, cluster: str) -> list[Host]:
    request = resource_pb2.ListHostsRequest(cluster=cluster)
    response = await connection.all_pages(request, slow=True)
    return [decode(Host, each) for each in response.hosts]
