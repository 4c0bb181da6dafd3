"""`watchbill request`."""

import functools
import os
import time
from collections.abc import Sequence
from typing import Any

import click

from watchbill._client import Client
from watchbill._errors import WatchbillError
from watchbill._results import Node, NodeState
from watchbill._values import parse_amount, parse_memory
from watchbill.cli import options
from watchbill.cli.exits import interrupt_on_sigterm
from watchbill.cli.following import follow, until_ended
from watchbill.cli.node_views import explain_endings, show_nodes
from watchbill.cli.output import counted, remark
from watchbill.cli.progress import Progress

# With no check to pass, a command is ready for a moment even if it fails at once.
_SECOND_LOOK_AFTER = 0.5


def _parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        # The text is not shown, since it may be a secret.
        raise ValueError("write NAME=VALUE, such as OMP_NUM_THREADS=1")
    return name.strip(), value


def _parse_folder(text: str) -> str:
    """`~` is left for the node's host. A relative path starts from here, as in any command."""
    return text if text.startswith(("/", "~")) else os.path.abspath(text)


@click.command(cls=options.TakesCommand)
@options.app_argument
@click.option(
    "-n", "--count", type=options.whole_number(1), default="1", help="How many workers. Default: 1."
)
@click.option("--template", type=options.NAME, help="The stored template, if not the default one.")
@click.option("--cpu", type=options.Parsed("x", parse_amount), help="CPUs for each, such as 0.5.")
@click.option(
    "--memory",
    "memory_bytes",
    type=options.Parsed("size", parse_memory),
    help="Memory for each, such as 1GiB.",
)
@click.option("--gpus", type=options.whole_number(0), help="GPUs for each.")
@click.option("--walltime", type=options.DURATION, help="How long each may run, such as 30m.")
@click.option("--queue", type=options.WORD, metavar="CLUSTER/QUEUE", help="Where to run.")
@options.ready_option
@click.option(
    "--env",
    type=options.Parsed("name=value", _parse_variable),
    multiple=True,
    help="A variable for the command. May be repeated.",
)
@click.option(
    "--cwd",
    type=options.Parsed("folder", _parse_folder),
    help="The command's working folder, on the worker's host.",
)
@click.option(
    "--request-id",
    type=options.WORD,
    metavar="ID",
    help="Makes this safe to repeat: the same id gives the same workers.",
)
@click.option(
    "--timeout",
    type=options.DURATION,
    help="Release them all unless they are ready by then, queueing included.",
)
@click.option("--no-wait", is_flag=True, help="Return once the request is recorded.")
@options.json_option
@options.server_option
def request(
    app: str,
    command: list[str],
    env: Sequence[tuple[str, str]],
    request_id: str | None,
    no_wait: bool,
    as_json: bool,
    server: str | None,
    **settings: Any,
) -> None:
    """Start workers, and wait until they are ready.

    They run the command that follows --, or else that of the app's template, and keep running
    until they are released. If one fails first, or on Ctrl-C, all are released.

    \b
    Example:
      watchbill request demo -n 3 -- python3 -m http.server {port} --bind {host}
      watchbill request demo --template gpu --memory 4GiB --timeout 10m
    """
    request_id = request_id or os.urandom(12).hex()
    settings["command"] = [options.TEXT(word) for word in command] or None
    settings["env"] = dict(env)
    interrupt_on_sigterm()
    with Client(server) as client:
        try:
            nodes = list(client.request_workers(app, request_id=request_id, **settings).nodes)
            # A repeated request may have failed long ago, and its other workers be in use.
            had_failed = any(map(_has_failed, nodes))
            if not no_wait:
                nodes = _wait(client, nodes, settings["timeout"], settings["ready"])
        except KeyboardInterrupt:
            remark(f"Interrupted; releasing request {request_id}.")
            released = _release(client, app, request_id)
            remark(f"Released {counted(len(released), 'worker')}; none is left running.")
            raise
        failed = [node for node in nodes if _has_failed(node)]
        others = [node for node in nodes if not node.state.ended]
        if not failed:
            show_nodes(nodes, as_json=as_json)
            return
        remark(f"Error: {explain_endings(failed)}")
        if others and had_failed:
            remark(
                f"That was before this call, so {counted(len(others), 'other worker')} "
                "will keep running; stop them with `watchbill release ID...`."
            )
        elif others:
            nodes = _release(client, app, request_id)
            remark(f"Released {counted(len(others), 'other worker')}; none is left running.")
        show_nodes(nodes, as_json=as_json)
        raise click.exceptions.Exit(1)


def _wait(
    client: Client, nodes: list[Node], timeout: float | None, ready: str | None
) -> list[Node]:
    until_ready = functools.partial(
        follow,
        client,
        is_done=lambda node: node.state is NodeState.READY or node.state.ended,
        ends_all=_has_failed,
        outage_deadline=timeout and time.monotonic() + timeout,
    )
    try:
        with Progress(f"Waiting for {counted(len(nodes), 'worker')}") as progress:
            nodes = until_ready(nodes, progress)
            running = [node for node in nodes if node.state is NodeState.READY]
            is_unchecked = any(ready == "started" or not node.address for node in running)
            if is_unchecked and not any(map(_has_failed, nodes)):
                time.sleep(_SECOND_LOOK_AFTER)
                nodes = until_ready(nodes, progress)
            return nodes
    except WatchbillError as error:
        raise click.ClickException(f"{error}\n{_not_released(nodes[0].app)}") from None


def _has_failed(node: Node) -> bool:
    """A command that exits 0 by itself has done what was asked, however soon."""
    return node.state.ended and not (node.state is NodeState.FINISHED and node.reason == "exited")


def _release(client: Client, app: str, request_id: str) -> list[Node]:
    try:
        nodes = client.release_worker(app, request_id=request_id, no_wait=True)
    except WatchbillError as error:
        raise click.ClickException(f"{error}\n{_not_released(app)}") from None
    except KeyboardInterrupt:
        remark(_not_released(app))
        raise
    try:
        return nodes and until_ended(client, nodes, "Stopping the request's workers")
    except KeyboardInterrupt:
        remark("The release is recorded, and the workers are still stopping.")
        raise


def _not_released(app: str) -> str:
    return (
        "The request has not been released from here, so its workers may still run; "
        f"find them with `watchbill ls {app}`, and stop them with `watchbill release ID...`."
    )
