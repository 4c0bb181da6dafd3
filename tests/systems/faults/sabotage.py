"""Inside a replica: each function breaks the mechanism behind one promise."""

import contextlib
import dataclasses
import os
import secrets
import signal

from watchbill_server.access.credentials import ANYONE
from watchbill_server.api.calls import Calls
from watchbill_server.api.watches import Watches
from watchbill_server.controllers.apps import rollout
from watchbill_server.controllers.cluster.controller import ClusterController
from watchbill_server.drivers.local import processes
from watchbill_server.drivers.local.driver import LocalDriver
from watchbill_server.errors import ServiceError
from watchbill_server.events import reading
from watchbill_server.membership import queries
from watchbill_server.membership.connections import Connections
from watchbill_server.model import node_reports, node_state, queues, restarts
from watchbill_server.model.template_groups import TemplateGroup
from watchbill_server.operations import waits
from watchbill_server.operations.nodes import NodeOperations
from watchbill_server.runners import reports
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn


def unknown_reads_as_empty():
    addresses, share, watched = queries.supervisor_addresses, Watches.share, []

    def remembering(watches, *args):
        watched[:] = [watches._replica_lease]
        return share(watches, *args)

    def while_known(*args, **options):
        return addresses(*args, **options) if all(one.healthy for one in watched) else []

    Watches.share, Watches.stale, queries.supervisor_addresses = remembering, False, while_known


def reads_trust_the_mirror():
    sync = Store.sync

    async def only_at_start(store):
        if not store.state.replicas.rows:
            await sync(store)

    Store.sync = only_at_start


def request_ids_are_ignored():
    request = NodeOperations.request
    NodeOperations.request = lambda operations, ask: request(
        operations, dataclasses.replace(ask, request_id=secrets.token_hex(8))
    )


def claims_bind_nothing():
    """A job whose submit is repeated then runs its command twice."""
    claim, launch = reports.claim, LocalDriver._launch

    def anyone(state, tag, hello, now):
        taken = reports.node_of_rank(state, tag, hello.rank).runner_id
        return Txn() if taken else claim(state, tag, hello, now)

    async def never_cancel(*_):
        pass

    reports.claim, ClusterController._cancel = anyone, never_cancel
    node_reports.apply_report = _first_report_only(node_reports.apply_report)
    LocalDriver._launch = lambda driver, job: launch(driver, job) and launch(driver, job)


def _first_report_only(absorb):
    return lambda state, record, *rest: Txn() if record.was_ready else absorb(state, record, *rest)


def successors_forget_jobs():
    listing = LocalDriver._list

    def own_children(driver, known):
        return [seen for seen in listing(driver, known) if seen.handle in driver._children]

    LocalDriver._list = own_children


def releases_only_change_records():
    stop = node_state.stop

    def end_at_once(record, cause, now):
        stopped = stop(record, cause, now)
        is_stopping = stopped.node.state == node_state.STOPPING
        return node_state.end(stopped, cause, now) if is_stopping else stopped

    node_state.stop = end_at_once


def down_waits_for_nothing():
    releases_only_change_records()
    waits.STOP_TIMEOUT = 0


def old_attempts_run_on():
    serve = RunnerSessions._serve_recorded

    async def never_dismiss(*args):
        with contextlib.suppress(reports.DismissedError):
            await serve(*args)

    async def never_cancel(*_):
        pass

    releases_only_change_records()
    totals_are_not_counted()
    RunnerSessions._serve_recorded, ClusterController._cancel = never_dismiss, never_cancel


def any_runner_is_taken_for_ours():
    listing = LocalDriver._list

    def sweeping(driver, known):
        for handle in processes.find_runners("wb-"):
            if not handle.tag.startswith(driver.site.tag_prefix):
                os.kill(int(handle.job_id), signal.SIGTERM)
        return listing(driver, known)

    LocalDriver._list = sweeping


def totals_are_not_counted():
    queues.over_total = lambda *_: ""


def old_versions_pass_for_new():
    TemplateGroup.runs = lambda *_: True


def ready_nodes_are_replaced():
    to_release = rollout.to_release

    def also_the_ready(group, now, **options):
        yield from to_release(group, now, **options)
        yield from ((record, rollout._REPLACED) for record in group.ready)

    rollout.to_release = also_the_ready


def nothing_is_restarted():
    restarts._is_covered = lambda *_: False


def pings_are_taken_for_granted():
    Connections.silence = lambda *_: 0.0


def cursors_repeat_their_event():
    place_of = reading.place_of

    def one_before(state, cursor):
        revision, position = place_of(state, cursor)
        return reading.Place(revision, position - 1)

    reading.place_of = one_before


def last_words_are_dropped():
    with_log = node_reports._with_log
    node_reports._with_log = lambda state, record, report: with_log(state, record, type(report)())


def waits_go_unexplained():
    explain = node_state.set_cause

    def unless_waiting(node, cause):
        explain(node, type(cause)() if cause.reason.startswith("waiting") else cause)

    node_state.set_cause = unless_waiting


def any_token_will_do():
    authenticate = Calls.authenticate

    async def lenient(calls, call, *, job):
        try:
            await authenticate(calls, call, job=job)
        except ServiceError:
            call.caller, call.token = ANYONE, ""

    Calls.authenticate = lenient
