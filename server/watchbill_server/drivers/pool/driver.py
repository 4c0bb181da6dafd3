"""A pool's settings, and what it refuses."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from watchbill._shared.toml import Amount, Memory, Seconds, Table, Walltime
from watchbill_server.drivers import Job, Rendering, Site
from watchbill_server.drivers.interface import BaseDriver


class GrowOptions(Table):
    """The hosts that a pool requests. A size that is left out follows from the waiting nodes."""

    queue: str = ""
    cpu: Amount | None = None
    memory: Memory | None = None
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None
    walltime: Walltime | None = None
    image: str = ""
    account: str = ""
    qos: str = ""
    max_hosts: Annotated[int, Field(gt=0, le=1000)] = 50
    idle: Seconds = 60


class PoolOptions(Table):
    folder: Path | None = None
    grow: GrowOptions | None = None

    @field_validator("folder")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        if not path.expanduser().is_absolute():
            raise ValueError("give a full path, which is the same on the pool's hosts")
        return path.expanduser()


class PoolDriver(BaseDriver):
    """There is no scheduler to call: the service places a pool's jobs, and its records are the
    truth about them."""

    Options = PoolOptions
    honours = BaseDriver.honours | {"stop_grace"}
    whole_cpus = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shared_folder = site.options.folder

    def render(self, job: Job) -> Rendering:
        job.refuse("image", "account", "qos", "preemptible", driver="pool")
        return Rendering()
