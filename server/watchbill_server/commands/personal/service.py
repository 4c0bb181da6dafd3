"""What the background process of `watchbill start` does: finds the site, and serves."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click
from humanfriendly import format_timespan

from watchbill._shared.addresses import Address
from watchbill._shared.schedulers import TITLES
from watchbill.runner.process import processes
from watchbill_server.commands import serve
from watchbill_server.commands.personal import address, detection, stop
from watchbill_server.commands.personal.logout import logout_warning
from watchbill_server.commands.personal.start import Arguments, use_running
from watchbill_server.config import Config, with_packing
from watchbill_server.replica.personal_record import Record, RecordFile

if TYPE_CHECKING:
    from watchbill_server.records.records_pb2 import ClusterRecord
    from watchbill_server.replica.main import Options
    from watchbill_server.store.state_folder.ownership import Owner

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1
_RECORDED_WITHIN = 2.0
"""Seconds after which an owner of the state folder with no record is taken to be a `serve`."""
_MOST_QUEUES_SHOWN = 20


def run_service(arguments: Arguments, state_dir: Path, detach: Callable[[Path], None]) -> None:
    # It changes os.environ, which the thread reads.
    serve.quieten_grpc()
    file, log_file = RecordFile(state_dir), state_dir / "service.log"
    phase, last = file.read()
    is_wanted = last and phase == "serving" and not arguments.needs_restart(last)
    if last and is_wanted and _runs_elsewhere(last, state_dir):
        use_running(file, last, arguments)
        return
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        # The scheduler answers while the rest of the server is imported.
        config = _read_config(arguments)
        site = thread.submit(_find_site, arguments, config)
        from watchbill_server.replica.main import Options
        from watchbill_server.replica.personal import PersonalService
        from watchbill_server.telemetry.log_format import log_to_stderr

        config, listen, advertise = site.result()
    settings = config.settings
    logging.getLogger().addHandler(terminal := _Terminal())
    has_served = False

    def on_serving(record: Record, clusters: Mapping[str, "ClusterRecord"]) -> None:
        nonlocal has_served
        has_served = True
        if warning := logout_warning():
            log.warning(warning)
        if last and last.config and not record.config:
            log.warning("The last service had --config %s, and this one has none.", last.config)
        terminal.show(_report(arguments, record, clusters, log_file), err=False)
        detach(log_file)
        logging.getLogger().removeHandler(terminal)
        log_to_stderr(as_json=settings.log_format == "json", level=settings.log_level)
        log.info("Serving on %s, as process %d of %s.", record.address, record.pid, record.host)

    process = processes.find(os.getpid())
    assert process
    record = Record(
        host=socket.gethostname(),
        pid=process.pid,
        process_start=process.started,
        config=str(arguments.config.absolute()) if arguments.config else "",
        digest=arguments.digest,
        drivers=sorted({cluster.driver_name for cluster in config.clusters.values()}),
    )
    personal = PersonalService(file, record, arguments.idle_timeout, on_serving)
    options = Options(
        with_packing(config, state_dir),
        state_dir,
        listen,
        advertise,
        settings.http or Address("127.0.0.1", 0),
        personal=personal,
    )
    was_signalled = serve.run(lambda: _serve_unless_served(options, file, arguments), state_dir)
    if was_signalled and not has_served:
        raise click.Abort


def _runs_elsewhere(record: Record, state_dir: Path) -> bool:
    """Whether the service is on another host, and is seen to renew its hold on the folder."""
    if record.host == socket.gethostname():
        return False
    from watchbill_server.store.state_folder.ownership import RENEW_EVERY, last_owner

    first, began = last_owner(state_dir), time.monotonic()
    while time.monotonic() - began < 2 * RENEW_EVERY:
        owner = last_owner(state_dir)
        if not owner or owner.released or str(owner) != str(record):
            return False
        if owner != first:
            return RecordFile(state_dir).read() == ("serving", record)
        time.sleep(_LOOK_EVERY)
    return False


def _read_config(arguments: Arguments) -> Config | None:
    """Loads --config. Returns None if its clusters are yet to be found."""
    if not arguments.config:
        return None
    config = serve.read_config(arguments.config)
    if config.settings.etcd.endpoints:
        raise click.UsageError(
            f"{arguments.config}: etcd.endpoints: `watchbill start` runs its own etcd; "
            "remove the key, or use `watchbill serve`"
        )
    # Now, since a service that is running would be stopped for this one.
    for key, value in config.settings.tls:
        if isinstance(value, Path) and not os.access(config.path(value), os.R_OK):
            raise click.UsageError(f"{arguments.config}: tls.{key}: cannot read it; check the path")
    if "clusters" not in config.settings.model_fields_set:
        return None
    if arguments.scheduler not in (None, *(one.driver_name for one in config.clusters.values())):
        raise click.UsageError(
            f"{arguments.config} has no {arguments.scheduler} cluster; leave out --scheduler"
        )
    return config


def _find_site(
    arguments: Arguments, config: Config | None
) -> tuple[Config, Address, Address | None]:
    """Returns the config, and the addresses to listen on and to advertise."""
    if config:
        hosts = (
            []
            if arguments.advertise or config.settings.advertise
            else detection.compute_hosts(config)
        )
    elif found := detection.find_scheduler(arguments.scheduler):
        config = serve.read_config(arguments.config, detection.clusters_for(found))
        hosts = found.hosts
    else:
        config, hosts = serve.read_config(arguments.config), []
    is_local = all(
        one.driver.host_bound or one.driver.simulated for one in config.clusters.values()
    )
    advertise = arguments.advertise or config.settings.advertise
    stays_here = advertise.is_loopback if advertise else is_local
    usual = Address("127.0.0.1" if stays_here else "0.0.0.0", advertise.port if advertise else 0)
    listen = arguments.listen or config.settings.listen or usual
    if listen.is_wildcard and not advertise:
        advertise = Address(address.reachable_host(hosts), 0)
    return config, listen, advertise


async def _serve_unless_served(options: "Options", file: RecordFile, arguments: Arguments) -> None:
    """Serves, or else deals with the service that owns the state folder."""
    from watchbill_server.replica.main import run_replica
    from watchbill_server.store.state_folder.ownership import FolderInUseError, last_owner

    recorded_at = time.monotonic()
    while True:
        try:
            return await run_replica(options)
        except FolderInUseError as error:
            in_use = error
        phase, record = file.read()
        if not (record and in_use.owner and str(record) == str(in_use.owner)):
            if time.monotonic() - recorded_at > _RECORDED_WITHIN:
                return _use_serve(in_use, last_owner(options.state_dir), arguments)
        elif phase == "starting":
            recorded_at = time.monotonic()
        elif phase == "serving" and not arguments.needs_restart(record):
            return use_running(file, record, arguments)
        else:
            if phase == "serving":
                click.echo(f"Restarting the service {record} with the new settings. Nodes run on.")
                file.ask_to_stop()
            await stop.until_ended(options.state_dir, record)
            recorded_at = time.monotonic()
        await asyncio.sleep(_LOOK_EVERY)


def _use_serve(in_use: Exception, owner: "Owner | None", arguments: Arguments) -> None:
    # Release 0.1.0 records no owner, so it may have ended. The error says what to do.
    if arguments.digest or not owner or owner.released:
        raise in_use
    click.echo(f"A service already runs {owner}. It was started with `watchbill serve`.")


def _report(
    arguments: Arguments, record: Record, clusters: Mapping[str, "ClusterRecord"], log_file: Path
) -> str:
    lines = []
    for name, cluster in clusters.items():
        if cluster.HasField("grow") and not cluster.grow.template.queue:
            continue  # No request names its queue.
        # A config may name another default.
        default = "" if record.config else cluster.default_queue
        queues = [
            f"{name}/{queue}{' (the default)' * (queue == default)}"
            for queue in sorted(cluster.queues, key=lambda queue: (queue != default, queue))
        ]
        if len(queues) > _MOST_QUEUES_SHOWN:
            queues[_MOST_QUEUES_SHOWN:] = ["and more: see `watchbill clusters`"]
        where = "this machine" if cluster.driver == "local" else cluster.driver
        lines.append(f"Nodes run on {TITLES.get(where, where)}. Queues: {', '.join(queues)}")
    if record.drivers == ["local"] and not (arguments.config or arguments.scheduler):
        lines.insert(0, "Found neither Slurm, Grid Engine, PBS nor Torque.")
    lines.append(f"The service runs {record}, at {record.address}. Its log is {log_file}")
    if arguments.idle_timeout:
        lines.append(f"It ends after {format_timespan(arguments.idle_timeout)} without use.")
    if not arguments.config:
        lines.append("For a config to edit: watchbill start --print-config > watchbill.toml")
    return "\n".join(lines)


class _Terminal(logging.Handler):
    """Shows the log to whoever waits for the service to start."""

    def emit(self, record: logging.LogRecord) -> None:
        self.show("Warning: " * (record.levelno >= logging.WARNING) + self.format(record), err=True)

    def show(self, text: str, *, err: bool) -> None:
        with contextlib.suppress(OSError):  # A reader that has gone is no reason to stop.
            click.echo(text, err=err)
