"""Prints nodes and node sets as tables and descriptions."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from watchbill._convert.template_fields import FIELDS, Access
from watchbill._results import Node, NodeSet, NodeState, Template
from watchbill._shared.values import format_duration, format_memory, parse_memory
from watchbill.cli.output.text import (
    counted,
    format_age,
    format_time,
    show,
    show_fields,
    show_json,
    show_table,
)
from watchbill.cli.output.usage import expected_start, show_usage, usage_fields

_ENDINGS_IN_FULL = 3
_OF_NODE = (
    *("gpu_type", "labels", "health", "drain", "log"),
    *("warn", "restart_on", "max_restarts", "stop_grace"),
)
_SHOWN_FIRST = ("command", "cpu", "memory_bytes", "gpus", "gpu_type", "walltime", "image")


def show_nodes(nodes: Sequence[Node], *, as_json: bool) -> None:
    if as_json:
        show_json(*nodes)
    elif nodes:
        has_sets = any(node.node_set for node in nodes)
        has_roles = any(node.role == "supervisor" for node in nodes)
        rows = [_row(node, has_sets, has_roles) for node in nodes]
        show_table(list(rows[0]), [list(row.values()) for row in rows], dispensable="QUEUE")


def _row(node: Node, has_sets: bool, has_roles: bool) -> dict[str, object]:
    in_set = {"SET": node.node_set, "RANK": node.rank if node.node_set else ""}
    return {
        "ID": node.id,
        "APP": node.app,
        **({"ROLE": node.role} if has_roles else {}),
        **(in_set if has_sets else {}),
        "STATE": node.state,
        "FOR": format_age(node.state_since),
        "ADDRESS": node.address,
        "QUEUE": node.queue,
        "DETAIL": detail(node),
    }


def show_node_in_full(node: Node, template: Template) -> None:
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
            "command": shlex.join(template.command),
            **_surroundings(template),
            "directives": ", ".join(template.directives),
            "cpu": f"{node.cpu:g}" if node.cpu else None,
            "memory": format_memory(node.memory_bytes) if node.memory_bytes else None,
            "gpus": node.gpus or None,
            **{n.replace("_", " "): _format_field(n, getattr(template, n)) for n in _OF_NODE},
            **usage_fields(node, template.walltime),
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


def show_set_in_full(node_set: NodeSet, nodes: Sequence[Node]) -> None:
    show_fields(
        {
            "id": node_set.id,
            "app": node_set.app,
            "state": node_set.state,
            "reason": node_set.reason,
            "message": node_set.message,
            "scheduler reason": node_set.scheduler_reason,
            "size": node_set.size,
            "per host": node_set.per_host or None,
            "hosts": ", ".join(node_set.hosts),
            "queue": node_set.queue,
            "job id": node_set.job_id,
            **template_summary(node_set.template),
            "request id": node_set.request_id,
            "created": format_time(node_set.created_at),
        }
    )
    for key, value in node_set.annotations.items():
        show_fields({"annotation": f"{key}={value}"})
    show("")
    show_table(
        ["RANK", "ID", "STATE", "HOST", "ADDRESS", "DETAIL"],
        [[n.rank, n.id, n.state, n.host, n.address, detail(n)] for n in nodes],
    )
    show("")
    show_usage(nodes)
    for node in root_cause_ranks(node_set, nodes)[:1]:
        if node.log_tail.strip():
            show(_log_tail(node))


def template_summary(template: Template) -> dict[str, object]:
    """Returns the text of the template's shown fields by label, and None for unset ones."""
    return {
        (field.key or name).replace("_", " "): _format_field(name, getattr(template, name))
        for name in (*_SHOWN_FIRST, *FIELDS)
        if (field := FIELDS[name]).shown and field.access is not Access.SECRET
    } | _surroundings(template)


def _surroundings(template: Template) -> dict[str, object]:
    """Says where a command starts and where its variables come from, without their values."""
    if not template.command:
        return {}
    preferred = template.preferred_cwd and f"{template.preferred_cwd} (if its host has that)"
    sources = [
        "the caller's, exported"
        if template.export_env
        else "the service's or the host's, not the caller's"
    ]
    if passed := sorted(set(template.pass_env) - set(template.env)):
        sources.append(f"{', '.join(passed)} from the caller")
    if template.env:
        sources.append(f"{', '.join(template.env)} as given")
    if template.setup:
        sources.append(f"then {counted(len(template.setup), 'line')} of setup")
    return {"folder": template.cwd or preferred or "the job's", "environment": "; ".join(sources)}


def _format_field(name: str, value: Any) -> str | None:
    if not value and (name, value) != ("max_restarts", 0):
        return None
    if name == "command":
        return shlex.join(value)
    if FIELDS[name].parse is parse_memory:
        return format_memory(value)
    if name == "health":
        value = {
            key: f"{item.total_seconds():g}s" if isinstance(item, timedelta) else item
            for key, item in vars(value).items()
            if item not in (None, "")
        } or True
    if isinstance(value, timedelta):
        return format_duration(value.total_seconds())
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(value)
    return "yes" if value is True else f"{value:g}" if isinstance(value, float) else str(value)


def root_cause_ranks(node_set: NodeSet, nodes: Sequence[Node]) -> list[Node]:
    """Returns the ranks that caused the set to fail, with the one that the set names first."""
    failed = [n for n in nodes if n.state is NodeState.FAILED and n.reason == node_set.reason]
    return sorted(failed, key=lambda node: node.message not in node_set.message)


def detail(node: Node) -> str:
    """Returns, in one line, what a node waits for or why it ended."""
    if node.state.ended:
        shows_code = node.exit_code is not None and node.reason != "released"
        return f"{node.reason} ({node.exit_code})" if shows_code else node.reason
    text = node.message.partition("\n")[0] or node.reason
    if node.scheduler_reason and node.scheduler_reason not in text:
        text = f"{text} ({node.scheduler_reason})".lstrip()
    if start := expected_start(node):
        text = f"{text} Expected to start at {start}."
    return f"(outdated) {text}".rstrip() if node.outdated else text


def explain_endings(nodes: Sequence[Node]) -> str:
    """Returns the reason, exit code and log tail, once for all the nodes that ended alike."""
    alike: dict[object, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: node.reason == "set_failed"):
        alike.setdefault((node.reason, node.exit_code, node.message), []).append(node)
    groups = list(alike.values())
    parts = []
    for node, *others in groups[:_ENDINGS_IN_FULL]:
        rank = f" (rank {node.rank} of {node.node_set})" if node.node_set else ""
        who = f"node {node.id}{rank}" + (f" and {len(others)} more" if others else "")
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
