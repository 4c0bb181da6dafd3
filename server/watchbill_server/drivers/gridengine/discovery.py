"""Asks Grid Engine for its queues and the names of its hosts."""

import re

from watchbill_server.drivers.batch.shell import Shell

NOT_SET_UP = re.compile("SGE_ROOT|cell directory|act_qmaster")
_NONE = re.compile("no .* defined")


async def partitions(shell: Shell) -> tuple[list[str], str]:
    """Returns every cluster queue. None is the default: Grid Engine picks one for each job."""
    return _names(await shell.output("qconf", "-sql", ignore=_NONE)), ""


async def hosts(shell: Shell) -> list[str]:
    return _names(await shell.output("qconf", "-sel", ignore=_NONE))


def _names(stdout: str) -> list[str]:
    return [] if _NONE.search(stdout) else stdout.split()
