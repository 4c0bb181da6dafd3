"""Decides what to do about one cluster, from records, evidence and the time. It does no I/O."""

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server.controllers.cluster import job_outcomes, silent_runners, warm_pool
from watchbill_server.controllers.cluster.dirty_jobs import DirtyJobs
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.controllers.cluster.simulated import simulate
from watchbill_server.drivers import (
    NEVER_STARTED,
    DriverError,
    Handle,
    JobState,
    Observation,
    QuotaError,
    RefusedError,
)
from watchbill_server.model import node_state, tags
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord
from watchbill_server.scheduling import warm_slots
from watchbill_server.scheduling.admission import Admission, admit
from watchbill_server.store.state import State, cluster_of, is_slot
from watchbill_server.store.stream_owners import runner_subject
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import ConditionTimers

_FEW_SUBMITTING = 32
_SHARE_SUBMITTING = 8
_STOP_MARGIN = 5.0
_WORTH_MENTIONING = 3.0
"""Seconds that a passing trouble must last before it is written into its nodes."""
_SILENCES = (NodeReason.RUNNER_SILENT, NodeReason.WAITING_FOR_RUNNER)


@dataclass(frozen=True)
class PlanConfig:
    cluster: str
    place: HostAffinity
    simulated: bool
    settle_time: float
    lost_after: float
    give_up_after: float
    stop_grace: float


class Cancel(NamedTuple):
    handle: Handle
    why: str


@dataclass
class Plan:
    changes: list[Txn] = field(default_factory=list)
    submits: list[str] = field(default_factory=list)
    """Tags to submit, each only if its record is committed."""
    cancels: list[Cancel] = field(default_factory=list)
    requeue: set[str] = field(default_factory=set)
    """Jobs that the next pass must look at, even if nothing changes."""
    lost_slots: dict[str, tuple[JobRecord, job_outcomes.JobOutcome]] = field(default_factory=dict)
    """By queue, a warm slot that ended unasked."""


def plan(
    state: State,
    rules: PlanConfig,
    observed: ObservedState,
    dirty: DirtyJobs,
    timers: ConditionTimers,
    new_tag: Callable[[], str],
    now: float,
) -> Plan:
    """The stopwatch has run only while the service was healthy. `now` is the date."""
    planner = _Planner(state, rules, observed, timers, dirty.tags, now)
    for tag in sorted(dirty.tags):
        planner.consider(tag)

    def unused_for(queue: str) -> float:
        return timers.elapsed("unused", queue, dirty.arrivals[queue])

    # A queue with pending nodes gets no new slot, so the two never count against one total.
    for admission in (
        *_admit_in_turn(state, rules, observed, new_tag, now),
        *warm_pool.reconcile(state, rules.cluster, rules.place, observed, unused_for, new_tag, now),
    ):
        for change in admission.changes:
            planner.write(change)
        if admission.tag:
            planner.plan.submits.append(admission.tag)
    return planner.plan


def _admit_in_turn(
    state: State, rules: PlanConfig, observed: ObservedState, new_tag: Callable[[], str], now: float
) -> Iterator[Admission]:
    """Takes one admission from each queue in turn, so that a long line delays no other queue."""
    # Limit each queue's jobs that are recorded but not submitted: after a failover they wait
    # `settle_time`. The limit grows with the cluster, since each pass scans all pending nodes and
    # a fixed limit would cost quadratic time.
    live = len(state.live_nodes_by_cluster[rules.cluster])
    most = max(_FEW_SUBMITTING, live // _SHARE_SUBMITTING)
    submitting = Counter(observed.submitting.values())
    lines = [
        admit(state, queue, rules.place, most - submitting[queue], new_tag, now)
        for queue, waits_as in sorted(state.waiting_nodes.groups)
        if waits_as == node_state.PENDING and cluster_of(queue) == rules.cluster
    ]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines)))


def nodes_in(state: State, tag: str) -> list[NodeRecord]:
    """The nodes that a job still carries."""
    records = (state.nodes.get(node_id) for node_id in state.jobs[tag].node_ids)
    return [record for record in records if record and record.job == tag]


