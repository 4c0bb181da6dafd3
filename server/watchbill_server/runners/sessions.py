"""Serves each runner's stream: stores its claim and reports, and sends it its assignment."""

import asyncio
import contextlib
import copy
import time
from itertools import islice

from watchbill._event_kinds import EventKind
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.v1.member_pb2 import MEMBER_STATE_READY, ROLE_SUPERVISOR, Member
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.model import deadlines, node_health, node_reports, node_sets, node_state
from watchbill_server.model.jobs import is_staying
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.runners import assignments, probes, reports
from watchbill_server.runners.log_readers import LogReaders
from watchbill_server.runners.stream import Messages, RunnerStream, Send, carry
from watchbill_server.scheduling import job_reuse
from watchbill_server.store import feature_gates
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import StreamRegistry, is_latest, runner_subject
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import Start, first_of

RECONNECT_TIMEOUT = 5.0
"""Seconds that a call waits for a runner that is between replicas."""
_RELAY_SECONDS = 1.0
"""From a command's start until a reader that waited for it on another replica has come here."""
_FEW = 4
"""Runners whose reports gain less from sharing a write than they lose by waiting for it."""
_ENDS = (EventKind.NODE_FINISHED, EventKind.NODE_FAILED)


class RunnerSessions:
    def __init__(
        self, store: Store, registry: StreamRegistry, start: Start, replica: str, stop_grace: float
    ) -> None:
        self.streams: dict[str, RunnerStream] = {}
        """By node id."""
        self.log_readers = LogReaders()
        self._store = store
        self._state = store.state
        self._registry = registry
        self._start = start
        self._replica = replica
        self._stop_grace = stop_grace
        self._taking: dict[RunnerStream, str] = {}
        """The next node that each stream's write claims, so that no two go for the same."""

    async def serve(self, tag: str, hello: pb.Hello, messages: Messages, send: Send) -> None:
        """Serves one stream until the runner hangs up, or has been dismissed."""
        # A dismissal is final, so it must not rest on a stale cache.
        await self._store.sync()
        outbox: asyncio.Queue[pb.AttachResponse] = asyncio.Queue()
        stream = RunnerStream(tag, hello, self._state.notifier.subscribe(), outbox.put_nowait)

        async def serve() -> None:
            await self.until_dismissed(stream)
            # The stream ends once it has sent that.
            await asyncio.Future()

        await first_of(
            carry(stream, messages, outbox, send),
            serve(),
            probes.until_unanswered(stream, lambda: self._probe_interval(stream)),
        )

    def holder_elsewhere(self, record: NodeRecord) -> str:
        """Returns the address of the other replica that the runner last called, if any."""
        holders = self._state.holders_by_subject[runner_subject(record.job, record.node.rank)]
        latest = max(holders.values(), key=lambda row: row.created, default=None)
        if latest is None or latest.value.replica == self._replica:
            return ""
        replica = self._state.replicas.get(latest.value.replica)
        return replica.replica.address if replica else ""

    async def until_dismissed(self, stream: RunnerStream) -> None:
        """Serves a runner whose messages the caller carries."""
        is_recorded = reports.is_recorded(self._state, stream.tag, stream.report)
        serve = self._serve_recorded if is_recorded else self._serve_unrecorded
        with (
            stream.changes,
            self._registry.hold(stream.subject) as hold,
            contextlib.closing(stream),
        ):
            stream.changes.add(self._state.replicas)
            try:
                await serve(stream, hold)
            except reports.DismissedError as dismissal:
                stream.send(pb.AttachResponse(dismissal=pb.Dismissal(message=str(dismissal))))

    async def _serve_recorded(self, stream: RunnerStream, hold: Txn) -> None:
        state = self._state
        await self._store.transact(
            lambda: reports.claim(state, stream.tag, stream.hello, time.time()).include(
                Txn() if self._is_held(hold) else hold
            ),
            shared=True,
        )
        await self._until_it_has_a_node(stream, hold)
        while True:
            await self._serve_node(stream, hold, self._record(stream).node.id)

    async def _serve_node(self, stream: RunnerStream, hold: Txn, node_id: str) -> None:
        """Returns if the job has gone on to another node."""
        state = self._state
        stream.changes.clear()
        for topic in (
            state.replicas,
            state.holders_by_subject.topic(stream.subject),
            state.nodes.topic(node_id),
            state.jobs.topic(stream.tag),
            state.members_by_node.topic(node_id),
            *assignments.start_blocker_topics(state, state.nodes[node_id]),
        ):
            stream.changes.add(topic)
        stream.move_on(node_id)
        self.streams[node_id] = stream
        state.notifier.publish((self, node_id))
        try:
            while is_latest(state, stream.subject, hold):
                self._send_servers(stream)
                stream.move_on(node_id)
                await self._store.transact(
                    lambda: self._apply_report(stream, node_id), shared=len(self.streams) > _FEW
                )
                self._taking.pop(stream, None)
                if self._record(stream).node.id != node_id:
                    return await self._save_for_readers(node_id, stream)
                self._send_time_left(stream)
                await self._assign(stream)
                await stream.changes.next()
            raise _moved()
        except reports.DismissedError:
            await self._save_for_readers(node_id, stream)
            raise
        finally:
            self._taking.pop(stream, None)
            if self.streams.get(node_id) is stream:
                del self.streams[node_id]
                self._start(self._save_log_tail(node_id, stream.report))

    async def _save_for_readers(self, node_id: str, stream: RunnerStream) -> None:
        is_alone = len(self._state.replicas.rows) < 2
        relayed_by = 0 if is_alone else stream.assigned_time + _RELAY_SECONDS
        await self.log_readers.save(node_id, stream, wait=max(0, relayed_by - time.monotonic()))

    async def _until_it_has_a_node(self, stream: RunnerStream, hold: Txn) -> None:
        jobs = self._state.jobs
        stream.changes.add(self._state.holders_by_subject.topic(stream.subject))
        while (job := jobs.get(stream.tag)) and is_slot(job):
            if not is_staying(job):
                raise reports.DismissedError("This warm slot is no longer wanted.")
            if not is_latest(self._state, stream.subject, hold):
                raise _moved()
            stream.changes.add(jobs.topic(stream.tag))
            self._send_servers(stream)
            await stream.changes.next()

    async def _serve_unrecorded(self, stream: RunnerStream, hold: Txn) -> None:
        """Leaves a command with no record running: it is someone's work from before a restore."""
        jobs = self._state.jobs
        stream.changes.add(jobs.topic(stream.tag))
        await self._store.commit(hold)
        while stream.report.phase in (pb.PHASE_STARTED, pb.PHASE_READY):
            if (job := jobs.get(stream.tag)) and job.cancelling:
                break
            self._send_servers(stream)
            await stream.changes.next()
        raise reports.DismissedError("This job is not on record.")

    def _probe_interval(self, stream: RunnerStream) -> float:
        nodes = self._state.nodes_by_job[stream.tag].values()
        is_supervisor = any(row.value.node.role == ROLE_SUPERVISOR for row in islice(nodes, 1))
        return probes.interval(len(self.streams), is_supervisor=is_supervisor)

    def _is_held(self, hold: Txn) -> bool:
        table, row_id = self._state.locate(next(iter(hold.writes)))
        return table is not None and row_id in table.rows

    def _record(self, stream: RunnerStream) -> NodeRecord:
        return reports.node_of_rank(self._state, stream.tag, stream.hello.rank)

    def _apply_report(self, stream: RunnerStream, node_id: str) -> Txn:
        state, record, report, now = self._state, self._record(stream), stream.report, time.time()
        self._taking.pop(stream, None)
        if record.node.id != node_id or report.node_id not in ("", node_id):
            return Txn()
        if (change := node_sets.advance_restart(state, record, report, now)).writes:
            return change
        health = template_of(state, record).health
        if fresh := node_health.restart_if_due(record, health, report, now):
            return write_node(state, fresh)
        change = node_reports.apply_report(
            state, record, report, self._registered_at(stream, record), now
        )
        if record.node.node_set and report.phase == pb.PHASE_ENDED:
            # A command that ended because a restart had stopped its peers has not failed.
            change.expect(state.nodes, state.jobs[stream.tag].node_ids[0])
        if report.reason == NodeReason.EXITED and any(one.kind in _ENDS for one in change.events):
            taken = set(self._taking.values())
            if following := job_reuse.next_node(state, record, taken, now):
                self._taking[stream] = following.node.id
                change.include(job_reuse.bind(state, record, following, now))
        return change

    def _registered_at(self, stream: RunnerStream, record: NodeRecord) -> str:
        """Returns where the program has registered, found by its node's token or its address."""
        state, node = self._state, record.node
        if node.state != node_state.STARTING or template_of(state, record).ready != "self":
            return ""
        key = member_key(Member(app=node.app, role=node.role, address=stream.report.address))
        stream.changes.add(state.members_by_key.topic(key))
        for row in (
            *state.members_by_node[node.id].values(),
            *state.members_by_key[key].values(),
        ):
            # An earlier key is what the incarnation before left behind.
            if row.value.state == MEMBER_STATE_READY and row.revision > stream.assigned_at:
                return row.value.address
        return ""

    async def _assign(self, stream: RunnerStream) -> None:
        state, record = self._state, self._record(stream)
        node = record.node
        awaits_job_end = node.reason == NodeReason.JOB_ENDED or record.failed_at
        if stream.report.phase == pb.PHASE_ENDED and awaits_job_end:
            raise reports.DismissedError("Its report is stored.")
        incarnation, stop = assignments.due(record)
        has_it = stream.report.incarnation >= incarnation and not stop
        if has_it or stream.assigned == (incarnation, stop):
            return
        if not stop and (blocker := assignments.start_blocker(state, record)):
            waiting = copy.copy(record)
            node_state.set_cause(waiting.node, blocker)
            if (change := write_node(state, waiting)).writes:
                await self._store.commit(change)
            return
        assignment = assignments.assignment_for(state, record, self._stop_grace)
        if not stop:
            feature_gates.require_known(template_of(state, record))
        if cause := reports.too_old(stream.hello, assignment):
            await self._store.commit(write_node(state, node_state.stop(record, cause, time.time())))
            return
        stream.assigned, stream.assigned_at = (incarnation, stop), state.revision
        stream.assigned_time = time.monotonic()
        stream.send(pb.AttachResponse(assignment=assignment))

    def _send_servers(self, stream: RunnerStream) -> None:
        servers = self._state.replica_addresses()
        if servers and servers != stream.servers:
            stream.servers = servers
            stream.send(pb.AttachResponse(servers=pb.Servers(addresses=servers)))

    def _send_time_left(self, stream: RunnerStream) -> None:
        end = deadlines.job_end(self._state, self._record(stream))
        if end and end != stream.job_end:
            stream.job_end, message = end, pb.AttachResponse()
            message.time_left.FromMilliseconds(round((end - time.time()) * 1000))
            stream.send(message)

    async def _save_log_tail(self, node_id: str, report: pb.Report) -> None:
        def decide() -> Txn | None:
            record = self._state.nodes.get(node_id)
            return record and node_reports.save_log_tail(self._state, record, report)

        with contextlib.suppress(StoreError):
            await self._store.transact(decide)


def _moved() -> ServiceError:
    return ServiceError(Reason.SESSION_MOVED, "The runner has opened a newer stream. Use that one.")
