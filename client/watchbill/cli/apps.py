"""`watchbill up` and `down`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from watchbill._arguments import NodeOptions
from watchbill._client import Client
from watchbill._errors import InvalidArgumentError
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output import counted, remark, show, show_json
from watchbill.cli.progress import Progress

if TYPE_CHECKING:
    from watchbill.cli.app_file import Worker


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@options.json_option
@options.server_option
def up(file: Path, as_json: bool, server: str | None) -> None:
    """Store an app's worker templates from a file.

    They replace those that it had. Running nodes are left as they are.

    \b
    Example:
      watchbill up app.toml
    \b
      # app.toml
      name = "demo"
      [worker]
      command = ["python3", "-m", "http.server", "{port}", "--bind", "{host}"]
      memory = "256MiB"
    """
    from watchbill.cli.app_file import read_app_file

    try:
        app = read_app_file(file)
    except ValueError as error:
        raise Misuse("\n".join(f"{file}: {line}" for line in str(error).splitlines())) from None
    folder = os.path.dirname(os.path.abspath(file))
    workers = {name: _template(worker, folder) for name, worker in app.templates.items()}
    with Client(server) as client:
        try:
            applied = client.apply_app(app.name, workers=workers)
        except InvalidArgumentError as error:
            raise Misuse(f"{file}: {error}") from None
    if as_json:
        show_json(applied)
        return
    outcome = "stored" if applied.changed else "unchanged"
    names = ", ".join(workers)
    show(f"App {app.name} is {outcome}, with {counted(len(workers), 'template')}: {names}.")
    flag = "" if "default" in workers else f" --template {next(iter(workers))}"
    remark(f"Start workers with `watchbill request {app.name}{flag} -n COUNT`.")


def _template(worker: "Worker", folder: str) -> NodeOptions:
    # `~` is left for the node's host.
    is_relative = worker.cwd and not worker.cwd.startswith(("/", "~"))
    return NodeOptions(
        command=worker.command or None,
        cpu=worker.cpu,
        memory_bytes=worker.memory,
        gpus=worker.gpus,
        walltime=worker.walltime,
        queue=worker.queue,
        ready=worker.ready or None,
        env=worker.env,
        cwd=os.path.normpath(os.path.join(folder, worker.cwd)) if is_relative else worker.cwd,
        preferred_cwd=folder,
        image=worker.image,
        account=worker.account,
        qos=worker.qos,
        preferred_hosts=worker.preferred_hosts,
        preemptible=worker.preemptible,
        resources=worker.resources,
    )


@click.command()
@options.app_argument
@options.json_option
@options.server_option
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
