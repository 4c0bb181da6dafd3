"""The interface between the cluster controller and a scheduler."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from watchbill._shared.toml import Table

NEVER_STARTED = "never_started"
"""An end reason: the scheduler dropped the job before it ran, so its nodes get a new job."""


class Wait(enum.Enum):
    """What a queued job waits for. It tells which warm slots could be in the job's way."""

    UNKNOWN = enum.auto()
    """The scheduler does not say."""
    RESOURCES = enum.auto()
    """Room on its queue's hosts."""
    QUOTA = enum.auto()
    """A limit on the account, which jobs in any queue may count against."""
    HOLD = enum.auto()
    """A cause that no other job's end would remove, such as an administrator's hold."""


class DriverError(Exception):
    """A call to the scheduler got no usable answer. It may or may not have taken effect."""


class NoAnswerError(DriverError):
    """The scheduler is away or overloaded. If the job never shows up, that is no failure."""


class RefusedError(DriverError):
    """The scheduler certainly did not take the job. The message is the scheduler's own."""


class QuotaError(RefusedError):
    """A quota in the scheduler is used up. The job's nodes fail, once warm slots have given way."""


class TryLaterError(RefusedError):
    """The job was refused for a cause that passes by itself, so its nodes wait."""

    def __init__(self, message: str, waits_for: Wait = Wait.HOLD) -> None:
        super().__init__(message)
        self.waits_for = waits_for
        """What must change before the job is taken."""


@dataclass(frozen=True)
class Site:
    """The identity and settings of one cluster, passed to its driver's constructor."""

    cluster: str
    """The cluster's name in the config."""
    tag_prefix: str
    """Starts the tag of every job of this cluster, and of no other job anywhere."""
    folder: Path
    """For the driver's own files. Only the service's account can read it."""
    options: Any
    """The cluster's settings, as the driver's `Options`."""
    queues: Mapping[str, Any]
    """Each queue's settings, as the driver's `QueueOptions`."""
    stop_grace: float = 10.0
    """Seconds that a command is given between TERM and KILL."""
    secret: bytes = field(default=b"", repr=False)
    """The same on every replica and known to no one else, for a driver that needs keys."""


@dataclass(frozen=True)
class Job:
    """A job to submit. It runs one runner for each rank, and nothing else."""

    tag: str
    """Lower-case letters, digits and hyphens, starting with a letter. Never submitted twice."""
    app: str
    """The app that its nodes belong to."""
    queue: str
    """Its queue, as a key of `Site.queues`."""
    ticket: str = field(repr=False)
    """The secret that the runner reads. It must show in no listing of processes or jobs."""
    cpu: float = 1
    """CPUs for each rank."""
    memory_bytes: int | None = None
    """Memory for each rank, or None if none was asked for."""
    gpus: int = 0
    """GPUs for each rank."""
    walltime: float | None = None
    """Seconds that it may run, or None for the scheduler's default."""
    size: int = 1
    """The number of ranks. Amounts above are per rank. One runner's failure must end the job."""
    per_host: int | None = None
    """How many ranks share a host, or None if the scheduler chooses."""
    image: str = ""
    """The container image."""
    account: str = ""
    """The account that the scheduler charges."""
    qos: str = ""
    """The scheduler's quality of service."""
    preferred_hosts: tuple[str, ...] = ()
    """A soft constraint: it must never keep the job waiting, or have it refused."""
    preemptible: bool = False
    """Whether the scheduler may end it for other work."""
    resources: Mapping[str, str] = field(default_factory=dict)
    """Further needs, such as a constraint or a licence."""
    directives: tuple[str, ...] = ()
    """Further lines for the job's header."""
    skip_directives: tuple[str, ...] = ()
    """Each line of the header that contains one of these is to be left out."""
    gpu_type: str = ""
    """The scheduler's name for the type of its GPUs."""
    stop_grace: float | None = None
    """Replaces the site's. The runner keeps to it, if the scheduler leaves it that long."""

    def refuse(self, *fields: str, driver: str) -> None:
        """Raises RefusedError if any of these fields, which the driver cannot honour, is set."""
        for name in fields:
            if getattr(self, name):
                raise RefusedError(
                    f"{name}: the {driver} driver cannot honour it. "
                    "Leave it out, or use another queue."
                )


