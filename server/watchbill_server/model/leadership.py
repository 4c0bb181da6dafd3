"""Decides which replicas may lead a cluster, and explains why none does."""

from collections.abc import Iterator

from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import ReplicaRecord
from watchbill_server.store.state import State


def cluster_role(name: str) -> str:
    return f"cluster/{name}"


def has_leader(state: State, name: str) -> bool:
    return cluster_role(name) in state.leaders.rows


def configured(state: State, name: str) -> list[ReplicaRecord]:
    """Returns the live replicas whose config has the cluster, with the driver of its jobs."""
    driver = state.clusters[name].driver
    return [
        one
        for one in (row.value for row in state.replicas.rows.values())
        if name in one.clusters
        and (name not in one.abilities or one.abilities[name].driver == driver)
    ]


def candidates(state: State, name: str) -> set[str]:
    """Returns the ids of the replicas that could lead the cluster, and lack no prerequisite."""
    fingerprint = state.clusters[name].fingerprint
    return {
        one.replica.id
        for one in configured(state, name)
        # Release 0.1.0 does not say what it can do.
        if (
            one.abilities[name].ready
            if name in one.abilities
            else one.clusters[name] == fingerprint
        )
        and not one.stopping
    }


def is_leaderless(state: State, name: str) -> bool:
    """Whether the cluster has no leader, and none is expected until an operator acts."""
    record = state.clusters.get(name)
    return bool(
        record and record.leaderless and not has_leader(state, name) and not candidates(state, name)
    )


def has_work(state: State, name: str) -> bool:
    return bool(state.jobs_by_cluster[name] or state.live_nodes_by_cluster[name])


def missing_prerequisites(state: State, name: str) -> Iterator[str]:
    for one in sorted(configured(state, name), key=lambda one: one.replica.address):
        if name in one.abilities and (missing := one.abilities[name].missing):
            yield f"The replica at {one.replica.address} cannot drive {name}. {missing}"


def explain(state: State, name: str) -> str:
    """Returns why a cluster has no leader, and what to do about it."""
    start = f"No replica drives the cluster {name}"
    if not configured(state, name):
        return (
            f"{start}: no running replica's config has it, with the driver "
            f"{state.clusters[name].driver}. If it was renamed or removed, put it back under the "
            "old name until its jobs have ended, and restart the service. If its scheduler is gone "
            f"for good, run `watchbill jobs forget {name}`."
        )
    if host := next((row.value.host for row in state.jobs_by_cluster[name].values()), ""):
        return (
            f"{start}, which has jobs on the host {host}. Start one there that has it in its "
            "config, or if that host is gone, use `watchbill jobs cancel`."
        )
    hint = next(missing_prerequisites(state, name), "See `watchbill status` if this lasts.")
    return f"{start}. {hint}"


def require_leader(state: State, name: str, consequence: str) -> None:
    """Raises if the cluster is leaderless. A leader that is only restarting is waited for."""
    if is_leaderless(state, name):
        raise ServiceError(Reason.NO_DRIVER, f"{consequence} {explain(state, name)}")
