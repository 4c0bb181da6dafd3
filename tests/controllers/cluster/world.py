"""The pure deciders, run against a store in memory and a scheduler that can be made to lie."""

import contextlib
import itertools
from collections import Counter, defaultdict

from watchbill.runner.v1 import runner_pb2
from watchbill.v1.app_pb2 import Template
from watchbill_server.controllers import node_sets, request_expiry
from watchbill_server.controllers.cluster import dirty_jobs
from watchbill_server.controllers.cluster.job_sync import PlanConfig
from watchbill_server.controllers.cluster.observed import ObservedState, Poll
from watchbill_server.controllers.cluster.plan import plan
from watchbill_server.drivers import (
    DriverError,
    Handle,
    JobState,
    Observation,
    QuotaError,
    RefusedError,
)
from watchbill_server.model import node_reports, node_state, requests, tags
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.jobs import is_wanted
from watchbill_server.model.nodes import write_node
from watchbill_server.records import records_pb2 as records
from watchbill_server.runners import reports
from watchbill_server.scheduling import new_requests
from watchbill_server.store.control_loop import Pass, watching
from watchbill_server.store.state import ONLY, State, has_ended, is_slot, request_key_of
from watchbill_server.store.stream_owners import runner_subject
from watchbill_server.store.tables import Txn, batches
from watchbill_server.util.timers import ConditionTimers

LIMIT = 3
RULES = PlanConfig(
    "c",
    place=HostAffinity(),
    simulated=False,
    settle_time=60,
    lost_after=300,
    give_up_after=86400,
    stop_grace=10,
)


