"""Picks the address of Dask's in-process scheduler, and cancels its waiting tasks."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from distributed import Scheduler
from distributed.comm import unparse_host_port

from watchbill._async_client import AsyncClient
from watchbill._errors import ConfigurationError
from watchbill._shared.addresses import Address, own_host_towards, parse_address
from watchbill._shared.client_files import tunnel_file
from watchbill._transport.connection import log
from watchbill.cli.ssh.master import Master

_CALL_BACK_TIMEOUT = 5.0


def check_reachable(client: AsyncClient, options: Mapping[str, Any]) -> None:
    """Raises on a laptop, unless the scheduler's options say where workers can reach it."""
    if not client._connection.channels.choices.uses_tunnel or options.get("contact_address"):
        return
    host = urlsplit("//" + (options.get("host") or "").rpartition("://")[2]).hostname
    if not host or (given := Address(host, 0)).is_loopback or given.is_wildcard:
        raise ConfigurationError(
            "Dask's scheduler would run on this machine, which reaches the cluster through "
            "`watchbill connect`, and workers cannot call back through that tunnel; run this "
            "program on the cluster, or give scheduler_options={'host': ...} with an address of "
            "this machine that compute hosts can reach"
        )


async def warn_unless_reached(client: AsyncClient, scheduler: Scheduler) -> None:
    """Has the login host call a laptop's scheduler. Compute hosts may fare better, so it warns."""
    choices = client._connection.channels.choices
    if not choices.uses_tunnel:
        return
    master = Master(tunnel_file(choices.client_file).parent)
    address = (scheduler.contact_address or scheduler.address).rpartition("://")[2]
    if not await asyncio.to_thread(master.reaches, address, _CALL_BACK_TIMEOUT):
        log.warning(
            "the login host cannot reach Dask's scheduler at %s, so workers will most likely fail "
            "to start; run this program on the cluster, or give an address that it can reach",
            address,
        )


async def where_to_listen(client: AsyncClient, interface: str | None) -> dict[str, Any]:
    """Returns the scheduler's options for its address, where Dask would not find the right one.

    With no interface it is the address towards the service, which nodes most likely can reach.
    """
    if interface:
        return _on_interface(interface)
    status = await client.get_status()
    for replica in status.replicas:
        if host := own_host_towards(parse_address(replica.address)):
            return {"host": unparse_host_port(host)}
    raise ConfigurationError(
        "no address is known at which workers could reach Dask's scheduler; "
        "give interface, or scheduler_options={'host': ...}"
    )


def _on_interface(interface: str) -> dict[str, Any]:
    """Dask finds only an interface's IPv4 address, and reports a wrong name itself."""
    if sys.platform == "linux":
        from watchbill.runner.network import host_of_interface
        from watchbill.runner.process.spawn import StartError

        with contextlib.suppress(StartError):
            if ":" in (host := host_of_interface(interface)):
                return {"host": unparse_host_port(host), "interface": None}
    return {}


def cancel_waiting_tasks(scheduler: Scheduler, why: str) -> None:
    """Fails waiting tasks' futures with `why`. Dask's `stimulus_cancel` fails on some graphs."""
    for name, client in list(scheduler.clients.items()):
        waiting = ("waiting", "queued", "no-worker")
        if keys := [task.key for task in client.wants_what if task.state in waiting]:
            scheduler.client_releases_keys(keys=keys, client=name)
            message = {"op": "cancelled-keys", "keys": keys, "reason": "no-workers", "msg": why}
            scheduler.report(message, client=name)
