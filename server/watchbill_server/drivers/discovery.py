"""Asks a batch scheduler what it has, so that no config needs to say."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from watchbill._shared.values import parse_name
from watchbill_server.drivers.batch.driver import BatchDriver
from watchbill_server.drivers.batch.options import BatchOptions
from watchbill_server.drivers.batch.shell import Shell
from watchbill_server.drivers.gridengine import GridEngineDriver
from watchbill_server.drivers.gridengine import discovery as gridengine
from watchbill_server.drivers.pbs import PbsDriver, TorqueDriver
from watchbill_server.drivers.pbs import discovery as pbs
from watchbill_server.drivers.slurm import SlurmDriver
from watchbill_server.drivers.slurm import discovery as slurm

_MODULES = {"slurm": slurm, "gridengine": gridengine, "pbs": pbs, "torque": pbs}
_DRIVERS: dict[str, type[BatchDriver]] = {
    "slurm": SlurmDriver,
    "gridengine": GridEngineDriver,
    "pbs": PbsDriver,
    "torque": TorqueDriver,
}


class Partitions(NamedTuple):
    names: tuple[str, ...]
    default: str
    """Empty if the scheduler decides for each job."""


class Discovery:
    """Queries one scheduler. Its methods raise DriverError."""

    def __init__(self, driver_name: str, options: BatchOptions) -> None:
        self._module = _MODULES[driver_name]
        unwanted = _DRIVERS[driver_name].unwanted_variables
        env = {name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)}
        self._shell = Shell({**env, **options.env}, options.command_timeout)

    async def partitions(self) -> Partitions:
        names, default = await self._module.partitions(self._shell)
        return Partitions(tuple(dict.fromkeys(names)), default)

    async def hosts(self) -> list[str]:
        """Returns the compute hosts' addresses or names."""
        return list(await self._module.hosts(self._shell))

    def is_not_set_up(self, error: Exception) -> bool:
        """Whether the error says that the commands are installed, but belong to no cluster."""
        return bool(self._module.NOT_SET_UP.search(str(error)))


def queues_for(found: Partitions, configured: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Returns each queue's partition, and the default queue.

    The `configured` queues stay as given, and one of them that is named `default` is the default.
    """
    queues = dict(configured)
    for partition in found.names:
        with contextlib.suppress(ValueError):
            queues.setdefault(parse_name(partition), partition)
    if found.default and queues.get(found.default) == found.default and "default" not in configured:
        return queues, found.default
    queues.setdefault("default", "")
    return queues, "default"
