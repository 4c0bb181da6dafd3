"""Tells Mars at once that a worker has stopped. By itself it sends tasks there for two minutes."""

from contextlib import aclosing

from watchbill._async_client import AsyncClient
from watchbill._errors import WatchbillError
from watchbill._results import Node, NodeState
from watchbill.integrations._mars import Framework
from watchbill.integrations._mars.member import log


async def report_departures(client: AsyncClient, framework: Framework, supervisor: str) -> None:
    """Follows nodes and not members, since a member may merely be cut off from the service."""
    cluster = framework.cluster
    api = await cluster.ClusterAPI.create(supervisor)
    role, status = cluster.NodeRole.WORKER, cluster.core.NodeStatus
    address_of_node: dict[str, str] = {}
    departed: set[str] = set()

    async def hear(node: Node) -> None:
        if node.state is NodeState.READY:
            address_of_node[node.id] = node.address
            # News of a restart may have come after the new process had reported in.
            if node.address in departed:
                departed.remove(node.address)
                await api.set_node_status(node.address, role, status.READY)
        elif (address := address_of_node.pop(node.id, "")) and await api.get_nodes_info([address]):
            departed.add(address)
            await api.set_node_status(address, role, status.STOPPED)

    try:
        async with aclosing(client.watch_nodes(include_ended=True)) as updates:
            async for update in updates:
                for node in update.nodes:
                    await hear(node)
    except WatchbillError as error:
        log.warning("watchbill no longer tells Mars which workers have stopped: %s", error)
