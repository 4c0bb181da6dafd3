"""`watchbill apps`."""

import click

from watchbill._client import Client
from watchbill.cli import options
from watchbill.cli.output.apps import show_apps
from watchbill.cli.output.text import remark, show_json


@click.command()
@options.client_options
def apps(as_json: bool, server: str | None) -> None:
    """List apps, with how many of the nodes that each keeps up are ready.

    With --json, each line is an `App`.

    \b
    Example:
      watchbill apps
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        found = client.list_apps()
    if as_json:
        show_json(*found)
    elif found:
        show_apps(found)
    else:
        remark("No apps. One exists while it has templates, members or live nodes.")
