"""Runs the checks of `watchbill doctor` that need a config and no service."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from watchbill._shared.values import suggest
from watchbill_server.commands import diagnosis
from watchbill_server.commands.diagnosis import Finding
from watchbill_server.config import Config, load_config
from watchbill_server.drivers import Driver, DriverError, Job, Site
from watchbill_server.errors import StartupError


def read(path: Path) -> tuple[Config | None, Finding]:
    try:
        config = load_config(path)
        for section in ("tls", "etcd"):
            for key, value in getattr(config.settings, section):
                if isinstance(value, Path) and key != "program":
                    config.read(value, f"{section}.{key}")
    except (ValueError, StartupError) as error:
        return None, Finding("config", str(path), "failed", "config_invalid", str(error))
    found = [f"each partition of {n}" for n, one in config.clusters.items() if one.discovers_queues]
    message = f"It is valid, and has {', '.join(queues(config) + found)}."
    return config, Finding("config", str(path), "ok", "", message)


def queues(config: Config) -> list[str]:
    return [f"{name}/{queue}" for name, each in config.clusters.items() for queue in each.queues]


def ask_schedulers(config: Config, only: str | None) -> Iterator[Finding]:
    """Queries each cluster's scheduler, with a folder and tag that no service's jobs have."""
    if only and only not in config.clusters:
        hint = suggest(only, config.clusters)
        raise click.ClickException(f"the config has no cluster {only!r}; {hint}")
    for name in [only] if only else config.clusters:
        cluster = config.clusters[name]
        with tempfile.TemporaryDirectory() as folder:
            # A queue with no partition stands for those that would be discovered.
            tried = cluster.queues or {"default": cluster.queue_on("")}
            site = Site(name, "doctor-", Path(folder), cluster.options, tried)
            driver = cluster.driver(site)
            yield from diagnosis.of_cluster_warnings(name, driver.warnings())
            if isinstance(driver, Driver):  # Only a running service knows a pool's hosts.
                yield from asyncio.run(_ask(driver, cluster.driver_name))


async def _ask(driver: Driver, driver_name: str) -> list[Finding]:
    site = driver.site
    try:
        hosts = await driver.hosts()
    except DriverError as error:
        return [diagnosis.of_silent_scheduler(site.cluster, str(error))]
    findings = [diagnosis.of_hosts(site.cluster, [host.available for host in hosts], driver_name)]
    # A batch site may refuse a job that lacks what only the service would fill in.
    for queue in site.queues if driver_name in ("kubernetes", "yarn") else ():
        try:
            await driver.verify(Job(f"{site.tag_prefix}trial", "doctor", queue, ticket=""))
        except DriverError as error:
            findings.append(diagnosis.of_refusal(f"{site.cluster}/{queue}", str(error)))
    return findings
