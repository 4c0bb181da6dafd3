"""Watches nodes, showing progress, until they reach the state that a command waits for."""

import threading
import time
from collections.abc import Callable, Sequence

from watchbill._client import Client
from watchbill._errors import FailedPreconditionError, NotFoundError, UnavailableError
from watchbill._results import Node, NodeUpdate
from watchbill._runtime.blocking import Stream
from watchbill.cli.output.progress import Progress


def follow(
    client: Client,
    nodes: Sequence[Node],
    progress: Progress,
    is_done: Callable[[Node], bool],
    *,
    ends_all: Callable[[Node], bool] = lambda _: False,
    outage_deadline: float | None = None,
) -> list[Node]:
    """Returns the nodes once all are done, or one `ends_all`.

    It rides out an outage, up to `outage_deadline` on the monotonic clock if that is given.
    """
    current = {node.id: node for node in nodes}
    give_up: threading.Timer | None = None
    with _narrowest_watch(client, nodes) as updates:
        for update in updates:
            progress.note_outage(update.stale)
            if give_up:
                give_up.cancel()
            if update.stale and outage_deadline is not None:
                give_up = threading.Timer(outage_deadline - time.monotonic(), updates.close)
                give_up.daemon = True
                give_up.start()
            current.update(_changes(client, current, update))
            waiting = [node for node in current.values() if not is_done(node)]
            progress.update(waiting, [node for node in current.values() if is_done(node)])
            if not waiting or any(map(ends_all, current.values())):
                return list(current.values())
    raise UnavailableError("the service stayed away past the timeout; check that it is running")


def until_ended(client: Client, nodes: Sequence[Node], headline: str) -> list[Node]:
    """Waits for nodes to end. Then raises if one cannot, since no replica leads its cluster."""
    with Progress(headline) as progress:
        last = follow(client, nodes, progress, _is_settled)
    return _require_ended(last)


def until_app_ended(client: Client, app: str) -> list[Node]:
    """Waits until the app has no live node, and returns all of its nodes that were seen."""
    waiting: dict[str, Node] = {}
    done: dict[str, Node] = {}
    with (
        Progress(f"Waiting for the nodes of {app} to end") as progress,
        client.watch_nodes(app, include_ended=True) as updates,
    ):
        for update in updates:
            progress.note_outage(update.stale)
            for node_id in list(waiting) if update.snapshot else update.removed:
                waiting.pop(node_id, None)
            for node in update.nodes:
                now, before = (done, waiting) if _is_settled(node) else (waiting, done)
                now[node.id] = node
                before.pop(node.id, None)
            progress.count(list(waiting.values()), list(done.values()))
            if not (waiting or update.stale):
                break
    if not done:
        message = f"the app {app} has no node, live or ended; see `watchbill apps`"
        raise NotFoundError(message, reason="NODE_NOT_FOUND")
    return _require_ended(list(done.values()))


def _is_settled(node: Node) -> bool:
    return node.state.ended or node.reason == "no_driver"


def _require_ended(last: list[Node]) -> list[Node]:
    if stuck := next((node for node in last if not node.state.ended), None):
        message = f"The node {stuck.id} is not known to have ended. {stuck.message}"
        raise FailedPreconditionError(message, reason="NO_DRIVER", node_id=stuck.id)
    return last


def _narrowest_watch(client: Client, nodes: Sequence[Node]) -> Stream[NodeUpdate]:
    first = nodes[0]
    if len(nodes) == 1:
        return client.watch_nodes(first.app, node=first.id)
    if any(node.app != first.app for node in nodes):
        return client.watch_nodes("")
    if all(node.request_id == first.request_id for node in nodes):
        return client.watch_nodes(first.app, request_id=first.request_id, include_ended=True)
    return client.watch_nodes(first.app)


def _changes(client: Client, current: dict[str, Node], update: NodeUpdate) -> dict[str, Node]:
    """Returns the update's nodes, and fetches those that have left the watch."""
    changes = {node.id: node for node in update.nodes if node.id in current}
    # A snapshot of live nodes leaves out those that ended while nobody watched.
    for node in current.values():
        is_missing = node.id not in changes and (update.snapshot or node.id in update.removed)
        if is_missing and not node.state.ended:
            changes[node.id] = client.get_node(node.app, node.id)
    return changes
