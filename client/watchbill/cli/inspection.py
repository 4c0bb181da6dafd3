"""`watchbill ls`, `describe` and `logs`."""

import codecs
import sys
from collections.abc import Callable

import click

from watchbill._client import Client
from watchbill._results import LogChunk
from watchbill.cli import options
from watchbill.cli.node_views import show_node_in_full, show_nodes
from watchbill.cli.output import counted, printable, remark, show_json

_node_argument = click.argument(
    "node",
    metavar="ID",
    type=options.WORD,
    shell_complete=options.complete_nodes(include_ended=True),
)


@click.command()
@click.argument("app", type=options.NAME, required=False, shell_complete=options.complete_apps)
@click.option("-a", "--all", "include_ended", is_flag=True, help="Add the nodes that have ended.")
@options.json_option
@options.server_option
def ls(app: str | None, include_ended: bool, as_json: bool, server: str | None) -> None:
    """List live nodes, oldest first.

    With no APP, and no WATCHBILL_APP, it lists every app's.

    \b
    Example:
      watchbill ls
      watchbill ls demo --all --json
    """
    with Client(server) as client:
        nodes = client.list_nodes(app, include_ended=include_ended)
        app = app or client.app
    show_nodes(nodes, as_json=as_json)
    if not nodes and not as_json:
        where = f" in app {app}" if app else ""
        remark(
            f"No nodes{where}."
            if include_ended
            else f"No live nodes{where}; --all adds ended ones."
        )


@click.command()
@_node_argument
@options.app_option
@options.json_option
@options.server_option
def describe(node: str, app: str | None, as_json: bool, server: str | None) -> None:
    """Show all that is known of a node.

    That includes what it waits for, or why it ended and the end of its log.

    \b
    Example:
      watchbill describe NODE_ID
      watchbill describe 127.0.0.1:20417 --app demo
    """
    with Client(server) as client:
        found = options.find_node(client, app, node)
    (show_json if as_json else show_node_in_full)(found)


@click.command()
@_node_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the node ends.")
@options.app_option
@options.json_option
@options.server_option
def logs(node: str, follow: bool, app: str | None, as_json: bool, server: str | None) -> None:
    """Print a node's standard output and error.

    A pipe or a file gets the very bytes. On a terminal, control characters are spelled out.

    \b
    Example:
      watchbill logs NODE_ID -f
    """
    write = _log_writer(as_json)
    offset = 0
    with Client(server) as client:
        found = options.find_node(client, app, node)
        with client.stream_logs(found.app, found.id, follow=follow) as chunks:
            for chunk in chunks:
                if chunk.offset > offset:
                    remark(f"[{counted(chunk.offset - offset, 'byte')} no longer kept]")
                offset = chunk.offset + len(chunk.data)
                write(chunk)


def _log_writer(as_json: bool) -> Callable[[LogChunk], None]:
    decode = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace").decode
    is_terminal = sys.stdout.isatty()

    def write(chunk: LogChunk) -> None:
        if as_json:
            show_json({"data": decode(chunk.data), "offset": chunk.offset})
        elif is_terminal:
            print(printable(decode(chunk.data), keep="\n\t\r"), end="", flush=True)
        else:
            click.echo(chunk.data, nl=False)

    return write
