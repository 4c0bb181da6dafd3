"""`watchbill status`."""

import click

from watchbill._client import Client
from watchbill._results import ClusterStatus, Status, StoreStatus
from watchbill._shared.values import format_memory
from watchbill._transport.settings import Settings, choices_for, load_settings
from watchbill.cli import options
from watchbill.cli.output.text import counted, format_age, show, show_fields, show_json, show_table


@click.command()
@options.client_options
def status(as_json: bool, server: str | None) -> None:
    """Show how the service is.

    The exit status is 1 if it cannot be reached, or is out of touch with its store.

    With --json, it prints a `GetStatusResponse`, and where commands go: `servers`, and the ssh
    destination as `tunnel`.

    \b
    Example:
      watchbill status
    """
    with Client(server) as client:
        current = client.get_status()
    settings = load_settings(choices_for(server))
    if as_json:
        servers = [str(one) for one in settings.servers]
        tunnel = settings.tunnel.destination if settings.tunnel else ""
        show_json(vars(current) | {"servers": servers, "tunnel": tunnel})
    else:
        _show_status(current, settings)
    if not current.store.healthy:
        raise click.ClickException(
            "the service is out of touch with etcd; check that etcd is running"
        )


def _show_status(current: Status, settings: Settings) -> None:
    way = f", through {settings.tunnel.destination}" if settings.tunnel else ""
    show_fields(
        {
            "commands go to": ", ".join(map(str, settings.servers)) + way,
            "version": current.version,
            "store": _describe_store(current.store),
            "members": current.member_count,
            "nodes": current.node_count,
            "watches": current.watch_count,
            "malformed keys": current.malformed_key_count or None,
        }
    )
    if current.replicas:
        show("")
        show_table(
            ["REPLICA", "ADDRESS", "HOST", "PID", "UP", "VERSION"],
            [
                [r.id, r.address, r.host, r.pid, format_age(r.started_at), r.version]
                for r in current.replicas
            ],
        )
    if current.clusters:
        show("")
        show_table(
            ["CLUSTER", "DRIVER", "REPLICA", "JOBS", "WARM", "ENFORCES", "QUEUES"],
            [
                [c.name, c.driver, c.replica, c.job_count, c.warm_slots, _enforced(c), _queues(c)]
                for c in current.clusters
            ],
        )
    for warning in current.warnings:
        show(f"\nWarning: {warning}")
    for cluster in current.clusters:
        if count := cluster.foreign_job_count:
            show(
                f"\nNote: this account has {counted(count, 'job')} of another installation of "
                f"watchbill in the cluster {cluster.name}, which this service leaves alone. That "
                "is normal if you run another service. If you do not, or a state folder was lost, "
                "see `watchbill jobs --unrecorded`."
            )


def _describe_store(store: StoreStatus) -> str:
    name = f"{'embedded ' if store.embedded else ''}etcd {store.version}".rstrip()
    if not store.healthy:
        return f"{name}, out of touch"
    return f"{name}, healthy, {format_memory(store.size_bytes)}, format {store.format}"


def _queues(cluster: ClusterStatus) -> str:
    return ", ".join(name.partition("/")[2] for name in cluster.queues)


def _enforced(cluster: ClusterStatus) -> str:
    limits = {"cpu": cluster.enforces_cpu, "memory": cluster.enforces_memory}
    return ",".join(name for name, is_enforced in limits.items() if is_enforced) or "nothing"
