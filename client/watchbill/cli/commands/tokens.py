"""`watchbill token`."""

import click

from watchbill._client import Client
from watchbill._results import Scope
from watchbill.cli import options
from watchbill.cli.group import SuggestingGroup
from watchbill.cli.output.text import format_time, remark, show, show_json, show_table

_SCOPES = [scope.value for scope in Scope if scope is not Scope.UNSPECIFIED]


@click.group(cls=SuggestingGroup)
def token() -> None:
    """Create, list and revoke tokens.

    \b
    Example:
      watchbill token create ci --scope allocate --app demo --ttl 30d
    """


@token.command()
@click.argument("name", type=options.NAME)
@click.option(
    "--scope",
    type=click.Choice(_SCOPES, case_sensitive=False),
    required=True,
    help="What it may do.",
)
@click.option(
    "--app", type=options.NAME, shell_complete=options.complete_apps, help="Confine it to one app."
)
@click.option("--cluster", type=options.NAME, help="With the scope host: the pool to join.")
@click.option("--ttl", type=options.DURATION, help="How long it lasts. Default: until revoked.")
@options.client_options
def create(
    name: str,
    scope: str,
    app: str | None,
    cluster: str | None,
    ttl: float | None,
    as_json: bool,
    server: str | None,
) -> None:
    """Make a token, and print its secret this once.

    \b
    Each scope includes those before it:
      read      get, list and watch
      member    register members
      allocate  start and stop nodes from stored templates
      launch    supply commands, which run as the service's Unix account
      admin     manage tokens, jobs and hosts

    The scope host stands apart. It joins machines to one pool, and can do nothing else.

    Only the secret goes to standard output. With --json, it prints a `CreateTokenResponse`.

    \b
    Example:
      watchbill token create ci --scope allocate --app demo --ttl 30d > ci.token
    """
    with Client(server) as client:
        new = client.create_token(name, scope, app=app, ttl=ttl, cluster=cluster)
    if as_json:
        show_json(new)
    else:
        show(new.token)
        remark("Keep this secret: it is not shown again. Clients take it as WATCHBILL_TOKEN.")


@token.command("list")
@options.client_options
def list_tokens(as_json: bool, server: str | None) -> None:
    """List tokens, without their secrets.

    With --json, each line is a `TokenInfo`.

    \b
    Example:
      watchbill token list
    """
    with Client(server) as client:
        tokens = client.list_tokens()
    if as_json:
        show_json(*tokens)
        return
    show_table(
        ["NAME", "SCOPE", "APP", "CREATED", "EXPIRES"],
        [
            [
                t.name,
                f"{t.scope} of {t.cluster}" if t.cluster else t.scope,
                t.app or ("" if t.cluster else "(all)"),
                format_time(t.created_at),
                format_time(t.expires_at) or "never",
            ]
            for t in tokens
        ],
    )


@token.command()
@click.argument("name", type=options.NAME, shell_complete=options.complete_tokens)
@options.client_options
def revoke(name: str, as_json: bool, server: str | None) -> None:
    """End a token, and the calls that are open under it.

    With --json, it prints the token's `name`.

    \b
    Example:
      watchbill token revoke ci
    """
    with Client(server) as client:
        client.revoke_token(name)
    if as_json:
        show_json({"name": name})
    else:
        show(f"Token {name} is revoked.")
