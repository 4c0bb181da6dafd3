"""Plans one pass of a cluster's controller, from the records and the observed state."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from watchbill_server.controllers.cluster import pool_jobs, queue_backoff, warm_pool
from watchbill_server.controllers.cluster.job_sync import JobSync, Plan, PlanConfig
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.controllers.cluster.pool_growth import PoolGrowth
from watchbill_server.drivers import NoAnswerError
from watchbill_server.model import node_state
from watchbill_server.scheduling.admission import Admission, admit
from watchbill_server.scheduling.capacity import ClusterCapacity
from watchbill_server.scheduling.pool_admission import Pool
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.state import State, cluster_of

_FEW_SUBMITTING = 32
_SHARE_SUBMITTING = 8
_SHORT_LINE = 8
_EXPLAINED_A_SECOND = 2000


def plan(
    state: State,
    config: PlanConfig,
    observed: ObservedState,
    current: Pass,
    new_tag: Callable[[], str],
    capacity_of: Callable[[str], ClusterCapacity | None] = lambda _: None,
) -> Plan:
    """Syncs the jobs whose tags are the pass's keys, admits pending nodes, and fills warm pools."""
    jobs, now = JobSync(state, config, observed, current), current.now
    for tag in sorted(current.keys):
        jobs.sync(tag)
    _update_backoffs(state, observed, frees_quota=jobs.plan.frees_quota)

    def unused_for(queue: str) -> float:
        return current.timers.elapsed("unused", queue, observed.activity[queue])

    pool = None
    if config.is_pool:
        growth = PoolGrowth(state, config.cluster, current, capacity_of)
        pool = Pool(state, config.cluster, now, growth.leaving)
        explains = _is_time_to_explain(state, config.cluster, observed, now)
        changes = [*pool.admit(new_tag, growth.messages, explains=explains), *growth.changes]
        admissions = [Admission([*changes, *pool_jobs.delete_removed(state, config.cluster)])]
    else:
        admissions = list(_admit_in_turn(state, config, observed, new_tag, now))
    # A queue with pending nodes gets no new slot, so the two never count against one total.
    admissions += warm_pool.reconcile(
        state, config.cluster, config.place, observed, unused_for, new_tag, now, pool
    )
    for admission in admissions:
        for change in admission.changes:
            jobs.write(change)
        if admission.tag:
            jobs.plan.submits.append(admission.tag)
    return jobs.plan


def _is_time_to_explain(state: State, pool: str, observed: ObservedState, now: float) -> bool:
    """Whether this pass looks at all that wait. The longer the line, the more rarely one does."""
    queues = (f"{pool}/{name}" for name in state.clusters[pool].queues)
    count = sum(len(state.waiting_nodes[queue, node_state.PENDING]) for queue in queues)
    if count > _SHORT_LINE and abs(now - observed.explained_at) < count / _EXPLAINED_A_SECOND:
        return False
    observed.explained_at = now
    return True


def _update_backoffs(state: State, observed: ObservedState, *, frees_quota: bool) -> None:
    """Forgets the backoffs that no node waits for, and cuts short those that may now have room."""
    for queue, backoff in list(observed.backoffs.items()):
        pending = state.waiting_nodes[queue, node_state.PENDING]
        if not (pending or queue_backoff.unconfirmed(state, queue)):
            del observed.backoffs[queue]
        elif frees_quota and backoff.is_at_limit:
            backoff.due = 0


def _admit_in_turn(
    state: State,
    config: PlanConfig,
    observed: ObservedState,
    new_tag: Callable[[], str],
    now: float,
) -> Iterator[Admission]:
    """Takes one admission from each queue in turn, so that a long line delays no other queue."""
    # Limit each queue's jobs that are recorded but not submitted: after a failover they wait
    # `settle_time`. The limit grows with the cluster, since each pass scans all pending nodes and
    # a fixed limit would cost quadratic time.
    live = len(state.live_nodes_by_cluster[config.cluster])
    most = max(_FEW_SUBMITTING, live // _SHARE_SUBMITTING)
    submitting = Counter(observed.submitting.values())

    def line(queue: str) -> Iterator[Admission]:
        room, refusal = most - submitting[queue], None
        if backoff := observed.backoffs.get(queue):
            # A refused job counts until its nodes are back in line, so that none overtakes them.
            # One with no answer does not, since it may be looked for for minutes.
            tags = queue_backoff.unconfirmed(state, queue)
            answers = (observed.submitted.get(tag) for tag in tags)
            in_flight = sum(not isinstance(answer, NoAnswerError) for answer in answers)
            room = min(room, backoff.room(in_flight, now))
            refusal = None if backoff.accepted else queue_backoff.cause_of(backoff.error)
        return admit(state, queue, config.place, room, new_tag, now, refusal)

    lines = [
        line(queue)
        for queue, waits_as in sorted(state.waiting_nodes.groups)
        if waits_as == node_state.PENDING and cluster_of(queue) == config.cluster
    ]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines)))
