"""Compares each job's record with what the scheduler and its runners show, and plans the fix."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from watchbill.v1.app_pb2 import Template
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server.controllers.cluster import (
    final_reports,
    job_outcomes,
    pool_jobs,
    queue_backoff,
    silent_runners,
)
from watchbill_server.controllers.cluster.node_conditions import concern_of
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.controllers.cluster.simulated import simulate
from watchbill_server.controllers.cluster.start_estimates import with_estimate
from watchbill_server.drivers import (
    NEVER_STARTED,
    DriverError,
    Handle,
    JobState,
    Observation,
    RefusedError,
)
from watchbill_server.model import deadlines, node_state, pools, restarts, tags
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.jobs import is_connected, is_staying, is_wanted, nodes_in
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord
from watchbill_server.scheduling import warm_slots
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.tables import Txn

_STOP_MARGIN = 5.0


@dataclass(frozen=True)
class PlanConfig:
    cluster: str
    place: HostAffinity
    simulated: bool
    settle_time: float
    lost_after: float
    give_up_after: float
    stop_grace: float
    is_pool: bool = False


class Cancel(NamedTuple):
    handle: Handle
    why: str


@dataclass
class Plan:
    changes: list[Txn] = field(default_factory=list)
    submits: list[str] = field(default_factory=list)
    """Tags to submit, each only if its record is committed."""
    cancels: list[Cancel] = field(default_factory=list)
    lost_slots: dict[str, tuple[JobRecord, job_outcomes.JobOutcome]] = field(default_factory=dict)
    """By queue, a warm slot that ended unasked."""
    frees_quota: bool = False
    """Whether a job has left the scheduler, which may make room under the account's limits."""


