"""`watchbill clusters` and `hosts`."""

from collections.abc import Callable

import click

from watchbill._client import Client
from watchbill._results import Cluster, Host, Queue
from watchbill._shared.values import format_duration, format_memory
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.output.text import remark, show_json, show_table

_format_number = "{:.10g}".format


@click.command()
@options.client_options
def clusters(as_json: bool, server: str | None) -> None:
    """List every cluster's queues, with their use against their limits.

    3/20 means that 3 of at most 20 are in use. PENDING nodes wait for room within those limits.
    WARM slots wait for a node, and count as in use.

    With --json, each line is a `Cluster`, with its queues.

    \b
    Example:
      watchbill clusters
    """
    with Client(server) as client:
        found = client.list_clusters()
    if as_json:
        show_json(*found)
        return
    show_table(
        ["QUEUE", "DRIVER", "NODES", "CPU", "MEMORY", "GPUS", "PENDING", "WARM", "MOST FOR A NODE"],
        [_queue_row(cluster, queue) for cluster in found for queue in cluster.queues],
    )
    for cluster in found:
        for warning in cluster.warnings:
            remark(f"Warning: {warning}")


@click.command()
@click.argument("cluster", type=options.NAME, shell_complete=options.complete_clusters)
@click.option("--drain", type=options.NAME, help="Give this host of a pool no new node.")
@click.option("--resume", type=options.NAME, help="Give this drained host nodes again.")
@click.option("--remove", type=options.NAME, help="Cancel this host's nodes, and forget it.")
@options.client_options
def hosts(
    cluster: str,
    drain: str | None,
    resume: str | None,
    remove: str | None,
    as_json: bool,
    server: str | None,
) -> None:
    """List a cluster's hosts, with what is free on each.

    With --json, each line is a `Host`.

    \b
    Example:
      watchbill hosts local
    """
    if sum(map(bool, (drain, resume, remove))) > 1:
        raise Misuse("give only one of --drain, --resume and --remove")
    with Client(server) as client:
        if drain:
            client.drain_host(cluster, drain)
        if resume:
            client.resume_host(cluster, resume)
        if remove:
            client.remove_host(cluster, remove)
        found = client.list_hosts(cluster)
        is_empty_pool = not found and client.get_cluster(cluster).driver == "pool"
    if as_json:
        show_json(*found)
    elif found:
        show_table(
            ["HOST", "STATE", "FREE CPU", "FREE MEMORY", "FREE GPUS", "QUEUES"],
            [_host_row(host) for host in found],
        )
    elif is_empty_pool:
        remark(f"The pool {cluster} has no host; add one with `watchbill join {cluster}`.")
    else:
        remark(f"No queue of {cluster} reaches a host; run `watchbill doctor {cluster}`.")


def _queue_row(cluster: Cluster, queue: Queue) -> list[object]:
    most = [
        queue.max_cpu is not None and f"{queue.max_cpu:g} CPU",
        queue.max_memory_bytes is not None and format_memory(queue.max_memory_bytes),
        queue.max_gpus is not None and f"{queue.max_gpus} GPU",
        queue.max_walltime is not None and format_duration(queue.max_walltime.total_seconds()),
    ]
    return [
        f"{queue.name} (default)" if queue.is_default else queue.name,
        cluster.driver,
        _share(queue.used_nodes, queue.total_nodes),
        _share(queue.used_cpu, queue.total_cpu),
        _share(queue.used_memory_bytes, queue.total_memory_bytes, format_memory),
        _share(queue.used_gpus, queue.total_gpus),
        queue.pending_nodes,
        (queue.warm and _share(queue.warm_slots, queue.warm)) or "",
        ", ".join(limit for limit in most if limit),
    ]


def _host_row(host: Host) -> list[object]:
    state = "available" if host.available else "unavailable"
    return [
        host.name,
        f"{state} ({host.scheduler_state})" if host.scheduler_state else state,
        _share(host.free_cpu, host.total_cpu),
        _share(host.free_memory_bytes, host.total_memory_bytes, format_memory)
        if host.total_memory_bytes
        else "",
        _share(host.free_gpus, host.total_gpus) if host.total_gpus else "",
        ", ".join(host.queues),
    ]


def _share(part: float, whole: float | None, show: Callable[[float], str] = _format_number) -> str:
    shown = show(part) if part else "0"
    return shown if whole is None else f"{shown}/{show(whole)}"
