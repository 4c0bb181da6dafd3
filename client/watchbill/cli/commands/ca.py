"""`watchbill ca`."""

import re

import click

from watchbill._client import Client
from watchbill._transport.settings import choices_for, load_settings
from watchbill.cli import options
from watchbill.cli.output.text import show_json


@click.command()
@options.client_options
def ca(as_json: bool, server: str | None) -> None:
    """Print the CA certificate with which clients verify the service.

    Run it where the service already answers you, as in the account that runs it. Clients elsewhere
    take the file as WATCHBILL_CA. It is no secret.

    \b
    Example:
      watchbill ca > ca.pem
    """
    # The call proves that this CA is that service's.
    with Client(server) as client:
        client.get_status()
    settings = load_settings(choices_for(server))
    if settings.insecure:
        raise click.ClickException(
            "the service runs with --insecure, so it has no CA; set WATCHBILL_INSECURE=1 instead"
        )
    if not settings.ca:
        raise click.ClickException(
            "the service's certificate is from a public CA; leave WATCHBILL_CA unset"
        )
    # The file may hold a private key too.
    found = re.findall("(?s)-+BEGIN CERTIFICATE-.*?-END CERTIFICATE-+", settings.ca.decode())
    pem = "".join(f"{certificate}\n" for certificate in found)
    if as_json:
        show_json({"pem": pem})
    else:
        click.echo(pem, nl=False)
