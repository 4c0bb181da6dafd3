"""`watchbill xds-bootstrap`."""

import os
import secrets
import ssl
from typing import Any

import click

from watchbill._client import Client
from watchbill._errors import PermissionDeniedError
from watchbill._transport.settings import Settings, choices_for, load_settings
from watchbill.cli import options
from watchbill.cli.output.text import remark, show_json


@click.command("xds-bootstrap")
@click.option(
    "--app", type=options.NAME, shell_complete=options.complete_apps, help="Confine it to one app."
)
@click.option("--ttl", type=options.DURATION, help="How long it lasts. Default: until revoked.")
@options.client_options
def xds_bootstrap(app: str | None, ttl: float | None, as_json: bool, server: str | None) -> None:
    """Print the JSON with which gRPC clients can dial xds:///APP.

    It holds a new token of the scope read, so it takes the scope admin to make.

    \b
    Example:
      export GRPC_XDS_BOOTSTRAP_CONFIG=$(watchbill xds-bootstrap --app demo)
    """
    name = f"xds-{secrets.token_hex(4)}"
    with Client(server) as client:
        settings = load_settings(choices_for(server))
        if settings.tunnel:
            _check_tunnel(settings)
        try:
            token = client.create_token(name, "read", app=app, ttl=ttl).token
        except PermissionDeniedError as error:
            if error.reason != "SCOPE_TOO_LOW":
                raise
            raise click.ClickException(
                "a bootstrap holds a new token, and making one needs the scope admin; "
                "ask an admin for the output of `watchbill xds-bootstrap --app APP`"
            ) from None
    show_json(_bootstrap(settings, token))
    remark(f"This holds the new read token {name}. `watchbill token revoke {name}` ends it.")


def _check_tunnel(settings: Settings) -> None:
    if not (settings.insecure or _has_own_ca(settings)):
        raise click.ClickException(
            "an xDS client would refuse the site's certificate at this end of the tunnel; "
            "use `watchbill forward APP`, or run this command and the client on the cluster"
        )
    remark(
        "Warning: This works only on this machine, until `watchbill disconnect`, and clients call "
        "the members directly. If they cannot reach them, use `watchbill forward APP`."
    )


def _bootstrap(settings: Settings, token: str) -> dict[str, Any]:
    ca = os.path.abspath(os.path.expanduser(settings.ca_path))
    tls = {"type": "tls", "config": {"ca_certificate_file": ca} if settings.ca else {}}
    shared = {
        "channel_creds": [{"type": "insecure"} if settings.insecure else tls],
        "server_features": ["xds_v3"],
    }
    ends = settings.tunnel.local_ends if settings.tunnel else {}
    direct = [{"server_uri": f"dns:///{ends.get(one, one)}", **shared} for one in settings.servers]
    # Node's client insists on a locality.
    node = {"id": "watchbill", "locality": {}, "metadata": {"token": token}}
    if len(direct) == 1 or settings.tunnel or not (settings.insecure or _has_own_ca(settings)):
        return {"xds_servers": direct, "node": node}
    # A client that has a list never tries the next of its servers. So the first is a target that
    # it resolves, by xDS too, to all the replicas, under a name that is in each one's certificate.
    return {
        "xds_servers": [{"server_uri": "xds://replicas/localhost", **shared}, *direct],
        "authorities": {"replicas": {"xds_servers": direct}},
        "node": node,
    }


def _has_own_ca(settings: Settings) -> bool:
    """Whether the CA is the one that the service made, whose certificates all name localhost."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if settings.ca:
        context.load_verify_locations(cadata=settings.ca.decode("ascii", errors="ignore"))
    return any("'watchbill CA " in str(one["subject"]) for one in context.get_ca_certs())
