"""`watchbill supervisors`."""

import click

from watchbill._client import Client
from watchbill._results import Supervisors
from watchbill.cli import options
from watchbill.cli.output.text import printable, remark, show, show_json


@click.command()
@options.app_argument
@click.option("-a", "--all", "include_starting", is_flag=True, help="Add those still starting.")
@click.option(
    "-w", "--watch", is_flag=True, help="Print the whole list on one line, at each change."
)
@options.client_options
def supervisors(
    app: str, include_starting: bool, watch: bool, as_json: bool, server: str | None
) -> None:
    """Print the addresses of an app's ready supervisors.

    With --json, each line is a list: its `addresses`, its `revision`, and whether it is `stale`.

    \b
    Example:
      watchbill supervisors demo
      watchbill supervisors demo --watch --json
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        if watch:
            with client.watch_supervisors(app, include_starting=include_starting) as lists:
                for current in lists:
                    (show_json if as_json else _show_on_one_line)(current)
            return
        current = client.get_supervisors(app, include_starting=include_starting)
    if as_json:
        show_json(current)
        return
    for address in current.addresses:
        show(printable(address, keep=""))
    if current.stale:
        raise click.ClickException(
            "this list may be incomplete while members reconnect; try again in a few seconds"
        )
    if not current.addresses:
        remark(f"App {app} has no {'' if include_starting else 'ready '}supervisors.")


def _show_on_one_line(current: Supervisors) -> None:
    if current.stale:
        remark("The list is unknown for now; waiting for the service.")
    else:
        show(printable(" ".join(current.addresses), keep="") or "(none)")
