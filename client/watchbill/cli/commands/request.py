"""`watchbill request`."""

import os
import time
from typing import Any

import click

from watchbill._client import Client
from watchbill._convert.node_outcomes import has_succeeded
from watchbill._errors import WatchbillError
from watchbill._results import Feasibility, Node, NodeState
from watchbill.cli import options
from watchbill.cli.exits import Misuse, interrupt_on_sigterm, outlive_hangup
from watchbill.cli.output.dry_run import fitted_values, show_check
from watchbill.cli.output.nodes import explain_endings, root_cause_ranks, show_nodes
from watchbill.cli.output.progress import Progress
from watchbill.cli.output.text import counted, remark, show
from watchbill.cli.template_options import template_options
from watchbill.cli.wait import follow, until_ended


@click.command(cls=options.TakesCommand)
@options.app_argument
@click.option(
    "-n", "--count", type=options.whole_number(1), default="1", help="How many workers. Default: 1."
)
@click.option("--together", is_flag=True, help="Make them a node set: one job, all or nothing.")
@click.option(
    "--per-host", type=options.whole_number(1), help="With --together, how many share a host."
)
@click.option("--template", type=options.NAME, help="The stored template, if not the default one.")
@template_options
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
@click.option("--coerce", is_flag=True, help="Lower what is asked for to the queue's limits.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Start nothing. Say whether it could run, and how it would be submitted.",
)
@options.client_options
def request(
    app: str,
    together: bool,
    request_id: str | None,
    timeout: float | None,
    no_wait: bool,
    coerce: bool,
    dry_run: bool,
    as_json: bool,
    server: str | None,
    **flags: Any,
) -> None:
    """Start workers, and wait until they are ready.

    They run the command that follows --, or else that of the app's template, and keep running until
    they are released. No shell reads the command. It starts in the current folder, if the worker's
    host has that. It gets this shell's variables only with --env or --export-env.

    While this waits, the request is all or nothing. If a worker fails, this prints the reason, the
    exit code and the end of the log, releases the others, and exits with 1. A command that exits
    with 0 has not failed, unless it had a readiness check to pass. Ctrl-C, SIGTERM and --timeout
    release them all, and so does a hang-up, unless this runs under nohup. A restart of the service
    does not end the wait.

    If a request is repeated with the same --request-id, and one of its workers had already failed,
    the others are left running. A driver that cannot honour a flag refuses the request.

    With --together it prints the set's id. With --json, each line is a `Node`. With --dry-run it is
    a `CheckRequestResponse`, and the exit status is 1 if the request could never run.

    \b
    Example:
      watchbill request demo -n 3 -- python3 -m http.server {port} --bind {host}
      watchbill request demo --template gpu --memory 4GiB --timeout 10m
      watchbill request demo -n 8 --together --per-host 4 --dry-run -- ./solver {rank}
    """
    settings = _settings(flags, together)
    interrupt_on_sigterm()
    with Client(server) as client:
        if coerce or dry_run:
            check = client.check_request(app, together=together, coerce=coerce, **settings)
            settings |= fitted_values(check)
            if dry_run:
                show_check(check, as_json=as_json)
                raise click.exceptions.Exit(1 if check.feasibility is Feasibility.NEVER else 0)
        request_id = request_id or os.urandom(12).hex()
        settings |= {"request_id": request_id, "timeout": timeout}
        try:
            node_set = client.create_node_set(app, **settings) if together else None
            nodes = list((node_set or client.request_workers(app, **settings)).nodes)
            # A repeated request may have failed long ago, and its other workers be in use.
            had_failed = any(map(_has_failed, nodes))
            if not no_wait:
                nodes = _wait(client, nodes, timeout)
        except KeyboardInterrupt:
            outlive_hangup()
            remark(f"Interrupted; releasing request {request_id}.")
            released = _release(client, app, request_id)
            remark(f"Released {counted(len(released), 'worker')}; none is left running.")
            raise
        if has_failed := any(map(_has_failed, nodes)):
            outlive_hangup()
        if node_set and any(node.state is NodeState.FAILED for node in nodes):
            nodes = _explain_failed_set(client, node_set.id, nodes)
        elif has_failed:
            nodes = _explain_and_release(client, request_id, nodes, had_failed)
    if node_set and not as_json:
        show(node_set.id)
    else:
        show_nodes(nodes, as_json=as_json)
    if has_failed:
        raise click.exceptions.Exit(1)


def _settings(flags: dict[str, Any], together: bool) -> dict[str, Any]:
    """Turns the flags into arguments of the client."""
    settings = flags | {"command": [options.TEXT(word) for word in flags["command"]] or None}
    env = flags["env"]
    settings["env"] = {name: value for name, value in env.items() if value is not None}
    settings["pass_env"] = ",".join(name for name, value in env.items() if value is None)
    if not together and settings.pop("per_host"):
        raise Misuse("--per-host places the ranks of a set; add --together")
    return settings


def _explain_failed_set(client: Client, set_id: str, nodes: list[Node]) -> list[Node]:
    """Waits for the service to stop the set's other ranks, and prints why the set failed."""
    nodes = until_ended(client, nodes, f"Stopping the ranks of {set_id}")
    ranks = root_cause_ranks(client.get_node_set(set_id), nodes)
    remark(f"Error: {explain_endings(ranks or [n for n in nodes if _has_failed(n)])}")
    remark(f"The set {set_id} was freed; no rank is left running.")
    return nodes


def _explain_and_release(
    client: Client, request_id: str, nodes: list[Node], had_failed: bool
) -> list[Node]:
    remark(f"Error: {explain_endings([node for node in nodes if _has_failed(node)])}")
    others = [node for node in nodes if not node.state.ended]
    if others and had_failed:
        remark(
            f"That was before this call, so {counted(len(others), 'other worker')} "
            "will keep running; stop them with `watchbill release ID...`."
        )
    elif others:
        nodes = _release(client, nodes[0].app, request_id)
        remark(f"Released {counted(len(others), 'other worker')}; none is left running.")
    return nodes


def _wait(client: Client, nodes: list[Node], timeout: float | None) -> list[Node]:
    try:
        with Progress(f"Waiting for {counted(len(nodes), 'worker')}") as progress:
            return follow(
                client,
                nodes,
                progress,
                is_done=lambda node: node.state is NodeState.READY or node.state.ended,
                ends_all=_has_failed,
                outage_deadline=timeout and time.monotonic() + timeout,
            )
    except WatchbillError as error:
        raise click.ClickException(f"{error}\n{_not_released(nodes[0].app)}") from None


def _has_failed(node: Node) -> bool:
    return node.state.ended and not has_succeeded(node)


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
