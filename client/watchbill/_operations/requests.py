"""Waits for requested nodes, and releases them when the caller stops waiting."""

import asyncio
import contextlib
import inspect
import math
from collections.abc import AsyncIterator, Callable
from typing import Any

from watchbill import _errors as errors
from watchbill._convert.decode import decode
from watchbill._operations.watches import updates
from watchbill._results import Node, NodeUpdate
from watchbill._runtime.background import shielded, stop, wait_for
from watchbill._transport.connection import Connection, without_hiding
from watchbill._transport.grpc_errors import add_to_message
from watchbill.v1 import cluster_pb2

OnChange = Callable[[Node], object]

_RELEASE_SECONDS = 10.0
_STOP_SECONDS = 5.0


async def notify(on_change: OnChange | None, node: Node) -> None:
    if on_change and inspect.isawaitable(outcome := on_change(node)):
        await outcome


async def get_node(connection: Connection, app: str, node: str) -> Node:
    response = await connection.call(cluster_pb2.GetNodeRequest(app=app, node=node))
    return decode(Node, response.node)


async def ready_node(
    connection: Connection,
    request: Any,
    watch: cluster_pb2.WatchNodesRequest,
    on_change: OnChange | None,
    outage_timeout: float = math.inf,
) -> Node:
    """Makes a call that returns once its node is ready, and reports the node's progress."""
    progress = ChangeReporter(connection, watch, on_change)
    node = decode(Node, (await progress.during(request, outage_timeout)).node)
    await progress.report(node)
    return node


class ChangeReporter:
    """Watches nodes, and calls `on_change` with each one that has changed."""

    def __init__(
        self,
        connection: Connection,
        watch: cluster_pb2.WatchNodesRequest,
        on_change: OnChange | None,
    ) -> None:
        self._connection = connection
        self._watch = watch
        self._on_change = on_change
        self._last: dict[str, Node] = {}

    async def report(self, node: Node) -> None:
        if node != self._last.get(node.id):
            self._last[node.id] = node
            await notify(self._on_change, node)

    async def during(self, request: Any, outage_timeout: float = math.inf) -> Any:
        """Makes a call that waits for the nodes, and returns its response."""
        call = asyncio.ensure_future(
            self._connection.call(request, slow=True, outage_timeout=outage_timeout)
        )
        try:
            if self._on_change:
                follower = asyncio.ensure_future(self._follow())
                try:
                    await asyncio.wait([call, follower], return_when=asyncio.FIRST_COMPLETED)
                    if follower.done():
                        follower.result()
                finally:
                    await stop(follower)
            return await call
        except errors.NodeFailedError as error:
            with contextlib.suppress(errors.WatchbillError):
                error.node = await get_node(self._connection, request.app, error.node_id)
            if error.node:
                await self.report(error.node)
            raise
        finally:
            await stop(call)

    async def _follow(self) -> None:
        changes = updates(self._connection, self._watch, NodeUpdate)
        async with contextlib.aclosing(changes):
            while True:
                try:
                    update = await anext(changes)
                except errors.WatchbillError:
                    return  # The call itself decides the outcome.
                for node in update.nodes:
                    await self.report(node)


@contextlib.asynccontextmanager
async def released_if_abandoned(connection: Connection, request: Any) -> AsyncIterator[None]:
    """Releases the request if the block is cancelled, or fails with an error of the caller's."""
    app, request_id = request.app, request.request_id
    try:
        yield
    except errors.WatchbillError as error:
        is_unknown = isinstance(error, errors.UnavailableError | errors.ClosedError)
        if is_unknown and connection.channels.have_connected:
            add_to_message(
                error,
                f"The request may have been recorded: repeat it with request_id={request_id!r}, "
                f"or {how_to_release(app, request_id)}",
            )
        raise
    except GeneratorExit:
        raise
    except BaseException as error:
        await shielded(_abandon(connection, app, request_id, error))
        raise


async def _abandon(connection: Connection, app: str, request_id: str, cause: object) -> None:
    with without_hiding(cause):
        await release_request(connection, app, request_id, _STOP_SECONDS)


async def release_request(
    connection: Connection, app: str, request_id: str, stop_seconds: float | None
) -> list[Node]:
    """Releases a request and waits for its nodes to stop. Raises only if that is not recorded."""
    if not connection.channels.have_connected:
        return []
    request = cluster_pb2.ReleaseWorkerRequest(app=app, request_id=request_id, no_wait=True)
    try:
        response = await wait_for(_RELEASE_SECONDS, connection.call(request))
    except (errors.WatchbillError, asyncio.TimeoutError) as error:
        raise errors.UnavailableError(
            f"could not release request {request_id} of app {app} "
            f"({str(error) or 'the service does not answer'}), so its nodes may still run; "
            f"once the service is back, {how_to_release(app, request_id)}",
            reason="NOT_RELEASED",
        ) from None
    request.no_wait = False
    with contextlib.suppress(errors.WatchbillError, asyncio.TimeoutError):
        response = await wait_for(stop_seconds, connection.call(request, slow=True))
    return [decode(Node, node) for node in response.nodes]


def how_to_release(app: str, request_id: str) -> str:
    return (
        f"call release_worker({app!r}, request_id={request_id!r}), or find its nodes with "
        f"`watchbill ls {app}` and `watchbill release` them"
    )
