"""Bringing apps up, and reading what became of them."""

from tests.support import SLEEP, eventually


def bring_up(client, app=None, supervisor=None, **worker):
    workers = {"default": {"command": SLEEP, **worker}}
    client.apply_app(app, supervisor=supervisor, workers=workers)
    client.wait_app(app, timeout=60)
    return client.list_nodes(app)


def history(client, app=None, kinds=()):
    return list(client.watch_events(app, kinds=kinds, follow=False))


def ids(nodes):
    return {node.id for node in nodes}


def ready_nodes(client, count, app=None, other_than=()):
    """Waits until the app has exactly so many live nodes, all ready and none of those others."""

    def look():
        nodes = client.list_nodes(app)
        is_there = len(nodes) == count and all(node.state == "ready" for node in nodes)
        return is_there and not ids(nodes) & ids(other_than) and nodes

    return eventually(look)


def fewest_and_most(events, at_first):
    """The fewest nodes that were ready at once, and the most that were wanted at once."""
    ready, wanted = set(ids(at_first)), set(ids(at_first))
    fewest = most = len(ready)
    for event in events:
        if event.kind == "node_pending":
            wanted.add(event.node_id)
        elif event.kind == "node_ready":
            ready.add(event.node_id)
        elif event.kind in ("node_stopping", "node_finished", "node_failed"):
            ready.discard(event.node_id)
            wanted.discard(event.node_id)
        fewest, most = min(fewest, len(ready)), max(most, len(wanted))
    return fewest, most


def log_of(client, node):
    with client.stream_logs(node.id) as chunks:
        return b"".join(chunk.data for chunk in chunks).decode()
