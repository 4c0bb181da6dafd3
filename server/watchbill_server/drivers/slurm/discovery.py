"""Asks Slurm for its partitions and the addresses of its hosts."""

import re

from watchbill_server.drivers.batch.shell import Shell

NOT_SET_UP = re.compile("could not establish a configuration source", re.IGNORECASE)


async def partitions(shell: Shell) -> tuple[list[str], str]:
    """Returns every partition, and the default one or ""."""
    names = (await shell.output("sinfo", "--all", "--noheader", "--format=%P")).split()
    default = next((name for name in names if name.endswith("*")), "")
    return [name.removesuffix("*") for name in names], default.removesuffix("*")


async def hosts(shell: Shell) -> list[str]:
    return (await shell.output("sinfo", "--all", "--noheader", "--format=%o")).split()
