"""What calls return. Fields are named after those of the protos, which describe each one."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta


class Word(str, enum.Enum):
    """A proto enum as a short word. A value from a newer service reads as UNSPECIFIED."""

    def __str__(self) -> str:
        return str(self.value)


class NodeRole(Word):
    """What a member or a node does for its app."""

    UNSPECIFIED = "unspecified"
    SUPERVISOR = "supervisor"
    WORKER = "worker"


class MemberState(Word):
    """Whether a member should be sent work."""

    UNSPECIFIED = "unspecified"
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"


class NodeState(Word):
    """Where a node is in its life."""

    UNSPECIFIED = "unspecified"
    PENDING = "pending"
    SUBMITTED = "submitted"
    STARTING = "starting"
    READY = "ready"
    STOPPING = "stopping"
    FINISHED = "finished"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        """Whether the state is FINISHED or FAILED."""
        return self in (NodeState.FINISHED, NodeState.FAILED)


class NodeSetState(Word):
    """Whether a set waits for its hosts, has them, or has ended."""

    UNSPECIFIED = "unspecified"
    PENDING = "pending"
    COMMITTED = "committed"
    COMPLETE = "complete"


class VersionState(Word):
    """How a version of an app has done."""

    UNSPECIFIED = "unspecified"
    ON_TRIAL = "on_trial"
    STABLE = "stable"
    FAILED = "failed"
    SUPERSEDED = "superseded"


class Feasibility(Word):
    """When a request could start."""

    UNSPECIFIED = "unspecified"
    NOW = "now"
    LATER = "later"
    NEVER = "never"


class Scope(Word):
    """What a token may do. Each scope but HOST includes those before it."""

    UNSPECIFIED = "unspecified"
    READ = "read"
    MEMBER = "member"
    ALLOCATE = "allocate"
    LAUNCH = "launch"
    ADMIN = "admin"
    HOST = "host"


@dataclass(frozen=True, kw_only=True)
class Supervisors:
    """An app's supervisors, sorted. While `stale`, keep using the last list that was not."""

    addresses: tuple[str, ...]
    revision: int
    stale: bool


@dataclass(frozen=True, kw_only=True)
class Member:
    """A live process registered in an app."""

    app: str
    role: NodeRole
    address: str
    state: MemberState
    labels: Mapping[str, str] = field(hash=False)
    node_id: str


@dataclass(frozen=True, kw_only=True)
class Members:
    """An app's members. If `stale`, some may be missing."""

    members: tuple[Member, ...]
    revision: int
    stale: bool


@dataclass(frozen=True, kw_only=True)
class MemberUpdate:
    """Members that changed or left. A `snapshot` replaces all that the reader knew."""

    members: tuple[Member, ...]
    removed: tuple[Member, ...]
    snapshot: bool
    revision: int
    stale: bool


@dataclass(frozen=True, kw_only=True)
class Node:
    """A process that watchbill started."""

    id: str
    app: str
    role: NodeRole
    state: NodeState
    address: str
    host: str
    pid: int
    incarnation: int
    queue: str
    job_id: str
    node_set: str
    rank: int
    state_since: datetime | None
    reason: str
    message: str
    scheduler_reason: str
    exit_code: int | None
    log_tail: str
    request_id: str
    template: str
    cpu: float
    memory_bytes: int
    gpus: int
    owner: str
    created_at: datetime | None
    simulated: bool
    warnings: tuple[str, ...]
    kept: bool
    queued_at: datetime | None = None
    started_at: datetime | None = None
    estimated_start_at: datetime | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    used_memory_bytes: int | None = None
    measured_at: datetime | None = None
    outdated: bool = False


@dataclass(frozen=True, kw_only=True)
class NodeUpdate:
    """Nodes that changed or are no longer kept. A `snapshot` replaces all that the reader knew."""

    nodes: tuple[Node, ...]
    removed: tuple[str, ...]
    snapshot: bool
    revision: int
    stale: bool


@dataclass(frozen=True, kw_only=True)
class RequestedWorkers:
    """A recorded request, and its nodes as they were then."""

    request_id: str
    nodes: tuple[Node, ...]


@dataclass(frozen=True, kw_only=True)
class LogChunk:
    """A piece of a node's output. A jump in `offset` means that older output was dropped."""

    data: bytes
    offset: int


