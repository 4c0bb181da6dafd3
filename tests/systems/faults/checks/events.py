"""Checks of the events that readers got. Each yields its violations, as sentences."""

from itertools import pairwise

from tests.systems.faults.checks.common import grouped, waited_in_vain

_STATES = ("pending", "submitted", "starting", "ready", "stopping", "finished", "failed")


def events(history):
    """Each reader has moved between replicas, and resumed from its last cursor after crashes."""
    yield from waited_in_vain(history, "every reader of events to catch up")
    finals = history("final")
    read = grouped(history("event"), "who")
    for who, notes in read.items():
        cursors = [note.event.cursor for note in notes]
        if cursors != sorted(set(cursors)):
            yield f"{who} got an event twice, or out of order"
        for final in finals:
            if [note.event for note in notes] != final.events:
                yield f"{who} got {len(notes)} events, which are not the {len(final.events)} kept"
    for final in finals:
        yield from _match_the_nodes(final.events, final.nodes)


def _match_the_nodes(events, nodes):
    by_node = grouped(events, "node_id")
    for node in nodes:
        told = [(event.incarnation, event.kind) for event in by_node[node.id]]
        if not all(_may_follow(*pair) for pair in pairwise(told)):
            yield f"a change of {node.id} was reported twice, or out of order: {told}"
        ends = (1, "node_pending"), (node.incarnation, f"node_{node.state}")
        if (*told[:1], *told[-1:]) != ends:
            yield f"the events of {node.id}, which is {node.state}, have a gap: {told}"


def _may_follow(before, after):
    """The only way back is that of a node whose submit was lost."""
    if (before[1], after[1]) == ("node_submitted", "node_pending"):
        return before[0] == after[0]
    first, second = ((n, _STATES.index(kind.removeprefix("node_"))) for n, kind in (before, after))
    return first < second
