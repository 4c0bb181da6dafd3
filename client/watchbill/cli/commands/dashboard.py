"""`watchbill dashboard`."""

import socket
from urllib.parse import urlsplit

import click

from watchbill._client import Client
from watchbill._shared.addresses import Address
from watchbill.cli import options
from watchbill.cli.output.text import format_time, remark, show, show_json


@click.command()
@options.client_options
def dashboard(as_json: bool, server: str | None) -> None:
    """Print a link that signs a browser in to the dashboard.

    The link works once. The browser can then read what your token can, and change nothing.

    \b
    Example:
      watchbill dashboard
    """
    with Client(server) as client:
        link = client.create_dashboard_link()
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
