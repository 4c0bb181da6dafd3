"""Handles a cluster that no replica leads: refuses what needs a leader, and says why."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator

from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import grown_hosts, leadership, node_state, pools
from watchbill_server.model.jobs import is_connected
from watchbill_server.model.nodes import write_node
from watchbill_server.model.template_groups import TemplateGroup
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.tables import Txn
from watchbill_server.util.timers import ConditionTimers

RESTART_TIMEOUT = 60.0
"""Seconds for which a cluster with no leader is taken to be waiting for a replica to restart."""
_REPORT_AFTER = 3.0
_RECONNECT_TIMEOUT = 10.0
"""Seconds that a runner is given to reconnect, before its node counts as unable to stop."""
_RUNNING = (node_state.STARTING, node_state.READY)


def mark(state: State, name: str, *, leaderless: bool) -> Txn:
    if state.clusters[name].leaderless == leaderless:
        return Txn()
    record = copy.copy(state.clusters[name])
    record.leaderless = leaderless
    return Txn().put(state.clusters, name, record)


def reconcile(state: State, timers: ConditionTimers) -> Iterator[Txn]:
    """Marks clusters that stay without a leader, and has their nodes say what they wait for."""
    for name in state.clusters.rows:
        if leadership.has_leader(state, name):
            yield mark(state, name, leaderless=False)
            continue
        waited = timers.elapsed("no leader", name)
        if waited > RESTART_TIMEOUT:
            yield mark(state, name, leaderless=True)
        if waited > _REPORT_AFTER or leadership.is_leaderless(state, name):
            yield from _explain_to_nodes(state, name, timers)
    yield from _give_back_hosts(state)


def _give_back_hosts(state: State) -> Iterator[Txn]:
    """Releases the empty hosts of pools that have left the config, since no leader will."""
    for pool in grown_hosts.pools_with_hosts(state):
        if not pools.is_pool(state, pool) or leadership.is_leaderless(state, pool):
            for record in grown_hosts.empty_hosts(state, pool):
                if not node_state.is_leaving(record):
                    why = "No replica drives its pool."
                    yield grown_hosts.give_back(state, record, why, time.time())


def is_stuck(state: State, record: NodeRecord) -> bool:
    """Whether it was told to stop, and only its cluster's missing leader could end it."""
    cluster = cluster_of(record.node.queue)
    return record.concern.reason == NodeReason.NO_DRIVER and leadership.is_leaderless(
        state, cluster
    )


def require_stoppable(state: State, records: Iterable[NodeRecord]) -> None:
    for record in records:
        if is_stuck(state, record):
            message = f"The node {record.node.id} is not known to have ended. "
            raise ServiceError(Reason.NO_DRIVER, message + record.concern.message, record.node.id)


def require_restartable(state: State, record: NodeRecord) -> None:
    """Raises if restarting the node needs a new job, and its cluster has no leader."""
    if not record.runner_id:
        consequence = f"The node {record.node.id} was not restarted."
        leadership.require_leader(state, cluster_of(record.node.queue), consequence)


def require_startable(state: State, groups: Callable[[], Iterable[TemplateGroup]]) -> None:
    """Raises if an app's count waits for nodes in a leaderless cluster."""
    clusters = {name for name in state.clusters.rows if leadership.is_leaderless(state, name)}
    for group in groups() if clusters else ():
        queues = [one.node.queue for one in group.current if one.node.state not in _RUNNING]
        queues += [group.template.queue] * (len(group.current) < group.count)
        # With too many nodes, those that wait are about to be released.
        for name in (
            clusters & {*map(cluster_of, queues)} if len(group.current) <= group.count else ()
        ):
            consequence = f"The {group.title} cannot reach its count; give it another `queue`."
            leadership.require_leader(state, name, consequence)


def forget(state: State, name: str, sees: Callable[[str], bool], now: float) -> list[Txn]:
    """Ends a leaderless cluster's nodes and drops its jobs' records, in the apps that are seen."""
    nodes = [r.value for r in state.live_nodes_by_cluster[name].values() if sees(r.value.node.app)]
    tags = [row.id for row in state.jobs_by_cluster[name].values() if sees(row.value.app)]
    if (nodes or tags) and not leadership.is_leaderless(state, name):
        raise ServiceError(
            Reason.CLUSTER_IN_USE,
            f"Nothing was forgotten, since a replica drives the cluster {name}, or may be "
            "restarting. Use `watchbill jobs cancel`, or take the cluster out of every replica's "
            f"config and try again after {RESTART_TIMEOUT:g} s.",
        )
    if apps := sorted({one.node.app for one in nodes if one.node.state in _RUNNING}):
        raise ServiceError(
            Reason.CLUSTER_IN_USE,
            f"Nothing was forgotten, since nodes may still run in the cluster {name}. Stop them "
            f"first, with `watchbill release` or `watchbill down`. Apps: {', '.join(apps[:20])}.",
        )
    forgotten = Cause(
        reason=NodeReason.CANCELLED, message="An operator had its cluster's jobs forgotten."
    )
    changes = []
    for record in nodes:
        is_stopping = record.node.state == node_state.STOPPING
        cause = node_state.cause_of(record.node) if is_stopping else forgotten
        changes.append(write_node(state, node_state.end(record, cause, now)))
    changes += [Txn().delete(state.jobs, tag) for tag in tags]
    return [change.expect(state.leaders, leadership.cluster_role(name)) for change in changes]


def _explain_to_nodes(state: State, name: str, timers: ConditionTimers) -> Iterator[Txn]:
    message, is_leaderless = leadership.explain(state, name), leadership.is_leaderless(state, name)
    for row in state.live_nodes_by_cluster[name].values():
        node = row.value.node
        if node.state in _RUNNING or is_connected(state, row.value.job, node.rank):
            continue
        has_no_runner = (
            not row.value.runner_id or timers.elapsed("no runner", node.id) > _RECONNECT_TIMEOUT
        )
        stuck = is_leaderless and node.state == node_state.STOPPING and has_no_runner
        record = copy.copy(row.value)
        record.concern.CopyFrom(
            Cause(
                reason=NodeReason.NO_DRIVER if stuck else NodeReason.WAITING_FOR_DRIVER,
                message=message,
            )
        )
        yield write_node(state, record)
