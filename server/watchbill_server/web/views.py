"""Builds the dashboard's JSON, each part of bounded size. Does no I/O."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice, takewhile
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from watchbill.v1 import member_pb2
from watchbill.v1.resource_pb2 import Host
from watchbill_server.events.reading import unpack
from watchbill_server.membership import queries
from watchbill_server.model import node_sets, node_state, requests
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.tables import Row
from watchbill_server.web import terminal_text
from watchbill_server.web.node_summary import Condition, NodeSummary

Groups = Mapping[Condition, Mapping[str, Row[NodeRecord]]]
Json = dict[str, Any]

PAGE = 100
_MOST_APPS = 500
_FIRST_PROBLEMS = 6
_MOST_PROBLEMS = 500
_PLACES_FOR_WAITING = 2
_MOST_SUPERVISORS = 3
_STATE_ORDER = ("pending", "submitted", "starting", "stopping", "ready", "failed", "finished")


class Filter(NamedTuple):
    state: str
    reason: str
    queue: str
    host: str
    find: str


def plain(message: Message) -> Json:
    """Converts a message to JSON, without the fields that have their default value."""
    return MessageToDict(message, preserving_proto_field_name=True)


def apps(state: State, summary: NodeSummary, confined_to: str, chosen: str) -> Json:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for condition, rows in summary.groups(confined_to).items():
        counts[condition.app][condition.state] += len(rows)
    live = {*state.apps.rows, *state.live_nodes_by_app.groups}
    live.update(app for app, _ in state.members_by_group.groups)
    names = {name for name in (*live, *counts) if confined_to in ("", name)}
    first = heapq.nsmallest(
        _MOST_APPS, names, key=lambda one: (one != chosen, one not in live, one)
    )
    shown = [
        {
            "name": name,
            "states": counts[name],
            "supervisors": queries.supervisor_addresses(state, name)[:_MOST_SUPERVISORS],
            "stale": queries.is_stale(state, name, queries.ROLES),
        }
        for name in sorted(first, key=lambda one: (one not in live, one))
    ]
    return {"count": len(names), "shown": shown}


def members(state: State, app: str) -> Json:
    """An app's supervisors, and those of its workers that the list of nodes does not show."""
    rows = [
        row
        for row in queries.member_rows(state, app, queries.ROLES)
        if row.lease or row.value.role == member_pb2.ROLE_SUPERVISOR or not row.value.node_id
    ]
    # Keys have the role first, and "supervisor" sorts before "worker".
    first = heapq.nsmallest(PAGE, rows, key=lambda row: row.id)
    return {"count": len(rows), "shown": [plain(row.value) for row in first]}


def problems(state: State, groups: Groups, *, every: bool) -> Json:
    """Why nodes are not running: one entry for each app, queue, state and reason."""
    found = [
        (condition, len(rows), next(reversed(rows.values())))  # type: ignore[call-overload]
        for condition, rows in groups.items()
        if condition.state != "finished"
        and condition.reason != NodeReason.SET_FAILED  # The rank at fault has an entry.
        and (condition.state != "ready" or condition.reason not in ("", NodeReason.SIMULATED))
    ]
    order = {"failed": 0, "pending": 1, "submitted": 1}
    found.sort(key=lambda one: (order.get(one[0].state, 2), -one[2].revision))
    most = _MOST_PROBLEMS if every else _FIRST_PROBLEMS
    # Failures come first, but a node that has waited for an hour must not give way to them all.
    waiting = [one for one in found if order.get(one[0].state) == 1][:_PLACES_FOR_WAITING]
    failed = [one for one in found if one[0].state == "failed"]
    first = (failed[: most - len(waiting)] + found[len(failed) :])[:most]
    return {"count": len(found), "shown": [_problem(state, *one) for one in first]}


def hosts(found: list[Host], skip: int) -> Json:
    """Returns one page of hosts, with host-2 before host-10."""
    found.sort(key=lambda host: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), host.name))
    shown = [plain(host) for host in found[skip : skip + PAGE]]
    return {"count": len(found), "skip": skip, "page_size": PAGE, "shown": shown}


def nodes(groups: Groups, wanted: Filter, skip: int) -> Json:
    """Returns one page of nodes: an exact id, then by state, and within a state the newest."""
    by_state: dict[str, list[Row[NodeRecord]]] = {state: [] for state in _STATE_ORDER}
    for condition, rows in groups.items():
        if (
            condition.state in by_state
            and wanted.reason in ("", condition.reason)
            and wanted.queue in ("", condition.queue)
        ):
            by_state[condition.state] += _matching(condition, rows.values(), wanted)
    chosen = [rows for state, rows in by_state.items() if wanted.state in ("", state)]
    states = {state: len(rows) for state, rows in by_state.items()}
    if name := wanted.find.lower():
        exact = [row for rows in chosen for row in rows if row.id == name]
        chosen = [exact, *([row for row in rows if row.id != name] for rows in chosen)]
    count = sum(map(len, chosen))
    skip = min(skip, max(0, count - 1) // PAGE * PAGE)
    page: list[Row[NodeRecord]] = []
    before = 0
    for some in chosen:
        if len(page) < PAGE and before + len(some) > skip:
            some.sort(key=lambda row: (-row.created, row.value.index, row.id))
            start = max(0, skip - before)
            page += some[start : start + PAGE - len(page)]
        before += len(some)
    return {
        "states": states,
        "count": count,
        "skip": skip,
        "page_size": PAGE,
        "shown": [_listed(row.value) for row in page],
    }


def node(state: State, record: NodeRecord) -> Json:
    """Returns one node, with its retained events, from which the page draws a timeline."""
    row, mark = state.nodes.rows[record.node.id], record.node.id.encode()
    during = takewhile(lambda one: one.revision <= row.revision, state.event_log.since(row.created))
    batches = [batch for batch in during if mark in batch.value.data][-PAGE:]
    events = [
        plain(event)
        for batch in batches
        for event in unpack(state, batch)
        if event.node_id == row.id and event.kind.startswith("node_")
    ]
    return {"node": plain(node_state.to_public(record)), "events": events}


def latest_events(state: State, app: str) -> list[Json]:
    events = (
        event
        for batch in state.event_log.newest_first()
        if not app or app in batch.value.apps
        for event in reversed(list(unpack(state, batch)))
        if app in ("", event.app)
    )
    return [
        plain(event) | {"line": terminal_text.last_line(event.line)}
        for event in islice(events, PAGE)
    ]


def _matching(
    condition: Condition, rows: Iterable[Row[NodeRecord]], wanted: Filter
) -> Iterable[Row[NodeRecord]]:
    def searchable(row: Row[NodeRecord]) -> str:
        one = row.value.node
        fields = (one.id, one.address, one.host, one.job_id, one.request_id)
        return "\n".join((*fields, one.node_set, one.template)).lower()

    if wanted.host:
        rows = (row for row in rows if row.value.node.host == wanted.host)
    if (text := wanted.find.lower()) in "\n".join(condition).lower():
        return rows
    return (row for row in rows if text in searchable(row))


def _problem(state: State, condition: Condition, count: int, row: Row[NodeRecord]) -> Json:
    record = row.value
    if record.node.node_set and condition.state == "failed":
        ranks = requests.nodes_of(state, request_key_of(record.node))
        record = node_sets.root_cause_rank(ranks) or record
    return {
        "key": " ".join(condition),
        "count": count,
        "node": _listed(record),
        "last_line": terminal_text.last_line(record.node.log_tail)[-200:],
    }


def _listed(record: NodeRecord) -> Json:
    shown = node_state.to_public(record)
    shown.ClearField("log_tail")
    return plain(shown)
