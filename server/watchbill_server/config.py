"""Defines and loads the server's settings, from `serve --config`."""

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
    calls_per_second: Count = 1000
    unauthenticated_calls_per_second: Count = 100
    streams: Count = 20_000
    ended_nodes: Count = 10_000
    keep_ended: Seconds = 86400
    log_size: Memory = 256 * 2**20
    total_log_size: Memory = 4 * 2**30
    keep_logs: Seconds = 7 * 86400
    ended_requests: Count = 20_000
    events: Count = 100_000
    keep_events: Seconds = 7 * 86400


def _count_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"count": value}


def _none_if_unlimited(value: Any) -> Any:
    return None if is_unlimited(value) else value


class WarmSettings(Table):
    count: Annotated[int, Field(ge=0, le=limits.WARM_SLOTS)]
    cpu: Amount | None = None
    memory: Memory | None = None
    gpus: GpuCount | None = None
    walltime: Walltime | None = None
    image: str = ""
    account: str = ""
    qos: str = ""
    idle: Seconds | None = 1800

    _unlimited = field_validator("walltime", "idle", mode="before")(_none_if_unlimited)


class QueueSettings(Table):
    """The settings that every queue takes. Its driver adds keys of its own."""

    max_cpu: Amount | None = None
    max_memory: Memory | None = None
    max_gpus: GpuCount | None = None
    max_walltime: Walltime | None = None
    default_walltime: Walltime | None = None
    total_nodes: Count | None = None
    total_cpu: Amount | None = None
    total_memory: Memory | None = None
    total_gpus: GpuCount | None = None
    interface: str = ""
    warm: Annotated[WarmSettings, BeforeValidator(_count_alone)] = WarmSettings(count=0)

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
    driver: str
    discover_queues: bool = False
    queues: dict[Name, dict[str, Any]] = Field(default_factory=dict)


class Settings(Table):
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
    lost_after: Seconds = 300
    orphan_grace: Seconds = 600
    give_up_after: Seconds = 86400
    give_up_ended: Seconds = 30
    give_up_unclaimed: Seconds = 600
    stop_grace: Seconds = 10
    allow_insecure: bool = False
    tls: TlsSettings = TlsSettings()
    etcd: EtcdSettings = EtcdSettings()
    limits: LimitSettings = LimitSettings()
    clusters: dict[Name, dict[str, Any]] = Field(default_factory=dict)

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
