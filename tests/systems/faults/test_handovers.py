"""Handovers before the walltime, while replicas and their writes fail."""

import pytest

from tests.support import is_running
from tests.systems.faults import commands
from tests.systems.faults.rig import PATIENCE, repeating
from tests.systems.faults.scenes import APP, until
from watchbill import App, Template


@pytest.mark.parametrize(
    "traps",
    [
        {"request": "crash_after", "release": "land_late"},
        {"request": "land_late", "report": "lose_answer", "release": "crash_after"},
    ],
    ids=["successor", "release"],
)
def test_a_handover_is_made_once_whatever_befalls_its_writes(rig, traps):
    client = rig.client()
    command = commands.request(rig.folder, "healthy-kept")["command"]

    def up(**settings):
        worker = Template(
            command=command, ready="started", count=2, walltime="10m", drain=1, **settings
        )
        client.up(App(name=APP, workers={"default": worker}), timeout=PATIENCE)

    def running():
        return [mark.pid for mark in commands.marks(rig.folder) if is_running(mark.pid)]

    def has_its_count():
        assert len(running()) >= 2

    up(replace_ahead=595)
    old = client.list_nodes(APP)
    for step, action in traps.items():
        rig.traps.set(step, action)
    with repeating(has_its_count, 0.1):
        until(lambda: all(client.get_node(node.id).state == "finished" for node in old))
        # A second successor would have been released as surplus.
        messages = [node.message for node in client.list_nodes(APP, include_ended=True)]
        assert not [message for message in messages if "than its count" in message]
        up()  # No further successor is due.
        until(lambda: len(running()) == len(rig.scheduler.jobs()) == 2)
    assert all(map(rig.traps.caught, traps))
    assert client.get_app(APP).workers["default"].count == 2
    assert all("walltime is near" in client.get_node(node.id).message for node in old)
    nodes = client.list_nodes(APP, include_ended=True)
    assert not [node for node in nodes if node.state == "failed"]
    assert len(commands.marks(rig.folder)) <= len(nodes)
