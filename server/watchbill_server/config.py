"""Defines and loads the server's settings, from `serve --config`.

`watchbill serve --config FILE` and `watchbill start --config FILE` read a TOML file. An unknown key
is an error that suggests the nearest one. A relative path starts at the file's folder.
[Clusters and queues](docs/service.md) has an example.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from watchbill._shared import schedulers
from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.toml import (
    Amount,
    Memory,
    Name,
    Seconds,
    Table,
    Walltime,
    check_table,
    dotted_name_hint,
    read_toml,
)
from watchbill._shared.values import is_unlimited, suggest
from watchbill_server import limits
from watchbill_server.drivers import Driver
from watchbill_server.drivers.interface import BaseDriver
from watchbill_server.errors import StartupError

if TYPE_CHECKING:
    from watchbill_server.drivers.batch.options import BatchQueueOptions
    from watchbill_server.drivers.pool.driver import GrowOptions

Count = Annotated[int, Field(gt=0, lt=2**31)]
GpuCount = Annotated[int, Field(ge=0, lt=2**31)]


def _folder_prefix(prefix: str) -> str:
    if not prefix.strip("/ "):
        raise ValueError("it is empty; give a prefix such as 'watchbill/'")
    return prefix.strip().removesuffix("/") + "/"


def _comma_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


HostPort = Annotated[
    Address, PlainValidator(lambda value: parse_address(str(value), allow_any_port=True))
]


class TlsSettings(Table):
    """Without `cert` and `key`, the service makes its own CA and certificates.

    Paths are relative to the config file.
    """

    cert: Path | None = None
    """Your own certificate, with its chain. It must name the host in `advertise`, and `serve` warns
    if callers would refuse it. When the file changes, new connections get it within a second."""
    key: Path | None = None
    """The certificate's private key, with no password. If the two files stop matching, the service
    logs that and keeps the pair that it has."""
    ca: Path | None = None
    """The CA that clients and jobs should trust. Leave it out for a public CA. It is read at the
    start, and each job keeps the one that it was submitted with."""
    lifetime: Seconds = 90 * 86400
    """How long the certificates that the service makes are valid. It renews each one halfway, and
    open connections are not touched."""

    @model_validator(mode="after")
    def _check_pair(self) -> "TlsSettings":
        if bool(self.cert) != bool(self.key) or (self.ca and not self.cert):
            raise ValueError("give both cert and key, or leave out cert, key and ca")
        return self


class EtcdSettings(Table):
    """Without `endpoints`, the service runs an embedded etcd.

    Paths are relative to the config file, and the files are read once, at the start.
    """

    endpoints: Annotated[list[str], BeforeValidator(_comma_list)] = Field(default_factory=list)
    """The URLs of your own etcd's members. `--etcd` replaces them."""
    ca: Path | None = None
    """The CA that signed your etcd's certificate. If unset, the public CAs are trusted."""
    cert: Path | None = None
    """A client certificate for your etcd."""
    key: Path | None = None
    """The client certificate's private key, with no password."""
    user: str = ""
    """An etcd user who may read and write everything under `prefix`."""
    password_file: Path | None = None
    """A file that holds that user's password. Over `http://` the password is not encrypted."""
    prefix: Annotated[str, AfterValidator(_folder_prefix)] = "watchbill/"
    """Where the service keeps its keys. Each prefix is a separate service."""
    program: Path | None = None
    """The path of the program for the embedded etcd. If unset, a state folder keeps the program
    that it first used: the `etcd` on `PATH`, or else conda-forge's 3.4. A downgrade is refused."""
    quota: Memory = 2 * 2**30
    """The most that the embedded etcd stores. etcd reserves address space for all of it, so under
    `ulimit -v` it is lowered to fit: to 921 MiB under 4 GiB, and to 1.8 GiB under 8 GiB."""

    @model_validator(mode="after")
    def _check_pairs(self) -> "EtcdSettings":
        if bool(self.cert) != bool(self.key):
            raise ValueError("give both cert and key, or neither")
        if bool(self.user) != bool(self.password_file):
            raise ValueError("give both user and password_file, or neither")
        return self


