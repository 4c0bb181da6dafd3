"""Finds the scheduler of this machine, and describes it as a config."""

import asyncio
import contextlib
import json
from typing import Any, NamedTuple, cast

import click

from watchbill._shared.schedulers import TITLES, installed
from watchbill_server.config import Config
from watchbill_server.drivers import DriverError
from watchbill_server.drivers.batch.options import BatchOptions
from watchbill_server.drivers.discovery import Discovery, Partitions, queues_for

_HOSTS_TIMEOUT = 5.0
_LOCAL = """\
[clusters.local]
driver = "local"

[clusters.local.queues.default]
total_nodes = 200
warm = { count = 2 }
"""


class Found(NamedTuple):
    driver: str
    partitions: Partitions
    hosts: list[str]


def find_scheduler(wanted: str | None) -> Found | None:
    """Returns the first scheduler that answers, or None if this machine belongs to none.

    One that is set up and silent is an error, since nodes would otherwise run on a login node.
    """
    if wanted == "local":
        return None
    drivers = [driver for driver in installed() if wanted in (None, driver)]
    if wanted and not drivers:
        raise click.ClickException(
            f"The commands of {TITLES[wanted]} are not on PATH. "
            "Run this on a login node, or load the module that has them."
        )
    silences = []
    for driver in drivers:
        discovery = Discovery(driver, BatchOptions())
        try:
            return asyncio.run(_ask(driver, discovery))
        except DriverError as error:
            if wanted or not discovery.is_not_set_up(error):
                silences.append(f"{TITLES[driver]} does not answer: {str(error).rstrip('.')}.")
    if silences:
        raise click.ClickException(
            f"{' '.join(silences)} Try again when it does, or run nodes on this machine with "
            "`watchbill start --scheduler local`."
        )
    return None


async def _ask(driver: str, discovery: Discovery) -> Found:
    return Found(driver, *await asyncio.gather(discovery.partitions(), _hosts(discovery)))


def compute_hosts(config: Config) -> list[str]:
    """Lists the hosts of the config's first batch cluster."""
    for cluster in config.clusters.values():
        if cluster.driver_name in TITLES:
            options = cast(BatchOptions, cluster.options)
            return asyncio.run(_hosts(Discovery(cluster.driver_name, options)))
    return []


async def _hosts(discovery: Discovery) -> list[str]:
    with contextlib.suppress(DriverError, asyncio.TimeoutError):
        return await asyncio.wait_for(discovery.hosts(), _HOSTS_TIMEOUT)
    return []


def clusters_for(found: Found) -> dict[str, dict[str, Any]]:
    return {found.driver: {"driver": found.driver, "discover_queues": True}}


def config_text(found: Found | None) -> str:
    heading = "# Edit this, and run `watchbill start --config FILE`.\n"
    if not found:
        return heading + _LOCAL
    name = found.driver
    queues, default = queues_for(found.partitions, {})
    tables = (
        f"\n[clusters.{name}.queues.{json.dumps(queue) if '.' in queue else queue}]\n"
        f"partition = {json.dumps(partition)}\n"
        for queue, partition in queues.items()
    )
    return (
        f"{heading}"
        f'# default_queue = "{name}/{default}"\n\n'
        f'[clusters.{name}]\ndriver = "{name}"\n'
        "# A partition with no table below is a queue too, also if it is added later.\n"
        f"discover_queues = true\n{''.join(tables)}"
    )
