"""Tells Mars when a worker comes or goes. By itself it may take minutes to act on either."""

from contextlib import aclosing, suppress

from watchbill._async_client import AsyncClient
from watchbill._errors import WatchbillError
from watchbill._results import Node, NodeState
from watchbill._transport.connection import log
from watchbill.integrations._mars import Framework


async def report_nodes(client: AsyncClient, framework: Framework, supervisor: str) -> None:
    """Reports nodes to Mars. It watches nodes, since a member may merely be disconnected."""
    cluster = framework.cluster
    api = await cluster.ClusterAPI.create(supervisor)
    role, status = cluster.NodeRole.WORKER, cluster.core.NodeStatus
    address_of_node: dict[str, str] = {}
    departed: set[str] = set()

    async def on_node(node: Node) -> None:
        if node.state is not NodeState.READY:
            if (address := address_of_node.pop(node.id, "")) and await api.get_nodes_info(
                [address]
            ):
                departed.add(address)
                await api.set_node_status(address, role, status.STOPPED)
        elif node.id not in address_of_node:
            address_of_node[node.id] = node.address
            # The update for a restart may arrive after the new process had reported in.
            if node.address in departed:
                departed.remove(node.address)
                await api.set_node_status(node.address, role, status.READY)
            await _share_backlogs(framework, supervisor)

    try:
        async with aclosing(client.watch_nodes(include_ended=True)) as updates:
            async for update in updates:
                for node in update.nodes:
                    await on_node(node)
    except WatchbillError as error:
        log.warning("watchbill no longer tells Mars which workers come and go: %s", error)


async def _share_backlogs(framework: Framework, supervisor: str) -> None:
    """Rebalances each session's queue, which Mars often does before it knows a new worker."""
    oscar = framework.oscar
    sessions = await oscar.actor_ref("SessionManagerActor", address=supervisor)
    for session in await sessions.get_sessions():
        with suppress(oscar.ActorNotExist):  # The session is starting or ending.
            uid = f"{session.session_id}_subtask_queueing"
            queue = await oscar.actor_ref(uid, address=supervisor)
            if not await queue.all_bands_busy():
                await queue.balance_queued_subtasks()
                await queue.submit_subtasks()
