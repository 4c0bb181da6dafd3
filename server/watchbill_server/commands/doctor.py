"""`watchbill doctor`. Only --config needs the server extra."""

import contextlib
import os
import textwrap
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from watchbill import (
    Client,
    Cluster,
    Feasibility,
    Node,
    NodeOptions,
    Queue,
    Status,
    WatchbillError,
)
from watchbill._shared import schedulers
from watchbill.cli import options
from watchbill.cli.exits import interrupt_on_sigterm
from watchbill.cli.output.text import counted, remark, show, show_json
from watchbill_server.commands import diagnosis
from watchbill_server.commands.diagnosis import Finding, QueueContext

if TYPE_CHECKING:
    from watchbill_server.config import Config

_LOOK_EVERY = 0.2
# Short enough for a scheduler to fit it in between other jobs.
_WALLTIME = 300
_MEMORY = 2**29
_TIMEOUT_MARGIN = 15


@dataclass
class _Probe:
    """The test job that is sent to one queue."""

    context: QueueContext
    request_id: str
    deadline: float = 0.0
    node_id: str = ""
    has_run: bool = False


@click.command()
@click.argument(
    "cluster", type=options.NAME, required=False, shell_complete=options.complete_clusters
)
@click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="First check this config for `serve`. No service needs to be running.",
)
@click.option(
    "--timeout",
    type=options.DURATION,
    default="30s",
    help="How long a job may take to start, and then to call back. Default: 30s.",
)
@options.json_option
@options.server_option
def doctor(
    cluster: str | None, config_path: Path | None, timeout: float, as_json: bool, server: str | None
) -> None:
    """Check the service and its clusters, and say how to fix what is wrong.

    It checks the service, the version of its etcd, and each cluster's scheduler. Then it sends each
    queue one job, which runs `true` and must call back. That takes a token with the scope launch.
    The job is released at the end, also on Ctrl-C, and by the service if this is killed. With
    --config and no running service, the config's schedulers are asked for their hosts from this
    machine.

    With --json, each line is a finding: `check`, `subject`, `outcome`, `cause`, `message` and
    `cure`. The outcome is `ok`, `warning` or `failed`, and only `failed` makes the exit status 1.

    \b
    The usual causes of a failure:
      loopback_advertised  The job never called, and the service advertises a loopback address.
      no_route             The job ran, and never called.
      runner_not_started   The job ended before it called, as when watchbill is not installed there.
      wrong_account        The scheduler refused the job's account.
      refused              The scheduler refused the job for another cause.
      scheduler_failed     The scheduler is missing, does not answer, or refuses the credential.
      no_hosts             No host of the queue takes jobs.

    \b
    The usual causes of a warning:
      hosts_unknown  Kubernetes shows the service no host.
      queue_full     The job still waited for room, so its call back is untested.
      etcd_outdated  That release lacks fixes, by etcd's changelogs up to July 2026.

    \b
    Example:
      watchbill doctor
      watchbill doctor hpc --config watchbill.toml --timeout 5m
    """
    # gRPC's own lines would only repeat, less clearly, what we report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    interrupt_on_sigterm()
    failures = 0
    with (
        Client(server) as client,
        contextlib.closing(_examine(client, cluster, config_path, timeout)) as findings,
    ):
        for finding in findings:
            (show_json if as_json else _show_finding)(finding)
            failures += finding.outcome == "failed"
    if failures:
        raise click.ClickException(f"{counted(failures, 'check')} failed")


def _show_finding(finding: Finding) -> None:
    about = f"{finding.check} {finding.subject}".rstrip()
    text = f"{about}: {finding.message}" + (f"\nCure: {finding.cure}" if finding.cure else "")
    show(f"{finding.outcome:9}{textwrap.indent(text, ' ' * 9).lstrip()}")