class LimitSettings(Table):
    """The [limits](docs/reference/limits.md) that a site can change."""

    calls_per_second: Count = 1000
    """Calls by one token, on each replica. Past it, calls get `RATE_LIMITED`. Each node and job has
    a credential of its own, and so its own rate and streams. Messages on an open stream and health
    checks do not count.
    """
    unauthenticated_calls_per_second: Count = 100
    """Calls with no valid token, together, on each replica. Past it, they get `RATE_LIMITED`."""
    streams: Count = 20_000
    """Open streams and calls of one token, on each replica. Past it, calls get `TOO_MANY_STREAMS`.
    It also limits all health watches together, and all xDS streams that have sent no token yet.
    """
    ended_nodes: Count = 10_000
    """Ended nodes on record. The oldest are forgotten."""
    keep_ended: Seconds = 86400
    """How long an ended node stays on record."""
    log_size: Memory = 256 * 2**20
    """A node's [log](docs/logs.md) in the shared folder. Past it, half is kept from the log's start
    and half from its end. A job keeps the value that it was submitted with.
    """
    total_log_size: Memory = 4 * 2**30
    """All logs of a cluster, checked every 10 s. Past it, the logs of the nodes that ended first
    are removed. Then live logs lose their middles, down to 1/64 of `log_size`.
    """
    keep_logs: Seconds = 7 * 86400
    """How long an ended node's log is kept. It goes sooner if the node does: see `keep_ended`."""
    ended_requests: Count = 20_000
    """Ids of requests whose nodes are all forgotten. Past it, the oldest are forgotten before their
    24 hours are up, and could be used again.
    """
    events: Count = 100_000
    """Events on record. The oldest are forgotten."""
    keep_events: Seconds = 7 * 86400
    """How long an event is kept."""


def _count_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"count": value}


def _none_if_unlimited(value: Any) -> Any:
    return None if is_unlimited(value) else value


class WarmSettings(Table):
    """A warm slot is a job that is submitted ahead of need, and whose runner is connected already.

    It serves one node, and holds no app's credential until then. It is replaced once that node is
    ready or has had 2 s. Node sets never use slots, and nor does a node with `resources` or
    `preemptible`. If a node takes a slot whose runner has frozen, that job is cancelled about 20 s
    later, and the node gets another job, as a new incarnation, once the first is gone.

    Under a scheduler, a slot is renewed after a tenth of its walltime, or after `idle` if it has
    none. One that fails is retried with backoff, and the service's log says why. The last replica
    to stop cleanly ends the slots. If it is killed, they end by themselves after 10 minutes. They
    also end when they could be in a node's way:

    | a node waits | slots that end |
    | --- | --- |
    | for a total of its queue | That queue's. |
    | 5 s for room in the scheduler | Those of the queues that share a host with its queue. |
    | 5 s for a limit on the account, such as a Slurm QoS | All of that cluster's. |
    | for a hold, a begin time or a drained partition | None. |
    | for a cause that the scheduler does not give | As for room; after 2 minutes, as for a limit. |
    """

    count: Annotated[int, Field(ge=0, le=limits.WARM_SLOTS)]
    """How many slots the queue keeps."""
    cpu: Amount | None = None
    """A slot's CPUs. A node fits if it asks for no more. A local slot takes any amount, unless its
    queue has a total for it.
    """
    memory: Memory | None = None
    """A slot's memory, in the same way."""
    gpus: GpuCount | None = None
    """A slot's GPUs. A node fits only if it asks for the same."""
    walltime: Walltime | None = None
    """A slot's walltime. Default: the queue's. A node fits if what is left covers what it asks for,
    or nine tenths of the queue's default if it asks for none. A slot with no walltime takes only
    nodes with none.
    """
    image: str = ""
    """A slot's image. A node fits only if it asks for the same."""
    account: str = ""
    """A slot's account. A node fits only if it asks for the same."""
    qos: str = ""
    """A slot's quality of service. A node fits only if it asks for the same."""
    idle: Seconds | None = 1800
    """The slots end when the queue has started no node for this long, and come back with its next
    node. `"unlimited"` keeps them, as `local/default` does.
    """

    _unlimited = field_validator("walltime", "idle", mode="before")(_none_if_unlimited)