@dataclass(frozen=True)
class Rendering:
    """The exact command and script that would submit a job."""

    command: tuple[str, ...] = ()
    """The program and its arguments."""
    script: str = ""
    """The script that it would be given, if any."""


@dataclass(frozen=True)
class Host:
    """One machine's capacity. Report as free only what the scheduler says is free."""

    name: str
    """The scheduler's name for it."""
    queues: tuple[str, ...]
    """The site's queues whose jobs can run on this host."""
    total_cpu: float
    """Its CPUs."""
    free_cpu: float
    """The CPUs that no job holds."""
    total_memory_bytes: int = 0
    """0 if unknown, and then no request is held against it."""
    free_memory_bytes: int = 0
    """The memory that no job holds."""
    total_gpus: int = 0
    """Its GPUs."""
    free_gpus: int = 0
    """The GPUs that no job holds."""
    available: bool = True
    """Whether it takes new jobs."""
    scheduler_state: str = ""
    """Its state, in the scheduler's words."""
    gpu_types: Mapping[str, int] | None = field(default=None, hash=False)
    """How many of its GPUs are of each type. None if unknown, and then any type may be here."""


@dataclass(frozen=True)
class QueueLimits:
    """The scheduler's own limits on one job. None where it has none."""

    max_walltime: float | None = None
    """The most seconds that a job may run."""
    max_hosts: int | None = None
    """The most hosts that a job may span."""
    max_cpu: float | None = None
    """The most CPUs on one host."""
    max_memory_bytes: int | None = None
    """Like `max_cpu`, for the ranks that `per_host` puts together, or else for one rank."""
    grows: bool = False
    """The queue autoscales, so its present hosts are no limit."""


@dataclass(frozen=True)
class Handle:
    """Names a submitted job. It is stored, so any replica's driver must be able to use it."""

    tag: str
    """The job's `tag`."""
    job_id: str
    """The scheduler's id, as the job's runner reports it too."""
    detail: str = ""
    """Whatever else the driver needs. Empty if the service learnt of the job from its runner."""


class JobState(enum.Enum):
    """Where a job is in its life."""

    QUEUED = enum.auto()
    """It waits in the scheduler."""
    RUNNING = enum.auto()
    """It has its hosts, and may have processes."""
    ENDED = enum.auto()
    """It is over, and none of its processes is left."""
    UNKNOWN = enum.auto()
    """The scheduler's state is one that the driver does not know. Nothing is ended for it."""


@dataclass(frozen=True)
class Observation:
    """One job's status, as the scheduler reports it."""

    handle: Handle
    """The job."""
    state: JobState
    """Its state."""
    scheduler_reason: str = ""
    """The scheduler's own message. For an unknown state, the raw state."""
    reason: str = ""
    """Why it ended, if known: a node's reason, such as walltime, out_of_memory or cancelled.
    A running job has `preempted` once it has been given notice, and its nodes are then stopped."""
    exit_code: int | None = None
    """The exit status of an ended job, if known."""
    output: str = ""
    """The last output of an ended job's runner (not of its command)."""
    hosts: tuple[str, ...] = ()
    """The host of each rank. Only a simulated job needs these."""
    waits_for: Wait = Wait.UNKNOWN
    """What a queued job waits for."""
    ends_at: float | None = None
    """When the scheduler will end it for its time limit, in Unix seconds, once that is fixed."""
    estimated_start_at: float | None = None
    """When the scheduler expects to start a queued job, in seconds since 1970."""


@dataclass(frozen=True)
class Capabilities:
    """What a cluster can do. The amounts are the most that one host has, or None if unknown."""

    enforces_cpu: bool = True
    """Whether nodes are held to the CPUs that they ask for."""
    enforces_memory: bool = True
    """Whether nodes are held to the memory that they ask for."""
    cpu: float | None = None
    """The most CPUs."""
    memory_bytes: int | None = None
    """The most memory."""
    gpus: int | None = None
    """The most GPUs."""


