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
    """The queue from which the pool requests its hosts. If unset, it is that of each packed
    request. The pool then takes no other requests, and is listed only while in use."""
    cpu: Amount | None = None
    """The CPUs of each host. If unset, it is what the waiting nodes ask for, up to 32 and the
    size of the queue's usual machine."""
    memory: Memory | None = None
    """The memory of each host. If unset, it follows from the waiting nodes."""
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None
    """The GPUs of each host. If unset, they follow from the waiting nodes."""
    walltime: Walltime | None = None
    """The walltime of each host. If unset, it is twice the nodes', within the queue's limit, or
    the queue's default if they name none."""
    image: str = ""
    """The hosts' image, if not the queue's. It needs watchbill's client package."""
    account: str = ""
    """The hosts' account, if not the queue's."""
    qos: str = ""
    """The hosts' QoS, if not the queue's."""
    max_hosts: Annotated[int, Field(gt=0, le=1000)] = 50
    """The most hosts at one time, queued ones included."""
    idle: Seconds = 60
    """How long a host with no node is kept. A queued host that nothing needs is cancelled after
    a second."""


class PoolOptions(Table):
    folder: Path | None = None
    """A folder that the hosts and the service can all write to, by the same full path. With it,
    nodes keep their whole log, and not only its end."""
    grow: GrowOptions | None = None
    """Has the pool request its own hosts from another queue. If unset, machines join with
    `watchbill join`."""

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
