"""The runners whose streams this replica holds. Each is kept in step with its node's record."""

import asyncio
import contextlib
import copy
import time
from itertools import islice

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.v1.member_pb2 import MEMBER_STATE_READY, ROLE_SUPERVISOR, Member
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.model import node_state, set_restarts
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.runners import assignments, probes, reports
from watchbill_server.runners.log_readers import LogReaders
from watchbill_server.runners.stream import Link, Messages, Send
from watchbill_server.scheduling import warm_slots
from watchbill_server.store import feature_gates
from watchbill_server.store.member_keys import seat_of
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import Holdings, runner_subject
from watchbill_server.store.tables import Change
from watchbill_server.util.tasks import Start, first_of

RECONNECT_PATIENCE = 5.0
"""Seconds that a call waits for a runner that is between replicas."""
_RELAY_SECONDS = 1.0
"""From a command's start until a reader that waited for it on another replica has come here."""


class Runners:
    def __init__(
        self, store: Store, holdings: Holdings, start: Start, replica: str, stop_grace: float
    ) -> None:
        self.links: dict[str, Link] = {}
        """By node id."""
        self.log_readers = LogReaders()
        self._store = store
        self._state = store.state
        self._holdings = holdings
        self._start = start
        self._replica = replica
        self._stop_grace = stop_grace

    async def serve(self, tag: str, hello: pb.Hello, messages: Messages, send: Send) -> None:
        """Returns when the runner hangs up, or has been dismissed."""
        state = self._state
        # A dismissal is final, so it must not rest on an old view.
        await self._store.sync()
        with (
            state.notices.subscribe(state.replicas) as changes,
            self._holdings.hold(runner_subject(tag, hello.rank)) as hold,
        ):
            link = Link(tag, hello, changes)
            await first_of(
                link.run(messages, send),
                self._until_dismissed(link, hold),
                probes.until_unanswered(link, lambda: self._probe_interval(link)),
            )

    def holder_elsewhere(self, record: NodeRecord) -> str:
        """The address of the other replica that the node's runner last called, if any."""
        holders = self._state.holders_by_subject[runner_subject(record.job, record.node.rank)]
        latest = max(holders.values(), key=lambda row: row.created, default=None)
        if latest is None or latest.value.replica == self._replica:
            return ""
        replica = self._state.replicas.get(latest.value.replica)
        return replica.replica.address if replica else ""

    async def _until_dismissed(self, link: Link, hold: Change) -> None:
        job = self._state.jobs.get(link.tag)
        try:
            await (self._direct if job and not job.unrecorded else self._shelter)(link, hold)
        except reports.DismissedError as dismissal:
            link.send(pb.AttachResponse(dismissal=pb.Dismissal(message=str(dismissal))))
        # The link ends once it has sent that.
        await asyncio.Future()

    async def _direct(self, link: Link, hold: Change) -> None:
        state = self._state
        await self._store.transact(
            lambda: reports.claim(state, link.tag, link.hello, time.time()).include(
                Change() if self._is_held(hold) else hold
            )
        )
        link.changes.add(state.holders_by_subject.topic(link.subject))
        await self._until_it_has_a_node(link, hold)
        record = self._record(link)
        node_id = record.node.id
        link.changes.add(state.nodes.topic(node_id))
        link.changes.add(state.members_by_node.topic(node_id))
        for topic in assignments.obstacle_topics(state, record):
            link.changes.add(topic)
        self.links[node_id] = link
        state.notices.publish((self, node_id))
        try:
            while self._is_latest(link, hold):
                self._send_servers(link)
                await self._store.transact(lambda: self._absorb(link))
                await self._assign(link)
                await link.changes.next()
            raise _moved()
        except reports.DismissedError:
            relayed_by = link.assigned_time + _RELAY_SECONDS if len(state.replicas.rows) > 1 else 0
            await self.log_readers.save(node_id, link, wait=max(0, relayed_by - time.monotonic()))
            raise
        finally:
            if self.links.get(node_id) is link:
                del self.links[node_id]
                self._start(self._keep_last_words(node_id, link))

    async def _until_it_has_a_node(self, link: Link, hold: Change) -> None:
        jobs = self._state.jobs
        while (job := jobs.get(link.tag)) and is_slot(job):
            if not warm_slots.is_staying(job):
                raise reports.DismissedError("This warm slot is no longer wanted.")
            if not self._is_latest(link, hold):
                raise _moved()
            link.changes.add(jobs.topic(link.tag))
            self._send_servers(link)
            await link.changes.next()

    async def _shelter(self, link: Link, hold: Change) -> None:
        """A command with no record is someone's work from before a restore, and is left running."""
        jobs = self._state.jobs
        link.changes.add(jobs.topic(link.tag))
        await self._store.commit(hold)
        while link.report.phase in (pb.PHASE_STARTED, pb.PHASE_READY):
            if (job := jobs.get(link.tag)) and job.cancelling:
                break
            self._send_servers(link)
            await link.changes.next()
        raise reports.DismissedError("This job is not on record.")

    def _probe_interval(self, link: Link) -> float:
        nodes = self._state.nodes_by_job[link.tag].values()
        is_supervisor = any(row.value.node.role == ROLE_SUPERVISOR for row in islice(nodes, 1))
        return probes.interval(len(self.links), is_supervisor=is_supervisor)

    def _is_held(self, hold: Change) -> bool:
        table, row_id = self._state.locate(next(iter(hold.writes)))
        return table is not None and row_id in table.rows

    def _is_latest(self, link: Link, hold: Change) -> bool:
        """A stream that its runner has left can look open for long, with a report that is old."""
        holders = self._state.holders_by_subject[link.subject].values()
        latest = max(holders, key=lambda row: row.created, default=None)
        return latest is not None and self._state.holders.prefix + latest.id in hold.writes

    def _record(self, link: Link) -> NodeRecord:
        return reports.node_of_rank(self._state, link.tag, link.hello.rank)

    def _absorb(self, link: Link) -> Change:
        state, record, report, now = self._state, self._record(link), link.report, time.time()
        if (change := set_restarts.advance(state, record, report, now)).writes:
            return change
        change = reports.absorb(state, record, report, self._registered_at(link, record), now)
        if record.node.node_set and report.phase == pb.PHASE_ENDED:
            # A command that ended because a restart had stopped its peers has not failed.
            change.expect(state.nodes, state.jobs[link.tag].node_ids[0])
        return change

    def _registered_at(self, link: Link, record: NodeRecord) -> str:
        """The program is known by its node's token, or else by the address that it was given."""
        state, node = self._state, record.node
        if node.state != node_state.STARTING or template_of(state, record).ready != "self":
            return ""
        seat = seat_of(Member(app=node.app, role=node.role, address=link.report.address))
        link.changes.add(state.members_by_seat.topic(seat))
        for row in (
            *state.members_by_node[node.id].values(),
            *state.members_by_seat[seat].values(),
        ):
            # An earlier key is what the incarnation before left behind.
            if row.value.state == MEMBER_STATE_READY and row.revision > link.assigned_at:
                return row.value.address
        return ""

    async def _assign(self, link: Link) -> None:
        state, record = self._state, self._record(link)
        node = record.node
        if link.report.phase == pb.PHASE_ENDED and node.reason == node_state.JOB_ENDED:
            raise reports.DismissedError("Its report is stored.")
        incarnation, stop = assignments.due(record)
        has_it = link.report.incarnation >= incarnation and not stop
        if has_it or link.assigned == (incarnation, stop):
            return
        if not stop and (obstacle := assignments.obstacle(state, record)):
            waiting = copy.copy(record)
            node_state.explain(waiting.node, obstacle)
            if (change := write_node(state, waiting)).writes:
                await self._store.commit(change)
            return
        assignment = assignments.assignment_for(state, record, self._stop_grace)
        if not stop:
            feature_gates.require_known(template_of(state, record))
        if cause := reports.too_old(link.hello, assignment):
            await self._store.commit(write_node(state, node_state.stop(record, cause, time.time())))
            return
        link.assigned, link.assigned_at = (incarnation, stop), state.revision
        link.assigned_time = time.monotonic()
        link.send(pb.AttachResponse(assignment=assignment))

    def _send_servers(self, link: Link) -> None:
        servers = self._state.replica_addresses()
        if servers and servers != link.servers:
            link.servers = servers
            link.send(pb.AttachResponse(servers=pb.Servers(addresses=servers)))

    async def _keep_last_words(self, node_id: str, link: Link) -> None:
        def decide() -> Change | None:
            record = self._state.nodes.get(node_id)
            return record and reports.keep_last_words(self._state, record, link.report)

        with contextlib.suppress(StoreError):
            await self._store.transact(decide)


def _moved() -> ServiceError:
    return ServiceError(Reason.SESSION_MOVED, "The runner has opened a newer stream. Use that one.")
