"""Prints how long nodes waited and ran, and what they used beside what they asked for."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from watchbill._results import Node, NodeState
from watchbill._shared.values import format_memory
from watchbill.cli.output.text import format_time, show_table


def show_usage(nodes: Sequence[Node]) -> None:
    headings = ["ID", "APP", "STATE", "WAITED", "RAN", "CPU TIME", "CPUS", "PEAK MEMORY"]
    show_table(headings, [[n.id, n.app, n.state, *_cells(n)] for n in nodes], dispensable="APP")


def usage_fields(node: Node, walltime: timedelta | None) -> dict[str, str]:
    waited, ran, cpu_time, cpus, memory = _cells(node)
    limit = f" of {_clock(walltime.total_seconds())}" if walltime else ""
    now = node.used_memory_bytes
    return {
        "waited": waited,
        "expected start": expected_start(node),
        "ran": ran and ran + limit,
        "cpu time": cpu_time and cpu_time + (cpus and f" ({cpus} CPUs)"),
        "peak memory": memory and memory + ("" if now is None else f" (now {format_memory(now)})"),
    }


def expected_start(node: Node) -> str:
    """Returns the scheduler's estimate, unless it has passed."""
    start = node.estimated_start_at
    return format_time(start) if start and start > datetime.now(timezone.utc) else ""


def _cells(node: Node) -> list[str]:
    end = node.state_since if node.state.ended else datetime.now(timezone.utc)
    # A node that an older replica started has no started_at.
    never_ran = not node.host or node.state in (NodeState.PENDING, NodeState.SUBMITTED)
    waited = _between(node.queued_at or node.created_at, end if never_ran else node.started_at)
    ran = _between(node.started_at, end)
    cpus = memory = ""
    # Live CPU time is as old as its sample.
    if node.cpu_seconds is not None and (
        seconds := _between(node.started_at, node.measured_at or end)
    ):
        cpus = f"{node.cpu_seconds / seconds:.2f} of {node.cpu:g}"
    if node.peak_memory_bytes is not None:
        asked = f" of {format_memory(node.memory_bytes)}" if node.memory_bytes else ""
        memory = format_memory(node.peak_memory_bytes) + asked
    return [_clock(waited), _clock(ran), _clock(node.cpu_seconds), cpus, memory]


def _between(start: datetime | None, end: datetime | None) -> float | None:
    return max((end - start).total_seconds(), 0) if start and end else None


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
