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
        return self in (NodeState.FINISHED, NodeState.FAILED)


class Scope(Word):
    """What a token may do. Each scope includes those before it."""

    UNSPECIFIED = "unspecified"
    READ = "read"
    MEMBER = "member"
    ALLOCATE = "allocate"
    LAUNCH = "launch"
    ADMIN = "admin"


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
class Template:
    """How nodes are started."""

    cpu: float | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    walltime: timedelta | None = None
    queue: str = ""
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    cwd: str = ""
    preferred_cwd: str = ""
    ready: str = ""


@dataclass(frozen=True, kw_only=True)
class App:
    """One distributed program, with its worker templates by name."""

    name: str
    workers: Mapping[str, Template] = field(default_factory=dict, hash=False)
    member_count: int = 0
    node_count: int = 0


@dataclass(frozen=True, kw_only=True)
class AppliedApp:
    """An app as it now is, and whether storing it changed anything."""

    app: App
    changed: bool


@dataclass(frozen=True, kw_only=True)
class DeletedApp:
    """What taking an app down did."""

    released_count: int
    existed: bool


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


@dataclass(frozen=True, kw_only=True)
class NewToken:
    """A credential with its secret, which the service gives this once."""

    token: str = field(repr=False)
    info: TokenInfo


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a driver submitted to a cluster."""

    id: str
    cluster: str
    queue: str
    job_id: str
    nodes: tuple[str, ...]
    unrecorded: bool
    cancelling: bool
    created_at: datetime | None