@dataclass(frozen=True, kw_only=True)
class HealthCheck:
    """A check that is repeated while a node is ready.

    With `ready = "self"`, failures count only once a check has passed.
    """

    check: str = ""
    """`"tcp"`, `"http:/path"`, `"grpc"`, or `"exec:COMMAND"` with a line for `sh`, which needs the
    `launch` scope. Default: the `ready` check.
    """
    every: timedelta | None = None
    timeout: timedelta | None = None
    unlist_after: int | None = None
    """Failures in a row until the node leaves the ready lists, with the reason `unhealthy`.
    Default: 2.
    """
    restart_after: int | None = None
    """Failures in a row until the node gets a fresh process. 0 is never. Default: three times
    `unlist_after`.
    """


@dataclass(frozen=True, kw_only=True)
class UpdatePolicy:
    """How a template's nodes are replaced in a rolling update. What is not set has its default."""

    min_healthy: timedelta | None = None
    """How long a new node must be ready and healthy before an old one is stopped. After a failed
    start it is at least a minute. Default: 2 s.
    """
    deadline: timedelta | None = None
    at_a_time: int | None = None
    stop_first: bool | None = None
    """Whether an old node ends before its replacement starts. Default: only with a fixed `port`."""
    revert: bool | None = None
    """Whether a failed update rolls back to the last version that worked. If not, the failed
    version stays, beside the old nodes that are left. Default: true.
    """


@dataclass(frozen=True, kw_only=True)
class Template:
    """How nodes are started.

    A request's own values replace the template's, for that request alone. Its `init`, `setup`,
    `pass_env`, `directives` and `skip_directives` are added to the template's instead. In an app
    file, numbers in `command`, `env` and `resources` become text.
    """

    cpu: float | None = None
    """CPUs for each node, such as `0.5`. A node that asks for none counts as one."""
    memory_bytes: int | None = None
    """Memory for each node. Requests and app files also take text, such as `"4GiB"`."""
    gpus: int | None = None
    walltime: timedelta | None = None
    """How long a node may run. Requests and app files also take `"UNLIMITED"`. Default: the queue's
    `default_walltime`.
    """
    queue: str = ""
    """Where to run, as `"cluster/queue"`. Default: the service's `default_queue`."""
    command: Sequence[str] = ()
    """The program and its arguments, as a list of words. [Placeholders](docs/nodes.md) such as
    `{port}` are replaced, and no shell reads it.
    """
    env: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    """Variables to add to the command's environment. Placeholders such as `{wb:port}` are replaced
    in their values.
    """
    cwd: str = ""
    """The command's working folder, on the node's host. In an app file, a relative path starts at
    the file's folder. Default: the folder of the app file or of the caller, if the host has it.
    """
    preferred_cwd: str = ""
    """The working folder if `cwd` is not set, provided that the node's host has it."""
    ready: str = ""
    """When a node counts as ready: `"tcp"`, `"http:/path"`, `"grpc"`, `"self"` or `"started"`.
    Default: `"tcp"` if the command or `env` uses the port or the address, and else `"started"`.
    [How a node runs](docs/nodes.md) explains each.
    """
    account: str = ""
    qos: str = ""
    preferred_hosts: Sequence[str] = ()
    preemptible: bool | None = None
    resources: Mapping[str, str] = field(default_factory=dict, hash=False)
    image: str = ""
    init: Sequence[str] = ()
    """Shell lines that prepare the node's host before `setup`, each in a shell of its own. A line
    that fails ends the node with `setup_failed`.
    """
    setup: Sequence[str] = ()
    """Shell lines that run before the command, in its shell, such as `"module load python"`. What
    they export reaches the command.
    """
    count: int | None = None
    """How many nodes to keep up. Default: 1 for a supervisor. For workers it is what `scale` has
    set, or else 0. A count that could never fit its queue's totals is refused.
    """
    pass_env: Sequence[str] = ()
    """Names of the caller's variables to pass to the command. One that is not set is an error. The
    values are stored in etcd.
    """
    export_env: bool | None = None
    """Whether the command gets the caller's whole environment, as with `sbatch`. The values are
    stored in etcd.
    """
    directives: Sequence[str] = ()
    """Further lines for a batch job's header, such as `"--constraint=ib"`."""
    skip_directives: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    health: HealthCheck | None = None
    """A [check](docs/health.md) that is repeated while a node is ready. Give true to repeat the
    `ready` check, another check such as `"http:/healthz"`, or a table of settings. False turns a
    template's check off for one request. Default: none.
    """
    drain: timedelta | None = None
    port: int | None = None
    """The port of a program that cannot be told its `{port}`. `ready` then defaults to `"tcp"`.
    Default: any free port.
    """
    replace_ahead: timedelta | None = None
    """How long before a node's walltime its replacement is queued. It counts only if it is more
    than `drain`. If it is all of the node's time or more, three quarters of that time are taken.
    Default: twice the time that the node took to become ready, but at least a tenth of its time (up
    to 5 min) and at most half. A `drain` is added to that, up to three quarters of its time.
    """
    gpu_type: str = ""
    """The type of its GPUs, by the scheduler's name for it, such as `"a100"`. It needs `gpus`."""
    log: str = ""
    """A file on the node's host that its output is appended to, such as `"logs/{wb:node_id}.log"`.
    A relative path starts at the command's working folder. The file follows the job's umask. If it
    cannot be written, the node fails with `start_failed`.
    """
    warn: str = ""
    """A signal for the command, sent that long before its time is up, such as `"USR1@5m"`. One that
    would be due at the very start is refused.
    """
    restart_on: Sequence[str] = ()
    """The causes after which the node, or its whole set, is [queued again](docs/long-jobs.md). A
    node that `count` keeps up is replaced instead.

    Each cause stands for these [reasons](docs/reference/reasons.md):

    - `"walltime"`: `walltime`.
    - `"preempted"`: `preempted` and `evicted`.
    - `"host_failed"`: `host_failed`, `lost` and `master_failed`.
    - `"failed"`: `exited` with another status than 0, `exited_before_ready`, `signaled`,
      `out_of_memory`, `setup_failed` and `job_ended`.
    """
    max_restarts: int | None = None
    stop_grace: timedelta | None = None
    pack: bool | None = None
    """Whether nodes [share a few of the queue's jobs](docs/packing.md), rather than have one
    each.
    """
    update: UpdatePolicy | None = None
    """How its nodes are replaced in a [rolling update](docs/updates.md), when the template
    changes.
    """


