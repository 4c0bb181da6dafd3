"""Requests and holds nodes that this process owns, and releases them on close."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from watchbill import _errors as errors
from watchbill._convert import arguments
from watchbill._convert.decode import decode
from watchbill._convert.node_outcomes import has_succeeded, node_failed_error
from watchbill._handles.base import Changes, Handle
from watchbill._operations.requests import OnChange, notify, release_request
from watchbill._operations.watches import updates
from watchbill._results import Node, NodeState, NodeUpdate
from watchbill._runtime.background import in_background, stop
from watchbill._shared.values import format_duration
from watchbill._transport.connection import Connection, Reconnected, check_size, log
from watchbill.v1 import cluster_pb2


class AsyncHold(Handle):
    """Tells the service that an owner is alive. Closing it releases nothing at once."""

    def __init__(self, connection: Connection, request: cluster_pb2.HoldNodesRequest) -> None:
        super().__init__(connection)
        self._request = request
        self._stream = connection.stream(request, endless=True, outage_timeout=None)
        self._holder: asyncio.Task[None] | None = None

    async def _open(self) -> None:
        while isinstance(await anext(self._stream), Reconnected):
            pass
        self._holder = asyncio.create_task(self._hold(self._stream))

    async def _hold(self, stream: AsyncGenerator[Any, None]) -> None:
        try:
            async for _ in stream:
                pass
        except errors.WatchbillError as error:
            log.warning(
                "the nodes of owner %s are no longer held, and will be released: %s",
                self._request.owner,
                error,
            )

    async def _close(self) -> None:
        for task in (self._opening, self._holder):
            if task:
                await stop(task)
        await self._stream.aclose()


class AsyncWorkers(Handle):
    """Workers that are released when this is closed, or some time after this process is gone."""

    def __init__(self, connection: Connection, request: cluster_pb2.RequestWorkersRequest) -> None:
        super().__init__(connection)
        check_size(request)
        self._request = request
        hold = cluster_pb2.HoldNodesRequest(app=request.app, owner=request.owner)
        self._hold = AsyncHold(connection, hold)
        self._may_be_recorded = False
        # Replaced whole, never changed, since other threads read it.
        self._nodes: dict[str, Node] = {}
        self._changes = Changes()
        self._follower: asyncio.Task[None] | None = None

    @property
    def request_id(self) -> str:
        """The id of the request that the nodes came from."""
        return self._request.request_id

    @property
    def nodes(self) -> list[Node]:
        """Every node of the request, kept current."""
        return list(self._nodes.values())

    @property
    def addresses(self) -> list[str]:
        """The addresses of the nodes that are ready now, and neither unhealthy nor draining."""
        ready = (node for node in self.nodes if node.state is NodeState.READY and node.address)
        return [node.address for node in ready if node.reason not in ("unhealthy", "draining")]

    async def wait(
        self, timeout: arguments.Seconds | None = None, *, on_change: OnChange | None = None
    ) -> list[Node]:
        """Returns the nodes once all are ready. Raises NodeFailedError if one fails.

        `on_change` gets each node at first, and again when it changes. After a TimedOutError the
        nodes go on starting.
        """
        seconds = arguments.optional("timeout", arguments.seconds, timeout)
        loop = asyncio.get_running_loop()
        deadline = None if seconds is None else loop.time() + seconds
        seen: dict[str, Node] = {}
        while True:
            left = None if deadline is None else deadline - loop.time()
            nodes = await in_background(self._nodes_other_than(seen, left))
            if nodes is seen:
                raise _not_ready_error(list(nodes.values()), seconds or 0)
            for node in nodes.values():
                if node != seen.get(node.id):
                    await notify(on_change, node)
            seen = nodes
            for node in nodes.values():
                if node.state.ended and not _is_ready_or_succeeded(node):
                    raise _ended_error(node)
            if all(map(_is_ready_or_succeeded, nodes.values())):
                return list(nodes.values())

    async def _nodes_other_than(
        self, seen: dict[str, Node], seconds: float | None
    ) -> dict[str, Node]:
        self._require_open()
        follower = self._follower
        assert follower
        await self._changes.until(lambda: self._nodes is not seen or follower.done(), seconds)
        self._require_open()
        if follower.done():
            follower.result()
        return self._nodes

    async def _open(self) -> None:
        await self._hold
        self._may_be_recorded = True
        try:
            response = await self._connection.call(self._request)
        except errors.WatchbillError as error:
            self._may_be_recorded = error.code in ("UNAVAILABLE", "INTERNAL")
            raise
        self._nodes = {node.id: decode(Node, node) for node in response.nodes}
        self._follower = asyncio.create_task(self._follow())
        self._follower.add_done_callback(self._changes.announce)

    async def _follow(self) -> None:
        watch = cluster_pb2.WatchNodesRequest(
            app=self._request.app, request_id=self.request_id, include_ended=True
        )
        async with contextlib.aclosing(updates(self._connection, watch, NodeUpdate)) as progress:
            async for update in progress:
                self._nodes = self._nodes | {node.id: node for node in update.nodes}
                self._changes.announce()

    async def _close(self) -> None:
        try:
            for task in (self._opening, self._follower):
                if task:
                    await stop(task)
            if self._may_be_recorded:
                app = self._request.app
                released = await release_request(self._connection, app, self.request_id, None)
                self._nodes = self._nodes | {
                    node.id: node
                    for node in released
                    if node.id not in self._nodes or not self._nodes[node.id].state.ended
                }
        finally:
            await self._hold.close()


def _is_ready_or_succeeded(node: Node) -> bool:
    return node.state is NodeState.READY or has_succeeded(node)


def _ended_error(node: Node) -> errors.WatchbillError:
    error = node_failed_error(f"node {node.id}", node)
    if node.reason == "timeout":
        return errors.TimedOutError(str(error), reason="REQUEST_TIMED_OUT", node_id=node.id)
    return error


def _not_ready_error(nodes: Sequence[Node], seconds: float) -> errors.TimedOutError:
    waiting = Counter(
        node.message or node.state for node in nodes if not _is_ready_or_succeeded(node)
    )
    causes = "; ".join(f"{count}: {cause}" for cause, count in waiting.most_common(3))
    return errors.TimedOutError(
        f"{waiting.total()} of {len(nodes)} workers are not ready after "
        f"{format_duration(seconds)} ({causes}); wait longer, or read their logs",
        reason="WAIT_TIMED_OUT",
    )