def _examine(
    client: Client, only: str | None, config_path: Path | None, timeout: float
) -> Generator[Finding, None, None]:
    config: Config | None = None
    if config_path:
        from watchbill_server.commands import config_checks

        config, finding = config_checks.read(config_path)
        yield finding
    try:
        status = client.get_status()
    except WatchbillError as error:
        yield diagnosis.of_unreachable_service(error, is_optional=config_path is not None)
        if config:
            yield from config_checks.ask_schedulers(config, only)
        return
    yield from diagnosis.of_service(status)
    if not status.store.healthy:
        return
    clusters = client.list_clusters()
    yield from diagnosis.of_service_warnings(status, clusters)
    if {one.driver for one in clusters} == {"local"} and (found := schedulers.installed()):
        remark(
            f"The service runs nodes on its own machine. To run them on "
            f"{schedulers.TITLES[found[0]]}, stop it and use `watchbill start`."
        )
    if config:
        yield from diagnosis.of_drift(config_checks.queues(config), clusters)
    probes: list[_Probe] = []
    try:
        for cluster in [client.get_cluster(only)] if only else clusters:
            yield from _examine_cluster(client, cluster, status, probes, timeout)
        yield from _await_calls(client, [probe for probe in probes if probe.node_id], timeout)
    finally:
        _release(client, probes)


def _examine_cluster(
    client: Client, cluster: Cluster, status: Status, probes: list[_Probe], timeout: float
) -> Iterator[Finding]:
    """Checks a cluster and sends its test jobs, each added to `probes` before it is sent."""
    yield from diagnosis.of_cluster_warnings(cluster.name, cluster.warnings)
    try:
        hosts = client.list_hosts(cluster.name)
    except WatchbillError as error:
        yield diagnosis.of_silent_scheduler(cluster.name, str(error))
        return
    yield diagnosis.of_hosts(cluster.name, [host.available for host in hosts], cluster.driver)
    for queue in cluster.queues:
        try:
            check = client.check_request(_app(client), coerce=True, **_tiny_job(queue))
            if check.feasibility is Feasibility.NEVER:
                yield diagnosis.of_refusal(queue.name, check.message)
                continue
            probe = _Probe(diagnosis.queue_context(queue, status, hosts), os.urandom(12).hex())
            probes.append(probe)
            fitted = check.template
            [node] = client.request_workers(
                _app(client),
                request_id=probe.request_id,
                # With this the service releases the job even if this process is killed.
                timeout=2 * timeout + _TIMEOUT_MARGIN,
                command=fitted.command,
                queue=fitted.queue,
                cpu=fitted.cpu,
                memory_bytes=fitted.memory_bytes,
                walltime=fitted.walltime,
            ).nodes
            probe.node_id, probe.deadline = node.id, time.monotonic() + timeout
        except WatchbillError as error:
            yield diagnosis.of_unsent_job(queue.name, error)


def _tiny_job(queue: Queue) -> NodeOptions:
    """Builds a test job's request. It omits memory if it can: a small limit could fail it."""
    memory = _MEMORY if queue.total_memory_bytes else None
    return NodeOptions(command=["true"], queue=queue.name, walltime=_WALLTIME, memory_bytes=memory)


def _await_calls(client: Client, waiting: list[_Probe], timeout: float) -> Iterator[Finding]:
    if waiting:
        remark(f"Waiting for {counted(len(waiting), 'job')} to call back.")
    while waiting:
        time.sleep(_LOOK_EVERY)
        for probe in list(waiting):
            node = client.get_node(probe.node_id)
            if diagnosis.awaits_runner(node) and not probe.has_run:
                probe.has_run, probe.deadline = True, time.monotonic() + timeout
            if diagnosis.is_settled(node) or time.monotonic() > probe.deadline:
                waiting.remove(probe)
                yield diagnosis.of_job(node, probe.context)


def _release(client: Client, probes: Sequence[_Probe]) -> None:
    """Releases the test jobs, all before waiting for any, in case of a second interrupt."""
    nodes: list[Node] = []
    for probe in probes:
        nodes += client.release_worker(_app(client), request_id=probe.request_id, no_wait=True)
    for node in nodes:
        if not (node.state.ended or client.release_worker(node.id)[0].state.ended):
            remark(
                f"The job in {node.queue} is released, and its scheduler has not ended it yet; "
                f"see `watchbill describe {node.id}`."
            )


def _app(client: Client) -> str:
    return client.app or "doctor"
