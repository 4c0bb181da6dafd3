"""The rules of a pool's hosts, and of the ranks that are placed on them."""

import copy
import hashlib
import hmac
import math
from collections.abc import Iterable, Iterator

from watchbill._shared.values import suggest
from watchbill.runner.v1 import agent_pb2 as pb
from watchbill_server import limits
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import grown_hosts, tags
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import HostRecord, JobEnd, JobRecord, Placement
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.stream_owners import host_subject
from watchbill_server.store.tables import Txn


def is_pool(state: State, cluster: str) -> bool:
    record = state.clusters.get(cluster)
    return record is not None and record.driver == "pool"


def require_pool(state: State, cluster: str) -> None:
    if not is_pool(state, cluster):
        pools = [name for name in state.clusters.rows if is_pool(state, name)]
        hint = suggest(cluster, pools) if pools else 'give a cluster driver = "pool" in the config'
        raise ServiceError(Reason.CLUSTER_NOT_FOUND, f"There is no pool {cluster!r}; {hint}")


def is_connected(state: State, host: str) -> bool:
    """Whether any replica holds a stream from the agent of the host with that id."""
    return bool(state.holders_by_subject[host_subject(host)])


def condition(state: State, host: str) -> str:
    """Says in a word why the host takes no node. Empty if it does."""
    if (record := state.hosts.get(host)) is None or record.removing:
        return "removing"
    if grown_hosts.is_ending(state, record):
        return "ending"
    if not is_connected(state, host):
        return "silent"
    if state.placements[host].unrecorded:
        return "has unrecorded jobs"
    return "draining" if record.draining else ""


def ends_at(state: State, cluster: str, job: JobRecord) -> float:
    """Returns when the first of the job's hosts reaches its walltime, or 0 if none has one."""
    hosts = {host_id(cluster, rank.host) for rank in job.pool.placements}
    end = min((grown_hosts.ends_at(state, state.hosts.get(one)) for one in hosts), default=0)
    return 0 if end == math.inf else end


def is_own_host(state: State, hello: pb.AgentHello, node_id: str) -> bool:
    """Whether that node is one that the pool has requested, and joins under its own id."""
    return hello.name == node_id and node_id in state.host_nodes[hello.cluster, "live"]


def was_removed(state: State, hello: pb.AgentHello) -> bool:
    """Whether an agent that had joined has lost its name, which another may have taken since."""
    return hello.epoch == state.installation.epoch and not own_record(state, hello)


def own_record(state: State, hello: pb.AgentHello) -> HostRecord | None:
    """Returns the host of that name, if the name belongs to this agent's key."""
    stored = state.hosts.get(host_id(hello.cluster, hello.name))
    digest = hashlib.sha256(hello.key).hexdigest()
    return stored if stored and hmac.compare_digest(stored.key_sha256, digest) else None


def join(state: State, hello: pb.AgentHello, node_id: str, now: float) -> Txn:
    """Records the host, or its new offer. Raises unless the name is this agent's to use.

    `node_id` is the caller's, if it has a node's token.
    """
    require_pool(state, hello.cluster)
    host, digest = host_id(hello.cluster, hello.name), hashlib.sha256(hello.key).hexdigest()
    if (stored := state.hosts.get(host)) is None:
        if len(state.hosts.rows) >= limits.HOSTS:
            raise ServiceError(
                Reason.LIMIT_EXCEEDED,
                f"The service is at its limit of {limits.HOSTS} hosts. Remove some first.",
            )
        record = HostRecord(cluster=hello.cluster, name=hello.name, key_sha256=digest)
    elif stored.grown and hello.name == node_id:
        record = copy.copy(stored)
        record.key_sha256 = digest  # Each incarnation makes its own.
    elif not own_record(state, hello):
        raise ServiceError(
            Reason.HOST_EXISTS,
            f"The name {hello.name} belongs to a host that joined with another key. Give another "
            f"--name, or ask an admin for `watchbill hosts {hello.cluster} --remove {hello.name}`.",
        )
    elif stored.boot_id != hello.boot_id and is_connected(state, host):
        raise ServiceError(
            Reason.HOST_IN_USE,
            f"Another machine is connected as {hello.name}, with the same key. Give each machine "
            "a --name of its own.",
        )
    else:
        record = copy.copy(stored)
    record.boot_id = hello.boot_id
    record.offer.CopyFrom(hello.offer)
    change = Txn().expect(state.hosts, host)
    if is_own_host(state, hello, node_id):
        record.grown, node = True, copy.copy(state.nodes[node_id])
        node.pool_host.joined_at = node.pool_host.joined_at or now
        change.include(write_node(state, node))
    return change if record == stored else change.put(state.hosts, host, record)


def unenforced(state: State, cluster: str) -> set[str]:
    """Returns those of cpu and memory that some host of the cluster cannot hold a node to."""
    hosts = state.hosts_by_cluster[cluster].values()
    return {limit for row in hosts for limit in row.value.offer.unenforced}


def job_id_of(tag: str) -> str:
    return tag.rpartition("-")[2]