class World:
    def __init__(self, limit=LIMIT, warm=0, queues="q", **size):
        """Each letter of `queues` names one. All have the same settings."""
        self.state = state = State()
        self.now = 1000.0
        self.scheduler = {}
        """Job id to observation."""
        self.runs = Counter()
        """How often each incarnation was given to a runner."""
        self.runners = {}
        """Job id to the ids of the nodes that it runs, which for a warm slot are none."""
        self.frozen = set()
        """Ids of the jobs whose runners do nothing."""
        self.healthy_cancelled = []
        self._numbers = itertools.count(1)
        self._leader = contextlib.ExitStack()
        self.take_over()
        queue = records.QueueRecord(
            total=records.Amounts(nodes=limit),
            warm=records.WarmRecord(count=warm, template=size, idle=1800),
        )
        self.commit(
            Txn()
            .put(state.installations, ONLY, records.Installation(id="i", epoch="e"))
            .put(state.replicas, "r", records.ReplicaRecord(clusters={"c": "f"}))
            .put(state.clusters, "c", records.ClusterRecord(queues=dict.fromkeys(queues, queue)))
        )

    def commit(self, change):
        state = self.state
        for key, revision in change.expected.items():
            table, row_id = state.locate(key)
            if table.revision(row_id) != revision:
                return False
        state.revision += 1
        for key, put in change.writes.items():
            table, row_id = state.locate(key)
            if table and put:
                old = table.rows.get(row_id)
                created = old.created if old else state.revision
                table.store(row_id, put.data, created, state.revision, put.lease)
            elif table:
                table.remove(row_id)
        return True

    def nodes(self):
        return [row.value for _, row in sorted(self.state.nodes.rows.items())]

    def live_nodes(self):
        return [record for record in self.nodes() if not has_ended(record.node)]

    def request(self, count=1, together=False, app="app", **asked):
        name = f"n{next(self._numbers):04}"
        template = Template(command=["work"], **asked)
        spec = requests.RequestSpec(app, name, count, "", template, together=together)
        self.commit(new_requests.create_once(self.state, spec, name, "", self.now))
        while self.state.unexpanded_requests[app]:
            self.commit(
                requests.create_next_nodes(self.state, spec.key, self.state.requests[spec.key])
            )
        self._serve_slots()
        return requests.nodes_of(self.state, spec.key)

    def release(self, record):
        state, cause = self.state, node_state.RELEASED
        if record.node.node_set:
            changes = list(
                requests.end_request(state, request_key_of(record.node), cause, self.now)
            )
        else:
            changes = [write_node(state, node_state.stop(record, cause, self.now))]
        assert all(map(self.commit, changes))

    def reconstruct(self, record):
        """Restarts a node that is ready or has failed, as `reconstruct` does."""
        in_place = not has_ended(record.node)
        fresh = node_state.restart(record, self.now, in_place=in_place)
        assert self.commit(write_node(self.state, fresh))
        job_id = record.node.job_id
        if in_place and record.node.id in self.runners.get(job_id, ()):
            self.runners[job_id].remove(record.node.id)
            self._run(self.scheduler[job_id].handle, record.node.rank)

    def take_over(self):
        """A new replica drives the cluster, and knows only what is stored."""
        self.observed, self.timers = ObservedState(), ConditionTimers()
        self._leader.close()
        self._dirty, self._last_poll = dirty_jobs.all_tags(self.state, "c"), (None, "")
        watches = dirty_jobs.watches(self.state, "c", self.observed)
        self._leader.enter_context(watching(watches, self._dirty.add))

    def plan(self):
        """Each plan from the dirty jobs is held against one that looks at every job."""
        self.timers.start_pass(self.now, healthy_since=0)
        observed, (last_poll, last_error) = self.observed, self._last_poll
        self._dirty |= dirty_jobs.changed_between(last_poll, observed.poll)
        if observed.poll_error != last_error:
            self._dirty.update(self.state.jobs_by_cluster["c"])
        self._last_poll = observed.poll, observed.poll_error
        every = dirty_jobs.all_tags(self.state, "c") | dirty_jobs.changed_between(
            None, observed.poll
        )
        passes = [Pass(keys - {""}, self.now, self.timers) for keys in (self._dirty, every)]
        first = next(self._numbers)
        decided, thorough = (self._plan(current, first) for current in passes)
        assert (decided.changes, decided.cancels) == (thorough.changes, thorough.cancels)
        self._dirty.clear()
        self._dirty |= passes[0].requeue
        return decided

    def _plan(self, current, first):
        prefix = f"{tags.tag_prefix(self.state.installation, 'c')}e-{first:06}"
        new_tags = (f"{prefix}{number:04}" for number in itertools.count())
        return plan(self.state, RULES, self.observed, current, new_tags.__next__)

    def reconcile(self, most_changes=None):
        """With `most_changes`, the pass is cut short there, as by a conflict."""
        every = Pass(set(self.state.requests.rows), self.now)
        for changes in (
            node_sets.reconcile(self.state, every),
            request_expiry.reconcile(self.state, 600, every),
        ):
            all(self.commit(batch) for batch in list(batches(changes)))
        decided = self.plan()
        all(self.commit(batch) for batch in batches(decided.changes[:most_changes]))
        jobs = self.state.jobs
        self.observed.submitting |= {t: jobs[t].queue for t in decided.submits if t in jobs.rows}
        self._serve_slots()
        for handle, _ in decided.cancels:
            nodes = [self.state.nodes[one] for one in self.runners.get(handle.job_id, ())]
            if any(
                one.job == handle.tag and one.node.state != node_state.STOPPING for one in nodes
            ):
                self.healthy_cancelled.append(handle)
            self.end_job(handle.job_id)

    def submit(self, tag, outcome="accepted"):
        answer = None
        if is_wanted(self.state, tag):
            copies = {"accepted": 1, "unanswered": 1, "doubled": 2}.get(outcome, 0)
            for _ in range(copies):
                answer = Handle(tag, str(next(self._numbers)))
                self.scheduler[answer.job_id] = Observation(answer, JobState.QUEUED)
            errors = {
                "over quota": QuotaError,
                "refused": RefusedError,
                "unanswered": DriverError,
                "dropped": DriverError,
            }
            answer = errors[outcome](outcome) if outcome in errors else answer
            answer = outcome if isinstance(outcome, DriverError) else answer
        self.observed.end_submit(self.state, tag, answer, self.now)

    def begin_poll(self):
        jobs = self.state.jobs.rows.values()
        observed = defaultdict(list)
        for observation in self.scheduler.values():
            observed[observation.handle.tag].append(observation)
        return Poll(
            self.now, {j.id: j.value.job_id for j in jobs if j.value.job_id}, dict(observed)
        )

    def poll(self):
        self.observed.poll, self.observed.poll_error = self.begin_poll(), ""

    def start_job(self, job_id):
        handle = self.scheduler[job_id].handle
        self.scheduler[job_id] = Observation(handle, JobState.RUNNING)
        job = self.state.jobs.get(handle.tag)
        for rank in range(job.amounts.nodes if job else 0):
            with contextlib.suppress(reports.DismissedError):
                self._start_rank(handle, rank)
        if job_id not in self.runners:
            self.end_job(job_id)

    def _start_rank(self, handle, rank):
        state, job_id = self.state, handle.job_id
        hello = runner_pb2.Hello(runner_id=f"runner{job_id}", rank=rank, job_id=job_id)
        assert self.commit(reports.claim(state, handle.tag, hello, self.now))
        self.runners.setdefault(job_id, [])
        self.reconnect(job_id, rank)
        if not is_slot(state.jobs[handle.tag]):
            self._run(handle, rank)

    def _serve_slots(self):
        for job_id in [job_id for job_id, nodes in self.runners.items() if not nodes]:
            handle = self.scheduler[job_id].handle
            if self.state.jobs[handle.tag].node_ids and job_id not in self.frozen:
                self._run(handle, 0)

    def _run(self, handle, rank):
        state = self.state
        record = reports.node_of_rank(state, handle.tag, rank)
        self.runners[handle.job_id].append(record.node.id)
        self.runs[record.node.id, record.node.incarnation] += 1
        report = runner_pb2.Report(
            incarnation=record.node.incarnation,
            was_ready=True,
            pid=1,
            address=f"host:{handle.job_id}",
        )
        self.commit(node_reports.apply_report(state, record, report, "", self.now))

    def running_nodes(self):
        return [self.state.nodes[one] for ids in self.runners.values() for one in ids]

    def reconnect(self, job_id, rank=0):
        holder = f"{runner_subject(self.scheduler[job_id].handle.tag, rank)}/{job_id}"
        self.commit(Txn().put(self.state.holders, holder, records.Holder()))

    def silence(self, job_id):
        for holder in [one for one in self.state.holders.rows if one.endswith(f"/{job_id}")]:
            self.commit(Txn().delete(self.state.holders, holder))

    def end_job(self, job_id):
        if job_id in self.scheduler:
            self.silence(job_id)
            del self.scheduler[job_id]
            self.runners.pop(job_id, None)

    def queued(self):
        return [job for job, seen in self.scheduler.items() if seen.state is JobState.QUEUED]

    def settle(self, step=1.0):
        """Lets everything work, for long enough that nothing is left to do."""
        for _ in range(12):
            for tag in sorted(self.observed.submitting):
                self.submit(tag)
            for job_id in self.queued():
                self.start_job(job_id)
            self.poll()
            self.reconcile()
            self.now += step