@dataclass(frozen=True, kw_only=True)
class TemplateStatus:
    """How the nodes that a template keeps up are doing. The supervisor's has no name."""

    role: NodeRole
    template: str
    count: int
    ready_count: int
    outdated_count: int
    failed: bool
    message: str
    node_id: str
    log_tail: str
    available_count: int = 0


@dataclass(frozen=True, kw_only=True)
class TemplatePlan:
    """What applying an app does to one template's nodes."""

    role: NodeRole
    template: str
    changed_fields: tuple[str, ...]
    keep_count: int
    start_count: int
    replace_count: int
    release_count: int


@dataclass(frozen=True, kw_only=True)
class AppVersion:
    """One entry of an app's history."""

    number: int
    state: VersionState
    created_at: datetime | None
    cause: str
    changes: tuple[str, ...]
    message: str
    node_id: str


@dataclass(frozen=True, kw_only=True)
class App:
    """One distributed program, with its worker templates by name."""

    name: str
    workers: Mapping[str, Template] = field(default_factory=dict, hash=False)
    member_count: int = 0
    node_count: int = 0
    supervisor: Template | None = None
    statuses: tuple[TemplateStatus, ...] = ()
    revision: int = 0
    version: AppVersion | None = None
    reverted: AppVersion | None = None


@dataclass(frozen=True, kw_only=True)
class AppliedApp:
    """An app as it now is, and whether storing it changed anything."""

    app: App
    changed: bool
    plans: tuple[TemplatePlan, ...]


@dataclass(frozen=True, kw_only=True)
class DeletedApp:
    """What taking an app down did."""

    released_count: int
    existed: bool


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened. `kind` is an EventKind's text, or a name that the app chose."""

    cursor: str
    time: datetime
    kind: str
    app: str
    node_id: str
    incarnation: int
    node_set: str
    template: str
    address: str
    reason: str
    message: str
    exit_code: int | None
    line: str
    data: Mapping[str, str] = field(hash=False)
    token_name: str = ""


