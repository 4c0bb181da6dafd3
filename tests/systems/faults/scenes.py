"""What the directed tests share."""

import contextlib
import threading

from tests.support import eventually, is_running
from tests.systems.faults import commands
from tests.systems.faults.network import REPLICAS
from tests.systems.faults.rig import PATIENCE
from watchbill import ClosedError

APP = "scene"


def until(condition):
    return eventually(condition, PATIENCE)


def others(replica):
    return [other for other in REPLICAS if other != replica]


def start_worker(rig, client, request_id):
    return client.request_worker(APP, **commands.request(rig.folder, request_id))


def record_worker(rig, client, request_id):
    """Returns at once, with the node's id."""
    return client.request_workers(APP, 1, **commands.request(rig.folder, request_id)).nodes[0].id


def starts(rig, request_id):
    """The pids under which a request's command has started."""
    return [mark.pid for mark in commands.marks(rig.folder) if mark.request_id == request_id]


def assert_untouched(rig, client, nodes):
    for node in nodes:
        now = client.get_node(node.id)
        assert (now.state, now.pid, now.address) == ("ready", node.pid, node.address)
        assert until(lambda node=node: starts(rig, node.request_id)) == [node.pid]
        assert is_running(node.pid)


def collect(stream):
    """A list that grows with all that the stream gives, until its client is closed."""
    items = []

    def read():
        with contextlib.suppress(ClosedError):
            for item in stream:
                items.append(item)

    threading.Thread(target=read, daemon=True).start()
    until(lambda: items)
    return items


def shows(lists, *addresses):
    return (lists[-1].addresses, lists[-1].stale) == (addresses, False)