def ranks_on(state: State, tag: str, host: HostRecord) -> list[Placement]:
    """Returns the job's ranks on that host that are not known to be gone."""
    job = state.jobs.get(tag)
    if job is None or job.cluster != host.cluster:
        return []
    return [rank for rank in job.pool.placements if rank.host == host.name and not rank.gone]


def is_claimed(state: State, tag: str, rank: int) -> bool:
    job = state.jobs[tag]
    if len(job.node_ids) < 2:
        return job.claimed or job.unrecorded
    record = state.nodes.get(job.node_ids[rank])
    return record is None or record.job != tag or bool(record.runner_id)


def is_past_claiming(state: State, tag: str, rank: int) -> bool:
    """Whether a pool's job is ending, and this rank of it must not begin any more."""
    pool = state.jobs[tag].pool
    is_ending = pool.terminating or (len(pool.placements) == 1 and pool.placements[0].gone)
    return is_ending and not is_claimed(state, tag, rank)


def action_for(state: State, tag: str, rank: int) -> pb.Action.ValueType:
    if state.jobs[tag].pool.terminating:
        return pb.ACTION_STOP
    # A job from before a restore may have run since, whatever its record says.
    is_new = tags.is_of_this_epoch(state.installation, tag) and not is_claimed(state, tag, rank)
    return pb.ACTION_START if is_new else pb.ACTION_KEEP


def stop_grace(state: State, tag: str) -> float:
    """Returns the grace that the job's nodes have asked for, or 0."""
    row = next(iter(state.nodes_by_job[tag].values()), None)
    return template_of(state, row.value).stop_grace.ToMilliseconds() / 1000 if row else 0


def record_unrecorded(
    state: State, host: HostRecord, runners: Iterable[pb.RunnerName], now: float
) -> Iterator[Txn]:
    """Lists the runners that a restore has left with no record. They may be someone's work."""
    found: dict[str, list[int]] = {}
    for one in runners:
        if tags.is_of_another_epoch(state.installation, host.cluster, one.tag):
            found.setdefault(one.tag, []).append(one.rank)
    for tag, ranks in found.items():
        job = copy.copy(state.jobs.get(tag)) or JobRecord(
            cluster=host.cluster, created_at=now, job_id=job_id_of(tag), unrecorded=True
        )
        missing = set(ranks) - {rank.rank for rank in job.pool.placements}
        if job.unrecorded and missing:
            job.pool.placements.extend(Placement(rank=one, host=host.name) for one in missing)
            yield Txn().put(state.jobs, tag, job)


def after_exits(state: State, tag: str, host: HostRecord, exits: dict[int, pb.Exit]) -> Txn:
    """Records what an agent says of its own ranks."""
    ends = {
        rank.rank: _end_of(state, tag, host, exits[rank.rank])
        for rank in ranks_on(state, tag, host)
        if rank.rank in exits
    }
    return mark_gone(state, tag, ends) if ends else Txn()


def _end_of(state: State, tag: str, host: HostRecord, told: pb.Exit) -> JobEnd:
    if not told.unknown:
        end = JobEnd(output=told.output[-limits.LOG_TAIL_BYTES :])
        if told.HasField("exit_code"):
            end.exit_code = told.exit_code
        return end
    if is_claimed(state, tag, told.runner.rank):
        return JobEnd(reason=NodeReason.HOST_FAILED, message=f"{host.name} has restarted")
    if not tags.is_of_this_epoch(state.installation, tag):
        return JobEnd(reason=NodeReason.RESTORED, message="the store was restored")
    return JobEnd()


def mark_gone(state: State, tag: str, ends: dict[int, JobEnd]) -> Txn:
    """Frees those ranks' room. One whose node has not ended has failed, and ends the whole job."""
    job = copy.copy(state.jobs[tag])
    for rank in job.pool.placements:
        if rank.rank in ends:
            rank.gone = True
            if _has_node(state, tag, rank.rank) and not job.pool.HasField("end"):
                job.pool.terminating = True
                job.pool.end.CopyFrom(ends[rank.rank])
    is_over = all(rank.gone for rank in job.pool.placements)
    # Only the leader can end a node for its job's sake, or back off from a slot that has failed.
    if is_over and not job.pool.HasField("end") and not is_slot(job):
        return Txn().delete(state.jobs, tag)
    return Txn().put(state.jobs, tag, job)


def _has_node(state: State, tag: str, rank: int) -> bool:
    node_ids = state.jobs[tag].node_ids
    return rank < len(node_ids) and node_ids[rank] in state.nodes_by_job[tag]


def update_host(state: State, cluster: str, name: str, **flags: bool) -> Txn:
    """Sets `draining` or `removing`. An idle host is removed at once."""
    require_pool(state, cluster)
    if (stored := state.hosts.get(host := host_id(cluster, name))) is None:
        names = [row.value.name for row in state.hosts_by_cluster[cluster].values()]
        hint = suggest(name, names) if names else "it has none"
        raise ServiceError(
            Reason.HOST_NOT_FOUND, f"The pool {cluster} has no host {name!r}; {hint}"
        )
    if flags.get("removing") and not state.placements[host].tags:
        return Txn().delete(state.hosts, host)
    record = copy.copy(stored)
    for flag, value in flags.items():
        setattr(record, flag, value)
    return Txn() if record == stored else Txn().put(state.hosts, host, record)
