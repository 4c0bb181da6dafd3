"""Keeps a personal service's record, and ends the service when it is stopped or idle."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping

from watchbill_server.api.calls import Calls
from watchbill_server.errors import ServiceError, StartupError
from watchbill_server.model import grown_hosts, node_state
from watchbill_server.operations import waits
from watchbill_server.records.records_pb2 import ClusterRecord, NodeRecord
from watchbill_server.replica.personal_record import Phase, Record, RecordFile
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.util.files import private_folder, write_private

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5
_HOSTS_END_WITHIN = 15.0


def live_nodes(state: State) -> dict[str, int]:
    return {app: len(nodes) for app, nodes in sorted(state.live_nodes_by_app.groups.items())}


class PersonalService:
    def __init__(
        self,
        file: RecordFile,
        record: Record,
        idle_timeout: float | None,
        on_serving: Callable[[Record, Mapping[str, ClusterRecord]], None],
    ) -> None:
        self._file, self._record = file, record
        self._idle_timeout = idle_timeout
        self._on_serving = on_serving

    @contextlib.contextmanager
    def recorded(self) -> Iterator[None]:
        """Replaces the last service's record. Enter it only while owning the state folder."""
        file = self._file
        private_folder(file.folder)
        if self._idle_timeout:
            file.idle_mark.touch(0o600)
        else:
            file.idle_mark.unlink(missing_ok=True)
        self._write("starting")
        file.path("serving").unlink(missing_ok=True)
        file.path("stopped").unlink(missing_ok=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if self._is_ours(file.read()[1]):
                    file.ask_to_stop()
                    self._write("stopped")

    async def serve(
        self, address: str, clusters: Mapping[str, ClusterRecord], store: Store, calls: Calls
    ) -> None:
        """Announces that the service is up, and returns when it should end."""
        self._record = dataclasses.replace(self._record, address=address)
        self._write("starting")
        if self._file.path("stopped").exists() or not self._file.move("starting", "serving"):
            raise StartupError("The service was stopped while it started.")
        self._on_serving(self._record, clusters)
        state, used_at = store.state, time.monotonic()
        try:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                used_at = time.monotonic() if _has_work(state) else max(used_at, calls.used_at())
                with contextlib.suppress(OSError):  # The file system's trouble may pass.
                    if why := await asyncio.to_thread(self._why_end, time.monotonic() - used_at):
                        log.info(why)
                        self._file.ask_to_stop()
                        break
            # Those that have not ended by then are listed with the nodes that it leaves.
            with contextlib.suppress(asyncio.TimeoutError, ServiceError):
                await asyncio.wait_for(_give_back_hosts(store), _HOSTS_END_WITHIN)
        finally:
            self._record = dataclasses.replace(self._record, left_running=live_nodes(state))

    def _why_end(self, idle_for: float) -> str:
        phase, record = self._file.read()
        if phase is None:
            private_folder(self._file.folder)
            self._write("serving")
        elif phase == "stopped" and self._is_ours(record):
            return "Asked to stop, by `watchbill stop` or `watchbill start`."
        timeout = self._idle_timeout
        if not timeout or idle_for < timeout or not self._file.idle_mark.exists():
            return ""
        with self._file.idle_mark.open() as mark:  # NFS fetches a file's times when it is opened.
            if time.time() - os.fstat(mark.fileno()).st_mtime < timeout:
                return ""
        return f"Ending after {timeout:g} s with no live node, member or open call."

    def _is_ours(self, record: Record | None) -> bool:
        return record is not None and str(record) == str(self._record)

    def _write(self, phase: Phase) -> None:
        write_private(self._file.path(phase), json.dumps(dataclasses.asdict(self._record)))


async def _give_back_hosts(store: Store) -> None:
    """Ends the pools' hosts that no node runs on or may wait for."""
    state = store.state

    def unneeded() -> Iterator[NodeRecord]:
        for pool in set(grown_hosts.pools_with_hosts(state)):
            if not state.pending_nodes.any_in(pool):
                yield from grown_hosts.empty_hosts(state, pool)

    def releases() -> Iterator[Txn]:
        for record in unneeded():
            if not node_state.is_leaving(record):
                yield grown_hosts.give_back(state, record, "The service was stopped.", time.time())

    await store.transact_all(releases)
    await waits.until_ended(state, [record.node.id for record in unneeded()])


def _has_work(state: State) -> bool:
    """Whether a node or member is live, or a job has yet to be seen gone."""
    if state.live_nodes_by_app.groups or state.members.rows:
        return True
    return any(not (is_slot(job.value) or job.value.unrecorded) for job in state.jobs.rows.values())
