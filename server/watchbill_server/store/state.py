"""Defines a replica's cache of etcd: a table for each key prefix of format 1, and the indexes."""

from typing import Any, TypeVar
from urllib.parse import quote

from google.protobuf.message import Message

from watchbill.v1 import member_pb2, node_pb2, node_set_pb2
from watchbill_server.records import records_pb2 as records
from watchbill_server.store import member_keys
from watchbill_server.store.indexes.detached_sessions import DetachedSessions
from watchbill_server.store.indexes.event_log import EventLog, PackedEvents
from watchbill_server.store.indexes.member_changes import MemberChanges
from watchbill_server.store.indexes.pending_nodes import PendingNodes
from watchbill_server.store.indexes.placements import Placements
from watchbill_server.store.indexes.sorted_index import SortedIndex
from watchbill_server.store.indexes.usage import Usage
from watchbill_server.store.notifier import ChangeNotifier
from watchbill_server.store.tables import Row, Table

M = TypeVar("M", bound=Message)

FORMAT = 1
FORMAT_WITH_FEATURES = f"{FORMAT}+features"
"""Stored as the format once a record has used a feature gate. Release 0.1.0 refuses it."""
FORMAT_KEY = "format"
BARRIER_KEY = "private/barrier"
# Logs are large and seldom read, so they sort before the keys that replicas cache.
ARCHIVE_PREFIX = "archive/"
FIRST_CACHED_KEY = FORMAT_KEY
ONLY = "only"
_HOST_STEADY_AFTER = 60.0


def request_key(app: str, request_id: str) -> str:
    return f"{app}/{quote(request_id, safe='')}"


def request_key_of(node: node_pb2.Node) -> str:
    return request_key(node.app, node.request_id)


def cluster_of(queue: str) -> str:
    return queue.partition("/")[0]


def has_ended(node: node_pb2.Node) -> bool:
    return node.state in (node_pb2.NODE_STATE_FINISHED, node_pb2.NODE_STATE_FAILED)


def is_slot(job: records.JobRecord) -> bool:
    return job.HasField("slot") and not job.node_ids


def age_of(row: Row[records.NodeRecord]) -> str:
    """Returns a sort key that orders nodes as they were requested."""
    return f"{row.created:020}/{row.value.index:06}/{row.id}"


def _lists_of_node(row: Row[records.NodeRecord]) -> set[tuple[str, bool]]:
    node = row.value.node
    kinds = (True,) if has_ended(node) else (True, False)
    return {(scope, kind) for scope in ("", node.app, request_key_of(node)) for kind in kinds}


def _waiting_as(node: node_pb2.Node) -> tuple[str, int] | None:
    is_waiting = node_pb2.NODE_STATE_PENDING <= node.state <= node_pb2.NODE_STATE_STARTING
    return (node.queue, node.state) if is_waiting else None


def _pending_as(record: records.NodeRecord) -> tuple[str, str] | None:
    node = record.node
    is_pending = node.state == node_pb2.NODE_STATE_PENDING
    return (cluster_of(node.queue), request_key_of(node)) if is_pending else None


def _as_host(record: records.NodeRecord) -> tuple[str, str] | None:
    host, node = record.pool_host, record.node
    if not host.pool:
        return None
    if not has_ended(node):
        return host.pool, "live"
    has_served = host.joined_at and (
        node.reason == "walltime" or node.state_since.seconds > host.joined_at + _HOST_STEADY_AFTER
    )
    return None if has_served or node.reason == "released" else (host.pool, "failed")


def _group_if_stale(record: records.NodeRecord) -> tuple[str, int] | None:
    node = record.node
    # One that is stopping is known to be leaving, however long its job stays.
    is_stale = record.listing == record.LISTING_STALE and node.state <= node_pb2.NODE_STATE_READY
    return (node.app, node.role) if is_stale else None