@dataclass(frozen=True, kw_only=True)
class NodeSet:
    """Nodes with the ranks 0 to size - 1, allocated all or nothing."""

    id: str
    app: str
    state: NodeSetState
    size: int
    per_host: int
    queue: str
    job_id: str
    hosts: tuple[str, ...]
    reason: str
    message: str
    scheduler_reason: str
    annotations: Mapping[str, str] = field(hash=False)
    request_id: str
    created_at: datetime | None
    template: Template
    nodes: tuple[Node, ...]


@dataclass(frozen=True, kw_only=True)
class CommandOutput:
    """The output of an exec on one rank. `error` says why it has no `exit_code`."""

    rank: int
    host: str
    data: bytes
    exit_code: int | None
    error: str


@dataclass(frozen=True, kw_only=True)
class Queue:
    """A named set of limits and site settings. A limit that is None does not apply."""

    name: str
    is_default: bool
    max_cpu: float | None
    max_memory_bytes: int | None
    max_gpus: int | None
    max_walltime: timedelta | None
    default_walltime: timedelta | None
    total_nodes: int | None
    total_cpu: float | None
    total_memory_bytes: int | None
    total_gpus: int | None
    used_nodes: int
    used_cpu: float
    used_memory_bytes: int
    used_gpus: int
    pending_nodes: int
    parameters: Mapping[str, str] = field(hash=False)
    warm: int
    warm_slots: int


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """A place where nodes run, with its queues."""

    name: str
    id: str
    driver: str
    connection_parameters: Mapping[str, str] = field(hash=False)
    queues: tuple[Queue, ...]
    simulated: bool
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Host:
    """A machine in a cluster, as its scheduler sees it."""

    name: str
    cluster: str
    available: bool
    scheduler_state: str
    queues: tuple[str, ...]
    total_cpu: float
    free_cpu: float
    total_memory_bytes: int
    free_memory_bytes: int
    total_gpus: int
    free_gpus: int


@dataclass(frozen=True, kw_only=True)
class Adjustment:
    """One value that coercion lowered, in CPUs, bytes, GPUs or seconds."""

    field: str
    asked: float
    granted: float
    message: str


@dataclass(frozen=True, kw_only=True)
class RequestCheck:
    """What would become of a request, and how it would be submitted."""

    feasibility: Feasibility
    message: str
    template: Template
    adjustments: tuple[Adjustment, ...]
    submit_command: tuple[str, ...]
    script: str
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class StoreStatus:
    """The etcd behind the service."""

    healthy: bool
    embedded: bool
    version: str
    revision: int
    size_bytes: int
    format: int


@dataclass(frozen=True, kw_only=True)
class Replica:
    """One server process."""

    id: str
    address: str
    host: str
    pid: int
    version: str
    started_at: datetime | None
    features: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ClusterStatus:
    """A place where nodes run."""

    name: str
    driver: str
    queues: tuple[str, ...]
    replica: str
    job_count: int
    enforces_cpu: bool
    enforces_memory: bool
    warm_slots: int
    foreign_job_count: int = 0


@dataclass(frozen=True, kw_only=True)
class Status:
    """How the service is, as the answering replica sees it."""

    version: str
    replica: str
    epoch: str
    store: StoreStatus
    replicas: tuple[Replica, ...]
    clusters: tuple[ClusterStatus, ...]
    member_count: int
    node_count: int
    malformed_key_count: int
    watch_count: int
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TokenInfo:
    """A credential, without its secret."""

    name: str
    scope: Scope
    app: str
    created_at: datetime | None
    expires_at: datetime | None
    cluster: str = ""


@dataclass(frozen=True, kw_only=True)
class NewToken:
    """A credential with its secret, which the service gives this once."""

    token: str = field(repr=False)
    info: TokenInfo


@dataclass(frozen=True, kw_only=True)
class DashboardLink:
    """A link that works once. A loopback address in it is meant on `host`."""

    url: str = field(repr=False)
    host: str
    expires_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a driver submitted to a cluster."""

    id: str
    cluster: str
    queue: str
    job_id: str
    node_ids: tuple[str, ...]
    unrecorded: bool
    cancelling: bool
    created_at: datetime | None
    warm: bool
    foreign: bool = False