class QueueSettings(Table):
    """The keys that every queue takes. Its [driver](#drivers) adds more.

    A limit that is not set, or is `"unlimited"`, does not apply. Nodes that would pass a total wait
    in the order in which they were asked for, and none overtakes within its queue. A node counts
    against the totals from before its job is submitted until that job is known to be gone. A
    cluster's queues take turns to submit, so a long line in one does not delay another.
    """

    max_cpu: Amount | None = None
    """The most CPUs for one node. A request for more is refused at once."""
    max_memory: Memory | None = None
    """The most memory for one node."""
    max_gpus: GpuCount | None = None
    """The most GPUs for one node."""
    max_walltime: Walltime | None = None
    """The longest that a node may ask to run."""
    default_walltime: Walltime | None = None
    """The walltime of a node that asks for none. Default: `max_walltime`."""
    total_nodes: Count | None = None
    """The most nodes at once."""
    total_cpu: Amount | None = None
    """The most CPUs at once. A node that asks for none counts as one."""
    total_memory: Memory | None = None
    """The most memory at once. A node that asks for none then gets `max_memory`, and is refused if
    that is not set.
    """
    total_gpus: GpuCount | None = None
    """The most GPUs at once."""
    interface: str = ""
    """The network interface whose address is a node's `{host}`. Default: the one that leads to the
    service.
    """
    warm: Annotated[WarmSettings, BeforeValidator(_count_alone)] = WarmSettings(count=0)
    """Its warm slots. `warm = 2` is short for `warm = { count = 2 }`. Default: none."""

    _unlimited = field_validator(
        *("max_cpu", "max_memory", "max_gpus", "max_walltime", "default_walltime"),
        *("total_nodes", "total_cpu", "total_memory", "total_gpus"),
        mode="before",
    )(_none_if_unlimited)

    @model_validator(mode="after")
    def _check_walltimes(self) -> "QueueSettings":
        if self.max_walltime and (self.default_walltime or 0) > self.max_walltime:
            raise ValueError("default_walltime is above max_walltime; lower it")
        return self

    @model_validator(mode="after")
    def _check_warm(self) -> "QueueSettings":
        for key in ("cpu", "memory", "gpus", "walltime"):
            for limit in (f"max_{key}", f"total_{key}"):
                most = getattr(self, limit, None)
                if most is not None and (getattr(self.warm, key) or 0) > most:
                    raise ValueError(f"warm.{key} is above {limit}; lower it")
        if self.warm.count and self.total_memory and not (self.warm.memory or self.max_memory):
            raise ValueError("total_memory rations memory, so give warm.memory too")
        return self


class _ClusterKeys(Table):
    """A cluster is a place where nodes run. Its [driver](#drivers) adds further keys."""

    driver: str
    """The back end: `local`, `slurm`, `gridengine`, `pbs`, `torque`, `yarn`, `kubernetes`, `pool`
    or `dummy`, or a driver from another package.
    """
    discover_queues: bool = False
    """Gives a batch cluster a queue for each partition, even one that is added later. The
    scheduler's default partition is then the default queue, unless the config has a queue named
    `default`. A partition that is removed stays a queue until the service restarts.
    """
    queues: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """Its queues, by name. A cluster with none has one named `default`."""


class Settings(Table):
    """These go at the top of the file, above any table.

    The service's timers pause while it cannot reach etcd, and then allow 30 s more. They start
    again when another replica becomes the leader.
    """

    listen: HostPort | None = None
    """Where to listen for gRPC calls. Port 0 picks a free one. If unset, `serve` takes
    `127.0.0.1:7400`, and `start` chooses. `--listen` wins over it."""
    advertise: HostPort | None = None
    """Where jobs and other replicas reach this replica, if not at `listen`. Port 0 stands for the
    port that it listens on. `--advertise` wins over it."""
    http: HostPort | None = None
    """Where to serve the dashboard and metrics, with TLS unless on loopback. If unset, `serve`
    takes `127.0.0.1:7480` if that is free, and `start` any port there. `--http` wins over it."""
    log_format: Annotated[Literal["text", "json"], BeforeValidator(_lower_case)] = "text"
    """The format of the service's log. With `json`, each line is an object with `time` (RFC 3339),
    `level` and `message`, and where they apply `app`, `node_id`, `request_id`, `job_id`,
    `token_name` and `traceback`. An error that keeps the service from starting is plain text.
    `--log-format` wins over it."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(_lower_case)
    ] = "info"
    """The least severe lines to log. The few lines about starting and stopping are always logged.
    `--log-level` wins over it."""
    default_queue: str = ""
    """Where a request goes if it names no queue, as `cluster/queue`. If there is only one queue, it
    is the default. With several and no default, a request must name one.
    """
    lost_after: Seconds = 300
    """How long a runner may be silent before its job is cancelled."""
    orphan_grace: Seconds = 600
    """How long nodes outlive the client that owns them, or their app's last supervisor."""
    give_up_after: Seconds = 86400
    """How long a runner keeps its command running with no service to call. The service waits out a
    network fault for just as long.
    """
    give_up_ended: Seconds = 30
    """How long a runner whose command has ended waits for a [service that is away](docs/away.md),
    before it frees its job.
    """
    give_up_unclaimed: Seconds = 600
    """How long a job that has just started waits for a service that is away. It then ends, and is
    submitted again later.
    """
    stop_grace: Seconds = 10
    """The time between TERM and KILL, for a node that sets none."""
    allow_insecure: bool = False
    """Lets `serve --insecure`, which has no TLS and no tokens, listen beyond loopback."""
    tls: TlsSettings = TlsSettings()
    """The service's certificate."""
    etcd: EtcdSettings = EtcdSettings()
    """Where the service stores its state."""
    limits: LimitSettings = LimitSettings()
    """Limits of rate, and of what is kept."""
    clusters: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """The clusters, by name. If the config names none, there is one queue, `local/default`, which
    holds 200 nodes and keeps two warm slots. Naming a cluster replaces it, so nothing lands on a
    login node by accident.
    """

    @field_validator("advertise")
    @classmethod
    def _check_advertised(cls, address: Address) -> Address:
        if address.is_wildcard:
            raise ValueError(f"nobody can dial {address}; give this machine's name or address")
        return address