class BaseDriver(ABC):
    """The settings and checks of any cluster. Only a pool, which has no scheduler, has no more."""

    Options: ClassVar[type[Table]] = Table
    """The keys that it adds to a cluster's table in the config."""
    QueueOptions: ClassVar[type[Table]] = Table
    """Those that it adds to a queue's. Users are shown both, apart from fields that are a SecretStr
    or have `repr=False`.
    """

    honours: ClassVar[frozenset[str]] = frozenset(
        {"tag", "app", "queue", "ticket", "cpu", "memory_bytes", "gpus", "walltime", "size"}
        | {"per_host", "image", "account", "qos", "preferred_hosts", "preemptible", "resources"}
    )
    """The fields of Job that it knows. A job that sets any other is refused before it gets here."""

    host_bound: ClassVar[bool] = False
    """Its jobs run on the replica's own host, with no scheduler to enforce their limits."""
    simulated: ClassVar[bool] = False
    """Its jobs run no runner, so their nodes follow what is observed."""

    whole_cpus: ClassVar[bool] = True
    """Its scheduler rounds each rank's CPUs up to a whole number."""

    shared_folder: Path | None = None
    """A private folder that its jobs can write to by the same full path, if there is one."""

    poll_interval: float = 1.0
    """Seconds between calls of `observe` while there are jobs."""
    settle_time: float = 60.0
    """Seconds after which a job whose submit had no answer would have shown up."""
    foreign_poll_interval: float = 300.0
    """Seconds between calls of `foreign_jobs`."""
    parallel_submits: int = 32
    """The most `submit` calls in flight. Further jobs wait in the controller, which drops them if
    its replica loses leadership."""
    parallel_cancels: int = 16
    """The most `cancel` calls in flight. A driver that joins them into one command raises it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        """The cluster that it serves."""

    def capabilities(self) -> Capabilities:
        """Says what the cluster can do."""
        return Capabilities()

    def warnings(self) -> list[str]:
        """Lists this machine's set-up problems, each with a hint. Must not call the scheduler."""
        return []

    def missing_prerequisite(self) -> str:
        """Says why this machine cannot lead the cluster, with a hint. Empty if it can.

        Another replica then leads, if one can. It is called every few seconds, in a thread, and
        must not call the scheduler.
        """
        return ""

    async def foreign_jobs(self) -> Collection[Handle]:
        """Lists the account's live jobs that may be another installation's, for display only.

        The service picks them by their tags, so it does no harm to give any other job too.
        """
        return ()

    @abstractmethod
    def render(self, job: Job) -> Rendering:
        """Shows what `submit` would do. Raises RefusedError, naming a field it cannot honour."""

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        """Gives the scheduler's limits, by the site's queue names. A missing queue has none."""
        return {}

    async def verify(self, job: Job) -> None:  # noqa: B027
        """Has the scheduler check a job in a dry run. Raises RefusedError with its message."""

    async def would_run(self, job: Job) -> bool:
        """Whether the scheduler would run a job that is over what `hosts` or `queue_limits` show.

        It is asked only before such a job is refused. A job that would wait for ever does not run.
        """
        return False


class Driver(BaseDriver):
    """Submits, observes and cancels jobs. Calls may overlap, and must not block the event loop."""

    @abstractmethod
    async def hosts(self) -> list[Host]:
        """Lists every host that one of the site's queues reaches, even those that are down."""

    @abstractmethod
    async def submit(self, job: Job) -> Handle:
        """Submits a job. Once this returns, `observe` lists the job until it has ended."""

    @abstractmethod
    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        """Lists, in one query, every job whose tag has the site's prefix, known or not.

        A job that is left out is taken to be gone, with all its processes. So a query that fails
        or is incomplete must raise DriverError.
        """

    @abstractmethod
    async def cancel(self, handle: Handle) -> None:
        """Asks for a job to end. Repeated until it has, and harmless if it already has.

        It must never touch a job that does not carry the handle's tag.
        """
