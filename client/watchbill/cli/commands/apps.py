"""`watchbill up`, `restart`, `rollback`, `history`, `scale` and `down`."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import click

from watchbill._client import Client
from watchbill._errors import InvalidArgumentError, WatchbillError
from watchbill._operations.apps import revision, summary, version_number
from watchbill._results import App, AppliedApp, Node, NodeState, NodeUpdate, VersionState
from watchbill._runtime.blocking import Stream
from watchbill._transport.settings import choices_for
from watchbill.cli import options
from watchbill.cli.exits import Misuse, interrupt_on_sigterm
from watchbill.cli.output.progress import Progress
from watchbill.cli.output.text import counted, format_time, remark, show, show_json, show_table

_timeout_option = click.option(
    "--timeout", type=options.DURATION, help="Stop waiting then, and fail. The app goes on."
)
_no_wait_option = click.option("--no-wait", is_flag=True, help="Return once it is recorded.")
_revision_option = click.option(
    "--if-revision",
    type=options.Parsed("n", revision),
    help="Change nothing unless the app is at this revision.",
)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--dry-run", is_flag=True, help="Change nothing. Show what would be done.")
@_timeout_option
@_no_wait_option
@_revision_option
@options.client_options
def up(
    file: Path,
    dry_run: bool,
    timeout: float | None,
    no_wait: bool,
    if_revision: int | None,
    as_json: bool,
    server: str | None,
) -> None:
    """Create or update an app, and wait until it is up.

    The service then keeps up its supervisor, and `count` workers of each template. The nodes of a
    changed template are replaced a few at a time. If the new ones fail, the app returns to the last
    version that worked, and this exits with 1. If interrupted, run it again.

    With --json, it prints an `ApplyAppResponse`.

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
            applied = client.apply_app(wanted, dry_run=dry_run, if_revision=if_revision)
        except InvalidArgumentError as error:
            raise Misuse(f"{file}: {error}") from None
        if not dry_run:
            _see_through(client, applied, "Bringing up", timeout, no_wait, as_json)
        elif as_json:
            show_json(applied)
        else:
            _show_plans(applied)


@click.command()
@options.app_argument
@click.option("--template", type=options.NAME, help="Only this worker template's nodes.")
@_timeout_option
@_no_wait_option
@_revision_option
@options.client_options
def restart(
    app: str,
    template: str | None,
    timeout: float | None,
    no_wait: bool,
    if_revision: int | None,
    as_json: bool,
    server: str | None,
) -> None:
    """Replace an app's nodes a few at a time, with the same templates.

    It goes as an update does, and stops if the new nodes fail. Requested nodes are left alone.

    With --json, it prints a `RestartAppResponse`.

    \b
    Example:
      watchbill restart demo
    """
    with Client(server) as client:
        applied = client.restart_app(app, template=template, if_revision=if_revision)
        _see_through(client, applied, "Restarting", timeout, no_wait, as_json)


@click.command()
@options.app_argument
@click.option("--version", type=options.whole_number(1), help="A version from `watchbill history`.")
@_timeout_option
@_no_wait_option
@_revision_option
@options.client_options
def rollback(
    app: str,
    version: int | None,
    timeout: float | None,
    no_wait: bool,
    if_revision: int | None,
    as_json: bool,
    server: str | None,
) -> None:
    """Return an app to the version before.

    Versions that failed, and those with the same templates as now, are skipped.

    With --json, it prints a `RollbackAppResponse`.

    \b
    Example:
      watchbill rollback demo
      watchbill rollback demo --version 3
    """
    with Client(server) as client:
        applied = client.rollback_app(app, version=version, if_revision=if_revision)
        _see_through(client, applied, "Rolling back", timeout, no_wait, as_json)


