"""`watchbill dashboard`."""

import dataclasses
import socket
from urllib.parse import urlsplit

import click

from watchbill._client import Client
from watchbill._results import DashboardLink
from watchbill._shared.addresses import Address
from watchbill._transport.settings import Tunnel, choices_for, load_settings
from watchbill.cli import options
from watchbill.cli.output.text import format_time, remark, show, show_json


@click.command()
@options.client_options
def dashboard(as_json: bool, server: str | None) -> None:
    """Print a link that signs a browser in to the dashboard.

    The link works once. The browser can then read what your token can, and change nothing.

    With --json, it prints a `CreateDashboardLinkResponse`.

    \b
    Example:
      watchbill dashboard
    """
    with Client(server) as client:
        link = client.create_dashboard_link()
    if tunnel := load_settings(choices_for(server)).tunnel:
        link = _through(tunnel, link)
    if as_json:
        show_json(link)
        return
    show(link.url)
    if link.expires_at:
        remark(f"This link works once, until {format_time(link.expires_at)}.")
    url = urlsplit(link.url)
    if Address(url.hostname or "", 0).is_loopback and link.host != socket.gethostname():
        remark(
            f"That address is on {link.host}. To reach it from here, first run: "
            f"ssh -N -L {url.port}:{url.netloc} {link.host}"
        )


def _through(tunnel: Tunnel, link: DashboardLink) -> DashboardLink:
    url = urlsplit(link.url)
    if not (end := tunnel.local_ends.get(Address(url.hostname or "", url.port or 0))):
        raise click.ClickException(
            f"the dashboard is on {link.host}, and the tunnel does not lead there; run "
            "`watchbill connect` again, or disconnect and connect to that host by its own name"
        )
    here = url._replace(netloc=str(end)).geturl()
    return dataclasses.replace(link, url=here, host=socket.gethostname())
