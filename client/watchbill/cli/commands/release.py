"""`watchbill wait`, `release` and `reconstruct`."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence

import click

from watchbill._client import Client
from watchbill._errors import NodeFailedError
from watchbill._results import Node, NodeState
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output.nodes import explain_endings, show_nodes
from watchbill.cli.output.progress import Progress
from watchbill.cli.output.text import counted, remark, show
from watchbill.cli.wait import until_app_ended, until_ended

_nodes_argument = functools.partial(
    click.argument,
    "names",
    type=options.WORD,
    nargs=-1,
    shell_complete=options.complete_ids(include_ended=False),
)


@click.command()
@_nodes_argument(metavar="[ID...]")
@options.app_option
@options.client_options
def wait(names: Sequence[str], app: str | None, as_json: bool, server: str | None) -> None:
    """Wait until nodes or sets end. With --app and no ID, wait for all of that app's nodes.

    The exit status is 0 only if every one's command exited with 0. Ctrl-C leaves them running.

    With --json, each line is a `Node`.

    \b
    Example:
      watchbill wait NODE_ID OTHER_ID
      watchbill wait --app sweep
    """
    if not (names or app):
        raise Misuse("give the ID of a node or set, or --app APP for all of an app's nodes")
    with Client(server) as client:
        nodes = (
            _until_named_ended(client, app, names) if names else until_app_ended(client, app or "")
        )
    failed = [n for n in nodes if n.state is NodeState.FAILED or n.exit_code != 0]
    if names or as_json:
        show_nodes(nodes, as_json=as_json)
    else:
        show(_sum_up(nodes, failed))
    if failed:
        raise click.ClickException(explain_endings(failed))


def _until_named_ended(client: Client, app: str | None, names: Sequence[str]) -> list[Node]:
    nodes = _distinct(options.find_nodes(client, app, name) for name in names)
    # A rank that has ended starts again if its set does.
    sets = [client.get_node_set(*key) for key in {(n.app, n.node_set) for n in nodes} if key[1]]
    awaited = _distinct([nodes, *(one.nodes for one in sets if one.template.restart_on)])
    headline = f"Waiting for {counted(len(awaited), 'node')} to end"
    return until_ended(client, awaited, headline)[: len(nodes)]


def _sum_up(nodes: Sequence[Node], failed: Sequence[Node]) -> str:
    ends = Counter(
        f"exited with {node.exit_code}" if node.reason == "exited" else node.reason
        for node in failed
    )
    others = "".join(f", {count} {end}" for end, count in ends.most_common())
    return f"{counted(len(nodes), 'node')}: {len(nodes) - len(failed)} succeeded{others}."


@click.command()
@_nodes_argument(metavar="ID...", required=True)
@options.app_option
@options.client_options
def release(names: Sequence[str], app: str | None, as_json: bool, server: str | None) -> None:
    """Stop nodes or sets, and wait until they have ended.

    If any ID is unknown, none is released. Releasing a node twice does no harm.

    With --json, each line is a `Node`.

    \b
    Example:
      watchbill release NODE_ID OTHER_ID
      watchbill release 127.0.0.1:20417 --app demo
    """
    with Client(server) as client:
        found = {name: options.find_nodes(client, app, name) for name in names}
        nodes = _distinct(found.values())
        recorded = 0
        try:
            for name, (node, *_) in found.items():
                if options.is_set_id(name):
                    client.free_node_set(node.app, name, no_wait=True)
                else:
                    # A rank takes the rest of its set with it.
                    nodes = _distinct(
                        [nodes, client.release_worker(node.app, node.id, no_wait=True)]
                    )
                recorded += 1
            nodes = until_ended(client, nodes, f"Stopping {counted(len(nodes), 'node')}")
        except BaseException:
            if recorded == len(found):
                remark("The release is recorded, and goes on without this command.")
            elif recorded:
                remark(f"Only the first {recorded} of {len(found)} were released; run this again.")
            raise
    show_nodes(nodes, as_json=as_json)


@click.command()
@options.id_argument
@options.app_option
@options.client_options
def reconstruct(name: str, app: str | None, as_json: bool, server: str | None) -> None:
    """Give a live or failed node, or every rank of a set, a fresh process.

    Each keeps its id, and its address wherever the host can be kept. This waits until all are
    ready.

    With --json, each line is a `Node`.

    \b
    Example:
      watchbill reconstruct NODE_ID
    """
    with Client(server) as client:
        before = {node.id: node for node in options.find_nodes(client, app, name)}
        first = next(iter(before.values()))
        try:
            with Progress(f"Restarting {name}") as progress:
                client.reconstruct_worker(
                    first.app,
                    first.id,
                    whole_set=options.is_set_id(name),
                    on_change=lambda node: progress.update([] if node == first else [node]),
                )
        except NodeFailedError as error:
            if error.node is None or error.node.incarnation == before[error.node.id].incarnation:
                raise
            show_nodes([error.node], as_json=as_json)
            raise click.ClickException(explain_endings([error.node])) from None
        except KeyboardInterrupt:
            remark(f"The restart goes on without this command; see `watchbill describe {name}`.")
            raise
        after = options.find_nodes(client, app, name if options.is_set_id(name) else first.id)
    show_nodes(after, as_json=as_json)


def _distinct(groups: Iterable[Sequence[Node]]) -> list[Node]:
    return list({node.id: node for nodes in groups for node in nodes}.values())
