"""Checks of the events that readers got. Each yields its violations, as sentences."""

from tests.systems.faults.checks.common import grouped, waited_in_vain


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
        if len(set(told)) < len(told):
            yield f"a change of {node.id} was reported twice: {told}"
        ends = (1, "node_pending"), (node.incarnation, f"node_{node.state}")
        if (*told[:1], *told[-1:]) != ends:
            yield f"the events of {node.id}, which is {node.state}, have a gap: {told}"