def _kinds_of_tombstone(request: records.RequestRecord) -> set[str]:
    return {"ended" if request.fingerprint else "precancelled"} if request.emptied_at else set()


def _is_live_supervisor(node: node_pb2.Node) -> bool:
    return node.role == member_pb2.ROLE_SUPERVISOR and not has_ended(node)


def _is_open_set(request: records.RequestRecord) -> bool:
    is_over = request.reported_state == node_set_pb2.NODE_SET_STATE_COMPLETE
    return bool(request.prototype.node_set) and not is_over


class State:
    def __init__(self) -> None:
        self.revision = 0
        self.notifier = ChangeNotifier()
        self.members = Table(
            "members/", member_keys.decode_member, member_keys.encode_member, self.notifier
        )
        self.events = Table(
            "private/events/", PackedEvents.decode, lambda packed: packed.data, self.notifier
        )
        self.tables: dict[str, Table[Any]] = {t.prefix: t for t in (self.members, self.events)}

        self.installations = self._private("installation", records.Installation)
        self.replicas = self._private("replicas", records.ReplicaRecord)
        self.leaders = self._private("duties", records.Holder)
        self.holders = self._private("holders", records.Holder)
        self.sessions = self._private("sessions", records.SessionRecord)
        self.tokens = self._private("tokens", records.TokenRecord)
        self.host_tokens = self._private("host_tokens", records.TokenRecord)
        """Apart from the others, since release 0.1.0 compares any token's scope as a number."""
        self.hosts = self._private("hosts", records.HostRecord)
        self.sign_ins = self._private("sign_ins", records.SignInRecord)
        self.apps = self._private("apps", records.AppRecord)
        self.app_progress = self._private("app_progress", records.AppProgress)
        self.app_histories = self._private("app_histories", records.AppHistory)
        self.app_versions = self._private("app_versions", records.AppRecord)
        self.event_floors = self._private("event_floor", records.EventFloor)
        self.clusters = self._private("clusters", records.ClusterRecord)
        self.requests = self._private("requests", records.RequestRecord)
        self.annotations = self._private("annotations", records.Annotation)
        self.nodes = self._private("nodes", records.NodeRecord)
        self.jobs = self._private("jobs", records.JobRecord)

        self.event_log = EventLog(self.events, self.notifier)
        self.members_by_group = self.members.index(lambda row: (row.value.app, row.value.role))
        self.members_by_key = self.members.index(lambda row: member_keys.member_key(row.value))
        self.members_by_node = self.members.index(lambda row: row.value.node_id or None)
        self.member_changes = MemberChanges(self.members)
        self.sessions_by_group = self.sessions.index(lambda row: member_keys.group_of_key(row.id))
        self.detached_sessions = DetachedSessions(self.sessions, self.members, self.members_by_key)
        self.holders_by_subject = self.holders.index(lambda row: row.id.rpartition("/")[0])
        self.tokens_by_hash = self.tokens.index(lambda row: row.value.sha256)
        self.host_tokens_by_hash = self.host_tokens.index(lambda row: row.value.sha256)
        self.hosts_by_cluster = self.hosts.index(lambda row: row.value.cluster)
        self.placements = Placements(self.jobs, self.notifier)
        self.versions_by_app = self.app_versions.index(lambda row: row.id.partition("/")[0])
        self.jobs_by_cluster = self.jobs.index(lambda row: row.value.cluster)
        self.jobs_by_app = self.jobs.index(lambda row: row.value.app)
        self.slots_by_cluster = self.jobs.index(
            lambda row: row.value.cluster if is_slot(row.value) else None
        )
        self.usage = Usage(self.jobs)
        self.unexpanded_requests = self.requests.index(
            lambda row: row.value.prototype.app if row.value.expanded < row.value.count else None
        )
        self.whole_requests = self.requests.index(lambda row: not row.value.emptied_at or None)
        """Under True, all requests but tombstones, which keep only an id and a fingerprint."""
        self.requests_by_set = self.requests.index(lambda row: row.value.prototype.node_set or None)
        self.open_sets = self.requests.index(lambda row: _is_open_set(row.value) or None)
        """Under True, the requests of node sets whose end has not been reported."""
        self.annotations_by_set = self.annotations.index(lambda row: row.id.partition("/")[0])
        self.nodes_by_app = self.nodes.index(lambda row: row.value.node.app)
        self.nodes_by_request = self.nodes.index(lambda row: request_key_of(row.value.node))
        self.nodes_by_address = self.nodes.index(
            lambda row: (row.value.node.app, row.value.node.address)
        )
        self.nodes_by_ended = self.nodes.index(lambda row: has_ended(row.value.node))
        self.live_nodes_by_app = self.nodes.index(
            lambda row: None if has_ended(row.value.node) else row.value.node.app
        )
        self.live_supervisors_by_app = self.nodes.index(
            lambda row: row.value.node.app if _is_live_supervisor(row.value.node) else None
        )
        self.managed_nodes_by_app = self.nodes.index(
            lambda row: row.value.node.app if row.value.HasField("keeping") else None
        )
        self.live_nodes_by_cluster = self.nodes.index(
            lambda row: None if has_ended(row.value.node) else cluster_of(row.value.node.queue)
        )
        self.waiting_nodes = self.nodes.index(lambda row: _waiting_as(row.value.node))
        """By queue and state, the nodes that are pending, submitted or starting."""
        self.pending_nodes = PendingNodes(self.nodes, self.requests, _pending_as)
        self.host_nodes = self.nodes.index(lambda row: _as_host(row.value))
        """By pool, the nodes that are its hosts: "live", or "failed" before they had served."""
        self.nodes_by_job = self.nodes.index(lambda row: row.value.job or None)
        self.stale_nodes_by_group = self.nodes.index(lambda row: _group_if_stale(row.value))

        self.ended_nodes_by_age = SortedIndex(
            self.nodes,
            lambda row: {True} if has_ended(row.value.node) else set(),
            lambda row: f"{row.value.node.state_since.ToMilliseconds():020}{row.id}",
        )
        self.tombstones_by_age = SortedIndex(
            self.requests,
            lambda row: _kinds_of_tombstone(row.value),
            lambda row: f"{row.value.emptied_at:020.3f}{row.id}",
        )
        """Tombstones, under "ended", or "precancelled" if released before they arrived."""
        self.ordered_nodes = SortedIndex(self.nodes, _lists_of_node, age_of)
        """Nodes by age, under (scope, include_ended). A scope is "", an app or a request key."""
        self.ordered_jobs = SortedIndex(
            self.jobs,
            lambda row: {
                (app, only) for app in ("", row.value.app) for only in (False, row.value.unrecorded)
            },
            lambda row: f"{row.created:020}{row.id}",
        )
        """Jobs by age, under (app or "", only_unrecorded)."""
        self.ordered_members = SortedIndex(
            self.members,
            lambda row: {(row.value.app, row.value.role), (row.value.app, 0)},
            lambda row: member_keys.member_key(row.value),
        )

    @property
    def installation(self) -> records.Installation:
        return self.installations[ONLY]

    def replica_addresses(self) -> list[str]:
        return sorted({row.value.replica.address for row in self.replicas.rows.values()})

    def locate(self, key: str) -> tuple[Table[Any] | None, str]:
        """Returns the table that an etcd key belongs to, if any, and the row's id."""
        *folders, row_id = key.split("/", 2 if key.startswith("private/") else 1)
        return self.tables.get("/".join(folders) + "/"), row_id

    def _private(self, name: str, kind: type[M]) -> Table[M]:
        table = Table(
            f"private/{name}/",
            lambda _, data: kind.FromString(data),
            kind.SerializeToString,
            self.notifier,
        )
        self.tables[table.prefix] = table
        return table
