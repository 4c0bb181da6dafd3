"""`watchbill members`."""

from collections.abc import Iterable
from datetime import datetime

import click

from watchbill._client import Client
from watchbill._results import Member, MemberUpdate
from watchbill.cli import options
from watchbill.cli.output.text import format_time, printable, remark, show, show_json, show_table


@click.command()
@options.app_argument
@click.option("-w", "--watch", is_flag=True, help="Go on, with a line for each change.")
@options.client_options
def members(app: str, watch: bool, as_json: bool, server: str | None) -> None:
    """List an app's supervisors and workers, in every state.

    With --watch, a member that has left is printed once more, with the state `removed`.

    With --json, each line is a `Member`.

    \b
    Example:
      watchbill members demo
      watchbill members demo --watch --json
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        if watch:
            with client.watch_members(app) as updates:
                _follow(updates, as_json=as_json)
            return
        current = client.list_members(app)
    if as_json:
        show_json(*current.members)
    elif current.members:
        headings = ["ROLE", "ADDRESS", "STATE", "NODE", "LABELS"]
        show_table(headings, [_cells(one, one.state) for one in current.members])
    if current.stale:
        raise click.ClickException(
            "this list may be incomplete while members reconnect; try again in a few seconds"
        )
    if not (current.members or as_json):
        remark(f"App {app} has no members.")


def _follow(updates: Iterable[MemberUpdate], *, as_json: bool) -> None:
    shown: dict[tuple[str, str], Member] = {}
    known: dict[tuple[str, str], Member] = {}
    was_stale = False
    for update in updates:
        known = {} if update.snapshot else known
        for one in update.removed:
            known.pop((one.role, one.address), None)
        known.update({(one.role, one.address): one for one in update.members})
        if update.stale and not was_stale:
            remark("The list is unknown for now; waiting for the service.")
        was_stale = update.stale
        # A stale list may lack members that are still there.
        for key in () if update.stale else sorted(shown.keys() - known.keys()):
            _show_change(shown.pop(key), "removed", as_json=as_json)
        for one in update.members:
            if shown.get((one.role, one.address)) != one:
                shown[one.role, one.address] = one
                _show_change(one, one.state, as_json=as_json)


def _show_change(member: Member, state: str, *, as_json: bool) -> None:
    if as_json:
        show_json(vars(member) | {"state": state})
    else:
        cells = [format_time(datetime.now()), *_cells(member, state)]
        show(printable("  ".join(filter(None, cells)), keep=""))


def _cells(member: Member, state: str) -> list[str]:
    labels = " ".join(f"{key}={value}" for key, value in member.labels.items())
    return [member.role, member.address, state, member.node_id, labels]