def is_wanted(state: State, tag: str) -> bool:
    if is_slot(job := state.jobs[tag]):
        return warm_slots.is_staying(job)
    return any(record.node.state != node_state.STOPPING for record in nodes_in(state, tag))


class _Planner:
    def __init__(
        self,
        state: State,
        rules: PlanConfig,
        observed: ObservedState,
        timers: ConditionTimers,
        on_agenda: Collection[str],
        now: float,
    ) -> None:
        self.plan = Plan()
        self._state = state
        self._rules = rules
        self._observed = observed
        self._timers = timers
        self._on_agenda = on_agenda
        self._now = now
        replicas = frozenset(row.created for row in state.replicas.rows.values())
        self._is_failover = timers.elapsed("replicas", replicas) < silent_runners.FAILOVER_GRACE

    def consider(self, tag: str) -> None:
        state, poll, plan = self._state, self._observed.poll, self.plan
        seen = poll.observed.get(tag, ()) if poll else ()
        actions = len(plan.changes) + len(plan.cancels)
        if job := state.jobs.get(tag):
            self._consider_job(tag, job, seen)
        else:
            for row in state.nodes_by_job[tag].values():
                self.write(write_node(state, job_outcomes.without_job(row.value, self._now)))
            self._consider_stray(tag, seen)
        is_unseen = job and all(one.handle.job_id != job.job_id for one in seen)
        has_acted = len(plan.changes) + len(plan.cancels) > actions
        if is_unseen or has_acted or tag in self._observed.submitting:
            plan.requeue.add(tag)

    def _elapsed(self, condition: str, tag: str, rank: int = 0, *, paused: bool = False) -> float:
        self.plan.requeue.add(tag)
        return self._timers.elapsed(condition, tag, rank, paused=paused)

    def _silence(self, tag: str, rank: int, *, has_called: bool) -> silent_runners.Silence | None:
        if self._rules.simulated or not self._is_silent(tag, rank):
            return None
        # Only the scheduler says that a job with no runner is running.
        paused = bool(self._observed.poll_error) and not has_called
        return silent_runners.Silence(
            seconds=self._elapsed("silent", tag, rank, paused=paused),
            seconds_alone=self._elapsed("alone", tag, rank, paused=paused or self._is_outage),
            is_outage=self._is_outage,
            is_failover=self._is_failover,
        )

    @functools.cached_property
    def _is_outage(self) -> bool:
        state = self._state
        # A silent runner's job is always on the agenda.
        rows = (row for tag in self._on_agenda for row in state.nodes_by_job[tag].values())
        claimed = (row.value for row in rows if row.value.runner_id)
        silent = sum(self._is_silent(record.job, record.node.rank) for record in claimed)
        live = state.live_nodes_by_cluster[self._rules.cluster].values()
        return silent_runners.is_outage(silent, sum(bool(row.value.runner_id) for row in live))

    def write(self, change: Txn) -> None:
        if change.writes:
            self.plan.changes.append(change)

    def _consider_job(self, tag: str, job: JobRecord, seen: Sequence[Observation]) -> None:
        nodes = nodes_in(self._state, tag)
        if confirmed := self._confirm(tag, job, seen):
            self.write(Txn().put(self._state.jobs, tag, confirmed))
            return
        own = next((one for one in seen if one.handle.job_id == job.job_id), None)
        if outcome := self._outcome(tag, job, own):
            self._close(tag, nodes, outcome)
            if is_slot(job) and warm_slots.is_staying(job):
                self.plan.lost_slots[job.queue] = job, outcome
            return
        if why := self._why_cancel(tag, job, nodes):
            self.plan.cancels.append(Cancel(Handle(tag, job.job_id, job.detail), why))
        for other in seen:
            if job.claimed and other is not own and other.state is not JobState.ENDED:
                self.plan.cancels.append(Cancel(other.handle, "it is a duplicate"))
        for record in nodes:
            tended = self._tend(tag, job, record, own)
            if tended is not record:
                self.write(write_node(self._state, tended))
        if is_slot(job) and warm_slots.is_staying(job) and own and own.state is JobState.RUNNING:
            self._tend_slot(tag, job, own)

    def _tend_slot(self, tag: str, job: JobRecord, own: Observation) -> None:
        if not self._rules.simulated:
            quiet = self._silence(tag, 0, has_called=job.claimed)
            if quiet and quiet.seconds > self._rules.lost_after:
                self.write(warm_pool.retire(self._state, tag))
                cause = silent_runners.lost(job.claimed, self._rules.lost_after)
                self.plan.lost_slots[job.queue] = job, job_outcomes.JobOutcome(cause)
        elif not job.slot.started_at:
            job = copy.copy(job)
            job.slot.host, job.slot.started_at = own.hosts[0], self._now
            self.write(Txn().put(self._state.jobs, tag, job))

    def _consider_stray(self, tag: str, seen: Sequence[Observation]) -> None:
        """A job with our tag and no record. One that may be doing someone's work is only listed."""
        alive = [one for one in seen if one.state is not JobState.ENDED]
        idle = self._rules.simulated or all(one.state is JobState.QUEUED for one in alive)
        if idle and tags.is_of_this_epoch(self._state.installation, tag):
            self.plan.cancels += [Cancel(one.handle, "it is not on record") for one in alive]
        elif alive:
            job = JobRecord(
                cluster=self._rules.cluster,
                created_at=self._now,
                job_id=alive[0].handle.job_id,
                detail=alive[0].handle.detail,
                host=self._rules.place.host,
                process_space=self._rules.place.process_space,
                unrecorded=True,
            )
            self.write(Txn().put(self._state.jobs, tag, job))

    def _confirm(self, tag: str, job: JobRecord, seen: Sequence[Observation]) -> JobRecord | None:
        """The job with its handle, if that is news. A claim's job id is final."""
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
        """None for as long as the job may exist."""
        observed, poll = self._observed, self._observed.poll
        if job.job_id:
            if own and own.reason == NEVER_STARTED and not self._is_silent(tag, 0):
                return None  # Its runner is in touch, so the scheduler's view is behind.
            missing = poll and not own and poll.expected.get(tag) == job.job_id
            if missing or (own and own.state is JobState.ENDED):
                return job_outcomes.ended(own, claimed=job.claimed)
            return None
        if tag in observed.submitting or job.claimed:
            return None
        answer = observed.submitted.get(tag)
        if isinstance(answer, QuotaError) and not is_slot(job) and is_wanted(self._state, tag):
            # Warm slots may hold that quota. They give way to a node that waits for the scheduler.
            if self._state.slots_by_cluster[self._rules.cluster]:
                return None
            if any(
                one.concern.reason == NodeReason.WAITING_FOR_SCHEDULER
                for one in nodes_in(self._state, tag)
            ):
                return job_outcomes.after_slots()
        if isinstance(answer, RefusedError):
            return job_outcomes.refused(answer)
        called_off = tag in observed.submitted and answer is None
        settled_at = self._timers.since("unconfirmed", tag) + self._rules.settle_time
        if not (called_off or (poll and poll.started_at > settled_at)):
            return None
        if not tags.is_of_this_epoch(self._state.installation, tag):
            return job_outcomes.restored()
        return job_outcomes.never_arrived(answer if isinstance(answer, DriverError) else None)

    def _close(
        self, tag: str, nodes: Sequence[NodeRecord], outcome: job_outcomes.JobOutcome
    ) -> None:
        """The job's record goes last, and with it its share of the queue's totals."""
        state = self._state
        changes = [
            write_node(state, job_outcomes.after_job(record, outcome, self._now)).expect(
                state.jobs, tag
            )
            for record in nodes
        ] or [Txn()]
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
            if ours and self._is_silent(tag, 0):
                lost = self._elapsed("stray", tag) > self._rules.lost_after
                return "it is not on record, and has no runner" if lost else ""
            return ""
        if any(record.runner_id == node_state.REVOKED for record in nodes):
            return "its warm slot did not answer"
        if is_wanted(self._state, tag):
            return ""
        if not job.claimed:
            return "it is no longer wanted"
        # A runner that can hear us stops its command and exits by itself.
        overdue = self._elapsed("unwanted", tag) > self._rules.stop_grace + _STOP_MARGIN
        if overdue or any(record.node.reason == NodeReason.LOST for record in nodes):
            return "its runner has not stopped"
        return ""

    def _tend(
        self, tag: str, job: JobRecord, record: NodeRecord, own: Observation | None
    ) -> NodeRecord:
        running = own is not None and own.state is JobState.RUNNING
        if self._rules.simulated and own and running:
            record = simulate(record, own, self._now)
        if running and record.node.role == ROLE_SUPERVISOR and not record.started_at:
            # Its event is due. A worker's claim sets this, which saves a write.
            record = copy.copy(record)
            record.started_at = self._now
        if job.cancelling:
            cause = Cause(reason=NodeReason.CANCELLED, message="An operator cancelled its job.")
            record = node_state.stop(record, cause, self._now)
        quiet, rules = None, self._rules
        if running or record.runner_id:
            quiet = self._silence(tag, record.node.rank, has_called=bool(record.runner_id))
        record = silent_runners.after_silence(
            record, job, quiet, rules.lost_after, rules.give_up_after, self._now
        )
        concern = self._concern(tag, job, record, own, quiet)
        if record.concern != concern or record.node.job_id != job.job_id:
            record = copy.copy(record)
            record.concern.CopyFrom(concern)
            record.node.job_id = job.job_id
        return record

    def _concern(
        self,
        tag: str,
        job: JobRecord,
        record: NodeRecord,
        own: Observation | None,
        quiet: silent_runners.Silence | None,
    ) -> Cause:
        """What stands in the node's way, beyond what its own state says."""
        observed, state = self._observed, record.node.state
        is_revoked = record.runner_id == node_state.REVOKED
        if (state == node_state.STOPPING or is_revoked) and (
            error := observed.cancel_errors.get(tag)
        ):
            message = f"It is stuck: cancelling its job failed, and is being retried. {error}"
            return Cause(reason=NodeReason.CANCEL_FAILED, message=message, scheduler_reason=error)
        if own and own.state is JobState.UNKNOWN:
            message = f"Its job is left alone in the unknown state {own.scheduler_reason!r}."
            return Cause(
                reason=NodeReason.SCHEDULER_STATE_UNKNOWN,
                message=message,
                scheduler_reason=own.scheduler_reason,
            )
        if state in (node_state.SUBMITTED, node_state.STOPPING) and observed.poll_error:
            message = f"The scheduler does not answer, and is being retried. {observed.poll_error}"
            return Cause(reason=NodeReason.SCHEDULER_UNREACHABLE, message=message)
        if state == node_state.STOPPING or is_revoked:
            return Cause()
        if isinstance(answer := observed.submitted.get(tag), QuotaError) and not job.job_id:
            message = f"A quota in the scheduler is full, so warm slots are giving way. {answer}"
            return Cause(
                reason=NodeReason.WAITING_FOR_SCHEDULER,
                message=message,
                scheduler_reason=str(answer),
            )
        if isinstance(answer, DriverError) and not job.job_id:
            message = f"Its job may or may not have been taken, and is being looked for. {answer}"
            return Cause(reason=NodeReason.SUBMIT_UNCONFIRMED, message=message)
        if quiet and (quiet.seconds > _WORTH_MENTIONING or record.concern.reason in _SILENCES):
            if record.runner_id:
                return Cause(reason=NodeReason.RUNNER_SILENT, message="Its runner is not in touch.")
            message = "Its job is running, and its runner has not called the service yet."
            return Cause(reason=NodeReason.WAITING_FOR_RUNNER, message=message)
        if state == node_state.SUBMITTED and not observed.poll:
            return record.concern  # What the last leader saw stands until the first poll.
        if own and own.state is JobState.QUEUED and state == node_state.SUBMITTED:
            why = own.scheduler_reason
            message = f"Its job waits in the scheduler{f' ({why})' if why else ''}."
            return Cause(
                reason=NodeReason.WAITING_FOR_SCHEDULER, message=message, scheduler_reason=why
            )
        return Cause()

    def _is_silent(self, tag: str, rank: int) -> bool:
        return not self._state.holders_by_subject[runner_subject(tag, rank)]
