"""Turns an app into its message, and waits for it to be up."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from watchbill import _errors as errors
from watchbill._convert import arguments
from watchbill._convert.arguments import checked
from watchbill._convert.decode import decode
from watchbill._convert.template_fields import template_fields
from watchbill._operations.requests import ChangeReporter, OnChange, notify
from watchbill._results import App, Node, TemplateStatus
from watchbill._runtime.background import wait_for
from watchbill._shared.values import format_duration
from watchbill._transport.connection import Connection
from watchbill.v1 import app_pb2, cluster_pb2

_LAST_GET_SECONDS = 5.0


def message(name: str, supervisor: object, workers: object, is_remote: bool) -> app_pb2.App:
    if not isinstance(workers, Mapping):
        raise errors.InvalidArgumentError(
            "workers: give a dict of templates by name, such as {'default': Template(...)}"
        )

    def template_of(where: str, options: object) -> Any:
        fields = checked(where, lambda given: template_fields(given, is_remote), options)
        return app_pb2.Template(**fields)

    return app_pb2.App(
        name=name,
        supervisor=None if supervisor is None else template_of("supervisor", supervisor),
        workers={
            checked("workers", arguments.name, key): template_of(f"workers.{key}", template)
            for key, template in workers.items()
        },
    )


def revision(value: object) -> int | None:
    return arguments.optional("if_revision", arguments.whole_number(0, 2**63 - 1), value)


def version_number(app: App) -> int | None:
    """Returns None for an app from a replica of 0.1.0, which keeps no versions."""
    return app.version.number if app.version else None


async def get(connection: Connection, app: str) -> App:
    return decode(App, (await connection.call(app_pb2.GetAppRequest(app=app))).app)


async def wait(
    connection: Connection,
    app: str,
    version: int,
    seconds: float | None,
    on_change: OnChange | None,
) -> App:
    async def on_kept_change(node: Node) -> None:
        if node.kept:
            await notify(on_change, node)

    watch = cluster_pb2.WatchNodesRequest(app=app)
    progress = ChangeReporter(connection, watch, on_kept_change if on_change else None)
    try:
        request = app_pb2.WaitAppRequest(app=app, version=version)
        response = await wait_for(seconds, progress.during(request))
    except asyncio.TimeoutError as error:
        if seconds is None or isinstance(error, errors.WatchbillError):
            raise
        causes = "the service does not answer"
        with contextlib.suppress(errors.WatchbillError, asyncio.TimeoutError):
            statuses = (await wait_for(_LAST_GET_SECONDS, get(connection, app))).statuses
            causes = "; ".join(map(summary, statuses))
        raise errors.TimedOutError(
            f"the app {app} is not up after {format_duration(seconds)} ({causes}), and goes on "
            f"starting; see `watchbill ls {app}` for what its nodes wait for, or take it down",
            reason="WAIT_TIMED_OUT",
        ) from None
    if on_change:
        listing = await connection.all_pages(cluster_pb2.ListNodesRequest(app=app))
        for node in listing.nodes:
            await progress.report(decode(Node, node))
    return decode(App, response.app)


def summary(status: TemplateStatus) -> str:
    outdated = f", {status.outdated_count} outdated" if status.outdated_count else ""
    counts = f"{status.template or 'supervisor'}: {status.ready_count} of {status.count} ready"
    return ". ".join(filter(None, [counts + outdated, status.message.rstrip(".")]))
