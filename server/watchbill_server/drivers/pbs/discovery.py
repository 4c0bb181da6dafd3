"""Asks PBS or Torque for its queues and the names of its hosts."""

import re

from watchbill_server.drivers.batch.shell import Shell
from watchbill_server.drivers.pbs import parse

NOT_SET_UP = re.compile("pbsconf error|No default server name|Cannot resolve default server")
NO_HOSTS = re.compile("has no node list|No nodes found")


async def partitions(shell: Shell) -> tuple[list[str], str]:
    """Returns the queues that take jobs from users, and the default one or ""."""
    queues = parse.records("qstat", await shell.output("qstat", "-Q", "-f"))
    servers = parse.records("qstat", await shell.output("qstat", "-B", "-f"))
    names = [name for name, queue in queues.items() if queue.get("from_route_only") != "True"]
    return names, next((server.get("default_queue", "") for server in servers.values()), "")


async def hosts(shell: Shell) -> list[str]:
    found = parse.records("pbsnodes", await shell.output("pbsnodes", "-a", ignore=NO_HOSTS))
    return [host.get("Mom", name) for name, host in found.items()]
