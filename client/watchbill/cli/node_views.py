"""Nodes as people read them."""

import textwrap
from collections.abc import Sequence

from watchbill._results import Node, NodeState
from watchbill._values import format_memory
from watchbill.cli.output import format_age, format_time, show, show_fields, show_json, show_table

_ENDINGS_IN_FULL = 3


def show_nodes(nodes: Sequence[Node], *, as_json: bool) -> None:
    if as_json:
        for node in nodes:
            show_json(node)
    elif nodes:
        show_table(
            ["ID", "APP", "STATE", "FOR", "ADDRESS", "QUEUE", "DETAIL"],
            [
                [n.id, n.app, n.state, format_age(n.state_since), n.address, n.queue, detail(n)]
                for n in nodes
            ],
            dispensable="QUEUE",
        )


def show_node_in_full(node: Node) -> None:
    show_fields(
        {
            "id": node.id,
            "app": node.app,
            "role": node.role,
            "state": node.state,
            "since": node.state_since
            and f"{format_time(node.state_since)} ({format_age(node.state_since)} ago)",
            "reason": node.reason,
            "message": node.message,
            "scheduler reason": node.scheduler_reason,
            "exit code": node.exit_code,
            "address": node.address,
            "host": node.host,
            "pid": node.pid or None,
            "incarnation": node.incarnation,
            "queue": node.queue,
            "job id": node.job_id,
            "node set": node.node_set and f"{node.node_set}, rank {node.rank}",
            "template": node.template,
            "cpu": f"{node.cpu:g}" if node.cpu else None,
            "memory": format_memory(node.memory_bytes) if node.memory_bytes else None,
            "gpus": node.gpus or None,
            "owner": node.owner,
            "request id": node.request_id,
            "created": format_time(node.created_at),
            "simulated": "yes, no process runs" if node.simulated else None,
        }
    )
    for warning in node.warnings:
        show(f"warning: {warning}")
    if node.log_tail:
        show(_log_tail(node))


def detail(node: Node) -> str:
    """What a node waits for, or why it ended."""
    if node.state.ended:
        is_telling = node.exit_code is not None and node.reason != "released"
        return f"{node.reason} ({node.exit_code})" if is_telling else node.reason
    text = node.message or node.reason
    if node.scheduler_reason and node.scheduler_reason not in text:
        return f"{text} ({node.scheduler_reason})".lstrip()
    return text


def explain_endings(nodes: Sequence[Node]) -> str:
    """The reason, exit code and log tail, once for all the nodes that ended alike."""
    alike: dict[object, list[Node]] = {}
    for node in nodes:
        alike.setdefault((node.reason, node.exit_code, node.message), []).append(node)
    groups = list(alike.values())
    parts = []
    for node, *others in groups[:_ENDINGS_IN_FULL]:
        who = f"node {node.id} and {len(others)} more" if others else f"node {node.id}"
        outcome = "failed" if node.state is NodeState.FAILED else "ended"
        code = "" if node.exit_code is None else f", exit code {node.exit_code}"
        message = node.message and f": {node.message}"
        parts.append(f"{who} {outcome} ({node.reason}{code}){message}")
        if node.log_tail.strip():
            parts.append(_log_tail(node))
    if more := sum(map(len, groups[_ENDINGS_IN_FULL:])):
        parts.append(f"So did {more} more, for other reasons; see `watchbill describe ID`.")
    return "\n".join(parts)


def _log_tail(node: Node) -> str:
    return f"The end of {node.id}'s log:\n" + textwrap.indent(node.log_tail.rstrip(), "    ")