@dataclass(frozen=True)
class ClusterConfig:
    driver_name: str
    driver: type[BaseDriver]
    options: Table
    """An instance of the driver's Options."""
    queues: Mapping[str, QueueSettings]
    """Each is also an instance of the driver's QueueOptions."""
    queue_model: type[QueueSettings] = QueueSettings
    discovers_queues: bool = False
    """Whether each of the scheduler's partitions is a queue too."""

    @property
    def is_pool(self) -> bool:
        return not issubclass(self.driver, Driver)

    @property
    def grow(self) -> "GrowOptions | None":
        return getattr(self.options, "grow", None) if self.is_pool else None

    def partitions(self) -> dict[str, str]:
        """Returns the partition of each queue of a batch cluster."""
        queues = cast("Mapping[str, BatchQueueOptions]", self.queues)
        return {name: queue.partition_for(name) for name, queue in queues.items()}

    def queue_on(self, partition: str) -> QueueSettings:
        """Returns the settings of a queue that was discovered."""
        return self.queue_model.model_validate({"partition": partition})


@dataclass(frozen=True)
class Config:
    settings: Settings
    clusters: Mapping[str, ClusterConfig]
    folder: Path

    def path(self, written: Path) -> Path:
        """Resolves a path from the config file against that file's folder."""
        return self.folder / written.expanduser()

    def read(self, written: Path, key: str) -> bytes:
        try:
            return self.path(written).read_bytes()
        except OSError as error:
            raise StartupError(
                f"{key}: cannot read {error.filename}: {error.strerror}. Check the path."
            ) from None


_OTHER_DRIVER_NAMES = {
    **dict.fromkeys(("sge", "uge", "soge", "ogs", "grid engine", "grid-engine"), "gridengine"),
    **dict.fromkeys(("openpbs", "pbspro", "pbs pro", "pbs professional"), "pbs"),
    "k8s": "kubernetes",
}
_DEFAULT_QUEUE = {"total_nodes": 200, "warm": {"count": 2, "idle": None}}
_DEFAULT_CLUSTERS = {"local": {"driver": "local", "queues": {"default": _DEFAULT_QUEUE}}}


def load_config(path: Path | None, found: Mapping[str, dict[str, Any]] | None = None) -> Config:
    """Reads and validates the config file. Raises ValueError that names each wrong key.

    If it names no cluster, the `found` ones are used, or else a local one.
    """
    settings = check_table(Settings, read_toml(path) if path else {})
    is_named = "clusters" in settings.model_fields_set
    tables: Mapping[str, dict[str, Any]] = (
        settings.clusters if is_named else found or _DEFAULT_CLUSTERS
    )
    folder = path.absolute().parent if path else Path.cwd()
    clusters = {name: _check_cluster(name, table, folder) for name, table in tables.items()}
    _check_queue_name("default_queue", settings.default_queue, clusters)
    for name, cluster in clusters.items():
        if cluster.grow:
            sources = {other: one for other, one in clusters.items() if not one.grow}
            _check_queue_name(f"clusters.{name}.grow.queue", cluster.grow.queue, sources)
            if any(queue.warm.count for queue in cluster.queues.values()):
                raise ValueError(f"clusters.{name}.grow: warm slots would keep its hosts; use idle")
    return Config(settings, clusters, folder)


