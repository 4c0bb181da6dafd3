"""Finds the jobs that a change concerns, so that a pass costs nothing for the others."""

from collections.abc import Iterator

from watchbill_server.controllers.cluster.observed import ObservedState, Poll
from watchbill_server.records.records_pb2 import Holder, JobRecord, NodeRecord
from watchbill_server.store.control_loop import Watch
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.stream_owners import host_of_holder, tag_of_holder
from watchbill_server.store.tables import Row


def all_tags(state: State, cluster: str) -> set[str]:
    of_nodes = {row.value.job for row in state.live_nodes_by_cluster[cluster].values()}
    return (of_nodes | state.jobs_by_cluster[cluster].keys()) - {""}


def watches(state: State, cluster: str, observed: ObservedState) -> list[Watch]:
    """Returns the watches. Keys are jobs' tags; a pending node has none, and only starts a pass."""

    def of_node(row: Row[NodeRecord]) -> Iterator[str]:
        record = row.value
        if cluster_of(record.node.queue) == cluster:
            observed.activity[record.node.queue] += bool(record.job) and not record.was_ready
            yield record.job
        if record.pool_host.pool == cluster:
            yield from of_host(host_id(cluster, record.node.id))

    def of_job(row: Row[JobRecord]) -> Iterator[str]:
        if row.value.cluster == cluster:
            yield row.id
        for node_id in row.value.node_ids[:1]:
            if node_id in state.host_nodes[cluster, "live"]:
                yield from of_host(host_id(cluster, node_id))

    def of_host(host: str) -> Iterator[str]:
        if cluster_of(host) == cluster:
            yield from ("", *state.placements[host].tags)

    def of_holder(row: Row[Holder]) -> Iterator[str]:
        yield from of_host(host_of_holder(row.id))
        if (tag := tag_of_holder(row.id)) in state.jobs_by_cluster[cluster]:
            yield tag

    return [
        Watch(state.jobs, of_job),
        Watch(state.nodes, of_node),
        Watch(state.holders, of_holder),
        Watch(state.hosts, lambda row: of_host(row.id)),
        Watch(state.replicas, lambda _: [""]),
    ]


def changed_between(old: Poll | None, new: Poll | None) -> set[str]:
    """Returns the tags on which two polls differ, and those that have final reports."""
    before, now = (poll.observed if poll else {} for poll in (old, new))
    changed = (before.keys() - now.keys()) | {tag for tag in now if now[tag] != before.get(tag)}
    return changed.union(new.final_reports) if new else changed
