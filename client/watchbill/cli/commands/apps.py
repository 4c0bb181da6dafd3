"""`watchbill up`, `scale` and `down`."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import click

from watchbill._client import Client
from watchbill._errors import InvalidArgumentError, WatchbillError
from watchbill._operations.apps import summary
from watchbill._results import App, AppliedApp, Node, NodeState, NodeUpdate
from watchbill._runtime.blocking import Stream
from watchbill._transport.settings import choices_for
from watchbill.cli import options
from watchbill.cli.exits import Misuse, interrupt_on_sigterm
from watchbill.cli.output.progress import Progress
from watchbill.cli.output.text import counted, remark, show, show_json, show_table

_timeout_option = click.option(
    "--timeout", type=options.DURATION, help="Stop waiting then, and fail. The app goes on."
)
_no_wait_option = click.option("--no-wait", is_flag=True, help="Return once it is recorded.")


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--dry-run", is_flag=True, help="Change nothing. Show what would be done.")
@_timeout_option
@_no_wait_option
@options.client_options
def up(
    file: Path,
    dry_run: bool,
    timeout: float | None,
    no_wait: bool,
    as_json: bool,
    server: str | None,
) -> None:
    """Create or update an app, and wait until it is up.

    The service then keeps up its supervisor, and `count` workers of each template. The nodes of
    a changed template are replaced a few at a time. If interrupted, run it again.

    \b
    Example:
      watchbill up app.toml
    \b
      # app.toml
      name = "demo"
      [worker]
      command = ["python3", "-m", "http.server", "{port}", "--bind", "{host}"]
      memory = "256MiB"
      count = 2
    """
    from watchbill._convert.app_file import read_app

    wanted = read_app(file, choices_for(server).is_remote)
    with Client(server) as client:
        try:
            applied = client.apply_app(wanted, dry_run=dry_run)
        except InvalidArgumentError as error:
            raise Misuse(f"{file}: {error}") from None
        app = applied.app
        if not (dry_run or no_wait):
            app = _wait(client, app.name, f"Bringing up {app.name}", timeout)
    if as_json:
        show_json(AppliedApp(app=app, changed=applied.changed, plans=applied.plans))
    elif dry_run:
        _show_plans(applied)
    else:
        outcome = "stored" if no_wait else "up"
        _show_app(app, outcome if applied.changed else f"{outcome}, unchanged")


# So that a count of -1 is refused as a count.
@click.command(context_settings={"ignore_unknown_options": True})
@options.app_argument
@click.argument("count", metavar="N", type=options.whole_number(0))
@click.option("--template", type=options.NAME, help="Default: [worker], or else the only one.")
@_timeout_option
@_no_wait_option
@options.client_options
def scale(
    app: str,
    count: int,
    template: str | None,
    timeout: float | None,
    no_wait: bool,
    as_json: bool,
    server: str | None,
) -> None:
    """Set how many workers an app keeps up, and wait for that.

    Queued nodes are dropped before running ones. Requested nodes are not counted.

    \b
    Example:
      watchbill scale demo 8
      watchbill scale demo 0 --template gpu
    """
    with Client(server) as client:
        scaled = client.scale_app(app, count, template=template)
        if not no_wait:
            scaled = _wait(client, app, f"Scaling {app}", timeout)
    if as_json:
        show_json(scaled)
    else:
        _show_app(scaled, "being scaled" if no_wait else "scaled")


@click.command()
@options.app_argument
@options.client_options
def down(app: str, as_json: bool, server: str | None) -> None:
    """Release an app's nodes and forget its templates.

    This waits until the nodes have ended. Members that watchbill did not start stay.

    \b
    Example:
      watchbill down demo
    """
    with Client(server) as client, Progress(f"Taking down {app}"):
        deleted = client.delete_app(app)
    if as_json:
        show_json(deleted)
    elif deleted.existed:
        show(f"App {app} is down; released {counted(deleted.released_count, 'node')}.")
    else:
        show(f"App {app} has no templates or live nodes; there was nothing to take down.")


def _wait(client: Client, app: str, headline: str, timeout: float | None) -> App:
    interrupt_on_sigterm()
    try:
        with _showing_progress(client, app, headline):
            return client.wait_app(app, timeout=timeout)
    except KeyboardInterrupt:
        remark(f"Interrupted. The app goes on; run this again, or `watchbill down {app}`.")
        raise


@contextlib.contextmanager
def _showing_progress(client: Client, app: str, headline: str) -> Iterator[None]:
    with Progress(headline) as progress:
        updates = client.watch_nodes(app)
        follower = threading.Thread(target=_follow, args=(updates, progress), daemon=True)
        follower.start()
        try:
            yield
        finally:
            updates.close()
            follower.join()


def _follow(updates: Stream[NodeUpdate], progress: Progress) -> None:
    nodes: dict[str, Node] = {}
    # The wait itself decides the outcome.
    with contextlib.suppress(WatchbillError):
        for update in updates:
            progress.note_outage(update.stale)
            nodes = ({} if update.snapshot else nodes) | {n.id: n for n in update.nodes if n.kept}
            ended = [node for node in nodes.values() if node.state.ended]
            progress.mention(ended)
            for node in ended:
                del nodes[node.id]
            waiting = [node for node in nodes.values() if node.state is not NodeState.READY]
            progress.update(waiting, [n for n in nodes.values() if n.state is NodeState.READY])


def _show_app(app: App, outcome: str) -> None:
    show(f"App {app.name} is {outcome}.")
    for status in app.statuses:
        show(f"  {summary(status)}")
    if app.workers and not any(template.count for template in app.workers.values()):
        flag = "" if "default" in app.workers else f" --template {next(iter(app.workers))}"
        remark(f"It keeps no workers up. For some, run `watchbill scale {app.name} N{flag}`.")


def _show_plans(applied: AppliedApp) -> None:
    rows = [
        [
            plan.template or "(supervisor)",
            plan.keep_count,
            plan.start_count,
            plan.replace_count,
            plan.release_count,
            ", ".join(plan.changed_fields),
        ]
        for plan in applied.plans
    ]
    show_table(["TEMPLATE", "KEEP", "START", "REPLACE", "RELEASE", "CHANGES"], rows)
    remark("This was a dry run, and nothing was changed.")
