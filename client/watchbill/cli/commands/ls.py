"""`watchbill ls` and `describe`."""

import contextlib
import functools

import click

from watchbill._client import Client
from watchbill._errors import FailedPreconditionError
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output.apps import show_app_in_full
from watchbill.cli.output.nodes import show_node_in_full, show_nodes, show_set_in_full
from watchbill.cli.output.text import remark, show_json
from watchbill.cli.output.usage import show_usage

_OF_TEMPLATE = ("command", "cwd", "preferred_cwd", "pass_env", "export_env")


@click.command()
@click.argument("app", type=options.NAME, required=False, shell_complete=options.complete_apps)
@click.option("-a", "--all", "include_ended", is_flag=True, help="Add the nodes that have ended.")
@click.option("--usage", is_flag=True, help="Show their times, and what they use.")
@options.client_options
def ls(
    app: str | None, include_ended: bool, usage: bool, as_json: bool, server: str | None
) -> None:
    """List live nodes, oldest first.

    With no APP, and no WATCHBILL_APP, it lists every app's.

    With --json, each line is a `Node`.

    \b
    Example:
      watchbill ls --usage
      watchbill ls demo --all --json
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        nodes = client.list_nodes(app, include_ended=include_ended, usage=usage)
        app = app or client.app
    if usage and nodes and not as_json:
        show_usage(nodes)
    else:
        show_nodes(nodes, as_json=as_json)
    if not nodes and not as_json:
        where = f" in app {app}" if app else ""
        remark(
            f"No nodes{where}."
            if include_ended
            else f"No live nodes{where}; --all adds ended ones."
        )


@click.command()
@click.argument(
    "name",
    metavar="[ID]",
    type=options.WORD,
    required=False,
    shell_complete=options.complete_ids(include_ended=True),
)
@options.app_option
@options.client_options
def describe(name: str | None, app: str | None, as_json: bool, server: str | None) -> None:
    """Show all that is known of a node, a set or, with --app alone, an app.

    That includes its command, its folder, where its variables come from and what it uses, and what
    it waits for, or why it ended and the end of its log.

    With --json, it prints a `NodeSet`, an `App`, or a `Node` with its template's `command`, `cwd`,
    `preferred_cwd`, `pass_env` and `export_env`.

    \b
    Example:
      watchbill describe NODE_ID
      watchbill describe --app demo
      watchbill describe 127.0.0.1:20417 --app demo
    """
    if not (name or app):
        raise Misuse("nothing is named; give the ID of a node or a set, or --app APP")
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        if not name:
            found = client.get_app(app)
            if as_json:
                show_json(found)
            else:
                show_app_in_full(found, client.list_nodes(app))
            return
        if not options.is_set_id(name):
            node = options.find_node(client, app, name)
            with contextlib.suppress(FailedPreconditionError):  # An older service has no usage.
                node = client.get_node(node.app, node.id, usage=True)
            template = client.get_node_template(node.app, node.id)
            if as_json:
                show_json(vars(node) | {key: getattr(template, key) for key in _OF_TEMPLATE})
            else:
                show_node_in_full(node, template)
            return
        node_set = client.get_node_set(app, name)
        if as_json:
            show_json(node_set)
            return
        # A set's own copies of its nodes have no log tails.
        ranks = functools.partial(
            client.list_nodes, node_set.app, request_id=node_set.request_id, include_ended=True
        )
        try:
            nodes = ranks(usage=True)
        except FailedPreconditionError:
            nodes = ranks()
    show_set_in_full(node_set, sorted(nodes, key=lambda node: node.rank))
