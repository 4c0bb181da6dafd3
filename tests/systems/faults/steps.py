"""Inside a replica: finds the steps between a request and its command, and springs their traps."""

import asyncio
import contextlib
import os
import signal
import subprocess

from tests.systems.faults.traps import Traps
from watchbill.runner.v1.agent_pb2 import JoinResponse
from watchbill.runner.v1.runner_pb2 import AttachResponse
from watchbill_server.api.calls import Call
from watchbill_server.controllers.cluster.controller import ClusterController
from watchbill_server.drivers import DriverError
from watchbill_server.errors import Reason, StoreError
from watchbill_server.model import node_state
from watchbill_server.records.records_pb2 import AppHistory, NodeRecord
from watchbill_server.store.etcd.client import WRITE_TIMEOUT
from watchbill_server.store.store import Store

_LATENESS = 3
_late_writes = set()


def watch_for_traps(folder, replica):
    traps = Traps(folder)
    commit, send, begin_term = Store.commit, Call.send, ClusterController.__init__

    async def trapped_commit(store, change):
        step = _step_of(store.state, change)
        if not (action := step and traps.take(step, replica)):
            return await commit(store, change)
        no_answer = StoreError(Reason.STORE_UNAVAILABLE, "A trap took etcd's answer.")
        return await _spring(action, lambda: commit(store, change), no_answer)

    async def trapped_send(call, message):
        told = [message]
        if isinstance(message, JoinResponse):
            told = [AttachResponse.FromString(frame.message) for frame in message.frames]
        starts = any(isinstance(one, AttachResponse) and one.assignment.command for one in told)
        action = traps.take("assign", replica) if starts else None
        await _spring(action, lambda: send(call, message), None)

    def trapped_term(reconciler, store, term, driver, *rest):
        async def submit(job):
            action, no_answer = (
                traps.take("submit", replica),
                DriverError("A trap took its answer."),
            )
            return await _spring(action, lambda: type(driver).submit(driver, job), no_answer)

        driver.submit = submit
        begin_term(reconciler, store, term, driver, *rest)

    class TrappedProcess(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            if "watchbill.runner" in command:
                _strike_after(traps.take("spawn", replica))

    subprocess.Popen = TrappedProcess
    Store.commit, Call.send, ClusterController.__init__ = trapped_commit, trapped_send, trapped_term


async def _spring(action, do, no_answer):
    if action == "land_late":
        _late_writes.add(asyncio.create_task(_later(do)))
        raise no_answer
    if action == "time_out":
        await asyncio.sleep(WRITE_TIMEOUT)
        raise no_answer
    if action == "freeze_before":
        os.kill(os.getpid(), signal.SIGSTOP)
    try:
        result = await do()
    finally:
        _strike_after(action)
    if action == "lose_answer":
        raise no_answer
    return result


def _strike_after(action):
    if number := {"crash_after": signal.SIGKILL, "freeze_after": signal.SIGSTOP}.get(action):
        os.kill(os.getpid(), number)


async def _later(do):
    await asyncio.sleep(_LATENESS)
    with contextlib.suppress(StoreError):
        await do()


def _step_of(state, change):
    written = {}
    for key, put in change.writes.items():
        table, row_id = state.locate(key)
        if table and put:
            written[table] = table.get(row_id), put.data
    for table, step in ((state.requests, "request"), (state.jobs, "job")):
        if table in written and written[table][0] is None:
            return step
    if state.apps in written and state.app_histories in written:
        newest = AppHistory.FromString(written[state.app_histories][1]).versions[-1]
        return "revert" if newest.is_revert else "update"
    if state.sessions in written:
        return "member"
    old, data = written.get(state.nodes, (None, b""))
    new = NodeRecord.FromString(data)
    if old is None:
        return None
    if new.node.incarnation > old.node.incarnation:
        return "restart"
    if new.runner_id and not old.runner_id:
        return "claim"
    if new.node.state == old.node.state:
        return None
    return "release" if new.node.state == node_state.STOPPING else "report"