class JobSync:
    """Builds one pass's plan, a job at a time."""

    def __init__(
        self, state: State, config: PlanConfig, observed: ObservedState, current: Pass
    ) -> None:
        self.plan = Plan()
        self._state, self._config, self._observed = state, config, observed
        self._pass, self._now = current, current.now
        replicas = frozenset(row.created for row in state.replicas.rows.values())
        self._is_failover = (
            current.timers.elapsed("replicas", replicas) < silent_runners.FAILOVER_GRACE
        )

    def sync(self, tag: str) -> None:
        """Plans what one job needs, and requeues it unless nothing is left to wait for."""
        state, poll, plan = self._state, self._observed.poll, self.plan
        seen = poll.observed.get(tag, ()) if poll else ()
        actions = len(plan.changes) + len(plan.cancels)
        if (job := state.jobs.get(tag)) and job.HasField("pool"):
            self._sync_placed(tag, job, seen := [pool_jobs.observe(state, tag, job)])
        elif job:
            self._sync_recorded(tag, job, seen)
        else:
            for row in state.nodes_by_job[tag].values():
                self.write(write_node(state, job_outcomes.without_job(row.value, self._now)))
            self._sync_unrecorded(tag, seen)
        is_unseen = job and all(one.handle.job_id != job.job_id for one in seen)
        has_acted = len(plan.changes) + len(plan.cancels) > actions
        if is_unseen or has_acted or tag in self._observed.submitting:
            self._pass.requeue.add(tag)

    def _silence(self, tag: str, rank: int, *, has_called: bool) -> silent_runners.Silence | None:
        if self._config.simulated or is_connected(self._state, tag, rank):
            return None
        # Only the scheduler says that a job with no runner is running.
        paused = bool(self._observed.poll_error) and not has_called
        return silent_runners.Silence(
            seconds=self._pass.elapsed(tag, "silent", rank, paused=paused),
            seconds_alone=self._pass.elapsed(tag, "alone", rank, paused=paused or self._is_outage),
            is_outage=self._is_outage,
            is_failover=self._is_failover,
        )

    @functools.cached_property
    def _is_outage(self) -> bool:
        state = self._state
        if self._config.is_pool:
            return pool_jobs.is_outage(state, self._config.cluster)
        # A silent runner's job is requeued by its timer, so it is in every pass.
        rows = (row for tag in self._pass.keys for row in state.nodes_by_job[tag].values())
        claimed = (row.value for row in rows if silent_runners.is_counted(row.value))
        silent = sum(
            not is_connected(self._state, record.job, record.node.rank) for record in claimed
        )
        live = state.live_nodes_by_cluster[self._config.cluster].values()
        counted = sum(silent_runners.is_counted(row.value) for row in live)
        return silent_runners.is_outage(silent, counted)

    def write(self, change: Txn) -> None:
        if change.writes:
            self.plan.changes.append(change)

    def _sync_placed(self, tag: str, job: JobRecord, seen: Sequence[Observation]) -> None:
        # By then its runners have given up too, and have stopped their commands.
        grace = pools.stop_grace(self._state, tag) or self._config.stop_grace
        longest = self._config.give_up_after + grace + _STOP_MARGIN
        if (change := pool_jobs.follow_hosts(self._state, tag, self._pass, longest)).writes:
            self.write(change)
        else:
            self._sync_recorded(tag, job, seen)

    def _sync_recorded(self, tag: str, job: JobRecord, seen: Sequence[Observation]) -> None:
        nodes = nodes_in(self._state, tag)
        if confirmed := self._confirm(tag, job, seen):
            self.write(Txn().put(self._state.jobs, tag, confirmed))
            return
        own = next((one for one in seen if one.handle.job_id == job.job_id), None)
        reports = self._observed.poll.final_reports.get(tag, ()) if self._observed.poll else ()
        if changes := final_reports.apply(self._state, tag, reports, self._now):
            self.plan.changes += changes
            return
        if outcome := self._outcome(tag, job, own):
            was_up = tag in self._observed.submitted
            outcome = final_reports.unanswered(self._state, tag, reports, was_up=was_up) or outcome
            self._close(tag, [_with_job_id(record, job) for record in nodes], outcome)
            self.plan.frees_quota |= bool(job.job_id)
            if is_slot(job) and is_staying(job):
                self.plan.lost_slots[job.queue] = job, outcome
            return
        if own and own.ends_at and deadlines.has_moved(job, own.ends_at):
            moved = copy.copy(job)
            moved.ends_at = own.ends_at
            self.write(Txn().put(self._state.jobs, tag, moved))
            return
        if (why := self._why_cancel(tag, job, nodes)) and job.HasField("pool"):
            self.write(pool_jobs.terminate(self._state, tag))
        elif why:
            self.plan.cancels.append(Cancel(Handle(tag, job.job_id, job.detail), why))
        for other in seen:
            if job.claimed and other is not own and other.state is not JobState.ENDED:
                self.plan.cancels.append(Cancel(other.handle, "it is a duplicate"))
        for record in nodes:
            synced = self._sync_node(tag, job, record, own)
            if synced is not record:
                self.write(write_node(self._state, synced))
        if is_slot(job) and is_staying(job) and own and own.state is JobState.RUNNING:
            self._sync_slot(tag, job, own)

    def _sync_slot(self, tag: str, job: JobRecord, own: Observation) -> None:
        if not self._config.simulated:
            silence = self._silence(tag, 0, has_called=job.claimed)
            if silence and silence.seconds > self._config.lost_after:
                self.write(warm_slots.retire(self._state, tag))
                cause = silent_runners.lost(job.claimed, self._config.lost_after)
                self.plan.lost_slots[job.queue] = job, job_outcomes.JobOutcome(cause)
        elif not job.slot.started_at:
            job = copy.copy(job)
            job.slot.host, job.slot.started_at = own.hosts[0], self._now
            self.write(Txn().put(self._state.jobs, tag, job))

    def _sync_unrecorded(self, tag: str, seen: Sequence[Observation]) -> None:
        """Cancels a job that has our tag and no record, or lists it if it may be doing work."""
        alive = [one for one in seen if one.state is not JobState.ENDED]
        idle = self._config.simulated or all(one.state is JobState.QUEUED for one in alive)
        if idle and tags.is_of_this_epoch(self._state.installation, tag):
            self.plan.cancels += [Cancel(one.handle, "it is not on record") for one in alive]
        elif alive:
            job = JobRecord(
                cluster=self._config.cluster,
                created_at=self._now,
                job_id=alive[0].handle.job_id,
                detail=alive[0].handle.detail,
                host=self._config.place.host,
                process_space=self._config.place.process_space,
                unrecorded=True,
            )
            self.write(Txn().put(self._state.jobs, tag, job))

    def _confirm(self, tag: str, job: JobRecord, seen: Sequence[Observation]) -> JobRecord | None:
        """Returns the job with its handle, if that is new. A claim's job id is final."""
        answer = self._observed.submitted.get(tag)
        handles = [*([answer] if isinstance(answer, Handle) else []), *(one.handle for one in seen)]
        for handle in handles:
            if not job.job_id or (handle.job_id == job.job_id and handle.detail and not job.detail):
                confirmed = copy.copy(job)
                confirmed.job_id, confirmed.detail = handle.job_id, handle.detail
                return confirmed
        return None

    def _outcome(
        self, tag: str, job: JobRecord, own: Observation | None
    ) -> job_outcomes.JobOutcome | None:
        """Returns how the job ended, or None for as long as it may exist."""
        observed, poll = self._observed, self._observed.poll
        if job.job_id:
            if own and own.reason == NEVER_STARTED and is_connected(self._state, tag, 0):
                return None  # Its runner is connected, so the scheduler's view is behind.
            missing = poll and not own and poll.expected.get(tag) == job.job_id
            if missing or (own and own.state is JobState.ENDED):
                return job_outcomes.ended(own, claimed=job.claimed)
            return None
        if tag in observed.submitting or job.claimed:
            return None
        answer = observed.submitted.get(tag)
        if isinstance(answer, RefusedError):
            if queue_backoff.passes(self._state, job.queue, answer):
                return job_outcomes.put_off(queue_backoff.cause_of(answer))
            return job_outcomes.refused(answer)
        called_off = tag in observed.submitted and answer is None
        if called_off and (backoff := observed.backoffs.get(job.queue)):
            return job_outcomes.put_off(queue_backoff.cause_of(backoff.error))
        settled_at = self._pass.timers.since("unconfirmed", tag) + self._config.settle_time
        if not (called_off or (poll and poll.started_at > settled_at)):
            return None
        if not tags.is_of_this_epoch(self._state.installation, tag):
            return job_outcomes.restored()
        return job_outcomes.never_arrived(answer if isinstance(answer, DriverError) else None)

    def _close(
        self, tag: str, nodes: Sequence[NodeRecord], outcome: job_outcomes.JobOutcome
    ) -> None:
        """Ends the job's nodes, then deletes its record, which frees its share of the totals."""
        state = self._state
        after = [job_outcomes.after_job(record, outcome, self._now) for record in nodes]
        changes = [write_node(state, record) for record in after] or [Txn()]
        if not outcome.never_existed:
            changes = restarts.after_job(state, after, outcome.cause.reason, self._now) or changes
        for change in changes:
            change.expect(state.jobs, tag)
        if outcome.never_existed:
            # A late claim must find all ranks or none, so here the record goes first.
            self.write(changes[0].delete(state.jobs, tag))
        else:
            changes[-1].delete(state.jobs, tag)
            self.plan.changes += changes

    def _why_cancel(self, tag: str, job: JobRecord, nodes: Sequence[NodeRecord]) -> str:
        if not job.job_id:
            return ""
        if job.cancelling:
            return "an operator asked"
        if job.unrecorded:
            ours = tags.is_of_this_epoch(self._state.installation, tag)
            if ours and not is_connected(self._state, tag, 0):
                lost = self._pass.elapsed(tag, "unrecorded") > self._config.lost_after
                return "it is not on record, and has no runner" if lost else ""
            return ""
        if any(record.runner_id == node_state.REVOKED for record in nodes):
            return "its warm slot did not answer"
        if is_wanted(self._state, tag):
            return ""
        if not job.claimed:
            return "it is no longer wanted"
        # A runner that is connected stops its command and exits by itself.
        template = template_of(self._state, nodes[0]) if nodes else Template()
        grace = template.stop_grace.ToMilliseconds() / 1000 or self._config.stop_grace
        allowed = template.drain.ToMilliseconds() / 1000 + grace + _STOP_MARGIN
        overdue = self._pass.elapsed(tag, "unwanted") > allowed
        if overdue or any(record.node.reason == NodeReason.LOST for record in nodes):
            return "its runner has not stopped"
        return ""

    def _sync_node(
        self, tag: str, job: JobRecord, record: NodeRecord, own: Observation | None
    ) -> NodeRecord:
        running = own is not None and own.state is JobState.RUNNING
        if self._config.simulated and own and running:
            record = simulate(record, own, self._now)
        if running and record.node.role == ROLE_SUPERVISOR and not record.started_at:
            # This publishes `supervisor_acquired`. A worker's claim sets it, which saves a write.
            record = copy.copy(record)
            record.started_at = self._now
        if job.cancelling:
            cause = Cause(reason=NodeReason.CANCELLED, message="An operator cancelled its job.")
            record = node_state.stop(record, cause, self._now)
        if own and running and own.reason == NodeReason.PREEMPTED:
            record = node_state.stop(record, job_outcomes.ended(own, claimed=True).cause, self._now)
        silence, config = None, self._config
        if running or record.runner_id:
            silence = self._silence(tag, record.node.rank, has_called=bool(record.runner_id))
        record = silent_runners.after_silence(
            record, job, silence, config.lost_after, config.give_up_after, self._now
        )
        record = with_estimate(record, own, self._now)
        stuck = pool_jobs.why_stuck(self._state, job, record)
        concern = stuck or concern_of(self._observed, tag, job, record, own, silence)
        if record.concern != concern:
            record = copy.copy(record)
            record.concern.CopyFrom(concern)
        return _with_job_id(record, job)


def _with_job_id(record: NodeRecord, job: JobRecord) -> NodeRecord:
    if record.node.job_id != job.job_id:
        record = copy.copy(record)
        record.node.job_id = job.job_id
    return record