@click.command()
@options.app_argument
@options.client_options
def history(app: str, as_json: bool, server: str | None) -> None:
    """List an app's last ten versions, and say why any failed.

    With --json, each line is an `AppVersion`.

    \b
    Example:
      watchbill history demo
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        versions = client.get_app_history(app)
        if as_json:
            show_json(*versions)
            return
        current = client.get_app(app)
    rows = [
        [one.number, one.state, format_time(one.created_at), one.cause, "; ".join(one.changes)]
        for one in versions
    ]
    show_table(["VERSION", "STATE", "CREATED", "CAUSE", "CHANGES"], rows)
    for one in versions:
        if one.message:
            remark(one.message)
    remark(f"The app is at revision {current.revision}.")


# So that a count of -1 is refused as a count.
@click.command(context_settings={"ignore_unknown_options": True})
@options.app_argument
@click.argument("count", metavar="N", type=options.whole_number(0))
@click.option(
    "--template",
    type=options.NAME,
    help="The worker template. Default: [worker], or else the only one.",
)
@_timeout_option
@_no_wait_option
@_revision_option
@options.client_options
def scale(
    app: str,
    count: int,
    template: str | None,
    timeout: float | None,
    no_wait: bool,
    if_revision: int | None,
    as_json: bool,
    server: str | None,
) -> None:
    """Set how many workers an app keeps up, and wait for that.

    Queued nodes are dropped before running ones. Requested nodes are not counted.

    With --json, it prints an `App`.

    \b
    Example:
      watchbill scale demo 8
      watchbill scale demo 0 --template gpu
    """
    with Client(server) as client:
        scaled = client.scale_app(app, count, template=template, if_revision=if_revision)
        if not no_wait:
            scaled = _wait(client, app, f"Scaling {app}", timeout)
    if as_json:
        show_json(scaled)
    else:
        _show_app(scaled, "being scaled" if no_wait else "scaled")


@click.command()
@options.app_argument
@_revision_option
@options.client_options
def down(app: str, if_revision: int | None, as_json: bool, server: str | None) -> None:
    """Release an app's nodes and forget its templates.

    This waits until the nodes have ended. Members that watchbill did not start stay.

    With --json, it prints a `DeleteAppResponse`.

    \b
    Example:
      watchbill down demo
    """
    with Client(server) as client, Progress(f"Taking down {app}"):
        deleted = client.delete_app(app, if_revision=if_revision)
    if as_json:
        show_json(deleted)
    elif deleted.existed:
        show(f"App {app} is down; released {counted(deleted.released_count, 'node')}.")
    else:
        show(f"App {app} has no templates or live nodes; there was nothing to take down.")


def _see_through(
    client: Client,
    applied: AppliedApp,
    doing: str,
    timeout: float | None,
    no_wait: bool,
    as_json: bool,
) -> None:
    """Says which nodes a stored change stops, waits for it, and shows the outcome."""
    app = applied.app
    for plan in applied.plans:
        for verb, count in ("replacing", plan.replace_count), ("stopping", plan.release_count):
            if count:
                remark(f"{plan.template or 'supervisor'}: {verb} {counted(count, 'node')}.")
    if not no_wait:
        app = _wait(client, app.name, f"{doing} {app.name}", timeout, version_number(app))
    if as_json:
        show_json(AppliedApp(app=app, changed=applied.changed, plans=applied.plans))
        return
    outcome = "stored" if no_wait else "up"
    _show_app(app, outcome if applied.changed else f"{outcome}, unchanged")
    if app.version and app.version.number > 1 and app.version.state is VersionState.ON_TRIAL:
        remark(
            f"Version {app.version.number} is on trial until its nodes have been healthy for a "
            f"minute. See `watchbill history {app.name}`."
        )


def _wait(
    client: Client, app: str, headline: str, timeout: float | None, version: int | None = None
) -> App:
    interrupt_on_sigterm()
    try:
        with _showing_progress(client, app, headline):
            return client.wait_app(app, timeout=timeout, version=version)
    except KeyboardInterrupt:
        remark(
            f"Interrupted. The app goes on; see `watchbill ls {app}`, or `watchbill down {app}`."
        )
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
