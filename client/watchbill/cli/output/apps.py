"""Prints apps as a table and as descriptions."""

import textwrap
from collections.abc import Sequence

from watchbill._results import App, Node, TemplateStatus
from watchbill.cli.output.nodes import show_nodes, template_summary
from watchbill.cli.output.text import show, show_fields, show_table


def show_apps(apps: Sequence[App]) -> None:
    show_table(
        ["APP", "STATE", "READY", "OUTDATED", "NODES", "MEMBERS", "DETAIL"],
        [_row(app) for app in apps],
    )


def show_app_in_full(app: App, nodes: Sequence[Node]) -> None:
    show_fields(
        {
            "app": app.name,
            "state": _state(app.statuses),
            "version": app.version and f"{app.version.number} ({app.version.state})",
            "reverted": _reverted(app),
            "revision": app.revision or None,
            "members": app.member_count,
            "nodes": app.node_count,
        }
    )
    for status in app.statuses:
        template = app.workers.get(status.template) if status.template else app.supervisor
        show("")
        show_fields(
            {
                "template": status.template or "(supervisor)",
                "state": _state([status]),
                "ready": f"{_available(status)} of {status.count}",
                "outdated": status.outdated_count or None,
                "message": status.message,
                **(template_summary(template) if template else {}),
            }
        )
        if status.message and status.log_tail.strip():
            tail = textwrap.indent(status.log_tail.rstrip(), "    ")
            show(f"The end of {status.node_id}'s log:\n{tail}")
    if nodes:
        show("")
        show_nodes(nodes, as_json=False)


def _row(app: App) -> list[object]:
    wanted = sum(one.count for one in app.statuses)
    # One template's spare nodes must not make up for another's missing ones.
    ready = sum(min(_available(one), one.count) for one in app.statuses)
    detail = next((one.message for one in app.statuses if one.message), _reverted(app))
    return [
        app.name,
        _state(app.statuses),
        f"{ready}/{wanted}" if app.statuses else "",
        sum(one.outdated_count for one in app.statuses) or "",
        app.node_count,
        app.member_count,
        detail.partition("\n")[0],
    ]


def _reverted(app: App) -> str:
    return app.reverted.message if app.reverted else ""


def _state(statuses: Sequence[TemplateStatus]) -> str:
    if any(one.failed for one in statuses):
        return "failed"
    if any(_available(one) < one.count for one in statuses):
        return "degraded"
    if any(one.outdated_count for one in statuses):
        return "updating"
    return "ready" if statuses else ""


def _available(status: TemplateStatus) -> int:
    # An older service gives only ready_count.
    return max(status.available_count, status.ready_count)