def with_packing(config: Config, state_dir: Path) -> Config:
    """Adds the pool `packed`, for packed requests to any queue, unless that name is taken."""
    table = {"driver": "pool", "grow": {}, "folder": str(state_dir.absolute() / "clusters/packed")}
    clusters = dict(config.clusters)
    clusters.setdefault("packed", _check_cluster("packed", table, config.folder))
    return Config(config.settings, clusters, config.folder)


def _check_queue_name(key: str, written: str, clusters: Mapping[str, ClusterConfig]) -> None:
    queues = [f"{name}/{queue}" for name in clusters for queue in clusters[name].queues]
    meant = written.strip()
    matches = sum(meant in (queue, *queue.split("/")) for queue in queues)
    may_be_discovered = any(
        cluster.discovers_queues and meant.rpartition("/")[0] in ("", name)
        for name, cluster in clusters.items()
    )
    if meant and matches != 1 and not may_be_discovered:
        raise ValueError(f"{key}: there is no queue {written!r}; {suggest(written, queues)}")


def _usable_drivers() -> Iterator[type[BaseDriver]]:
    for entry in entry_points(group="watchbill.drivers"):
        with contextlib.suppress(ModuleNotFoundError):
            yield entry.load()


def _refuse_misplaced_keys(
    name: str, table: dict[str, Any], driver_name: str, driver: type[BaseDriver]
) -> None:
    """Rejects keys that belong in another table, where a spelling hint would be no help."""
    queue_keys = {*QueueSettings.model_fields, *driver.QueueOptions.model_fields}
    places = [(f"clusters.{name}", table, {*driver.Options.model_fields, "driver", "queues"})]
    if isinstance(queues := table.get("queues"), dict):
        places += [(f"clusters.{name}.queues.{one}", queues[one], queue_keys) for one in queues]
    for where, keys, allowed in places:
        for key in sorted(keys.keys() - allowed) if isinstance(keys, dict) else ():
            if key in Settings.model_fields:
                raise ValueError(f"{where}.{key}: move it to the top of the file, above any table")
            if key in queue_keys:
                raise ValueError(f"{where}.{key}: move it under [clusters.{name}.queues.NAME]")
            if any(key in other.QueueOptions.model_fields for other in _usable_drivers()):
                raise ValueError(
                    f"{where}.{key}: the {driver_name} driver cannot honour it; remove it"
                )


def _check_cluster(name: str, table: dict[str, Any], folder: Path) -> ClusterConfig:
    where = ("clusters", name)
    drivers = entry_points(group="watchbill.drivers")
    driver_name = str(table.get("driver", "")).strip().lower()
    if driver_name not in drivers.names:
        driver_name = _OTHER_DRIVER_NAMES.get(driver_name, driver_name)
    if driver_name not in drivers.names:
        nested = [key for key in table if isinstance(table[key], dict) and key != "queues"]
        problem = f"there is no driver {driver_name!r}" if driver_name else "this key is missing"
        raise ValueError(
            f"clusters.{name}.driver: {problem}; {suggest(driver_name, drivers.names)}"
            + (dotted_name_hint(where, nested[0]) if nested and not driver_name else "")
        )
    try:
        driver: type[BaseDriver] = drivers[driver_name].load()
    except ModuleNotFoundError as error:
        raise ValueError(
            f"clusters.{name}.driver: it needs the package {error.name}; "
            f"install watchbill with the extra [{driver_name}]"
        ) from None
    _refuse_misplaced_keys(name, table, driver_name, driver)
    cluster_model: Any = type("Cluster", (_ClusterKeys, driver.Options), {})
    queue_model: Any = type("Queue", (QueueSettings, driver.QueueOptions), {})
    options = check_table(cluster_model, table, *where, folder=folder)
    if options.discover_queues and driver_name not in schedulers.TITLES:
        raise ValueError(
            f"clusters.{name}.discover_queues: the {driver_name} driver cannot honour it; remove it"
        )
    tables = options.queues or ({} if options.discover_queues else {"default": {}})
    queues = {
        queue: check_table(queue_model, keys, *where, "queues", queue, folder=folder)
        for queue, keys in tables.items()
    }
    return ClusterConfig(driver_name, driver, options, queues, queue_model, options.discover_queues)
