"""Handles AdminService's RPCs that list, cancel and forget jobs."""

import copy
import itertools
import time
from collections.abc import Iterator

from watchbill.v1 import admin_pb2 as pb
from watchbill_server.api import paging, validation
from watchbill_server.api.calls import Call
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import leadership
from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.scheduling import leaderless
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Row, Txn


class JobHandlers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._state = store.state

    async def list_jobs(self, request: pb.ListJobsRequest, call: Call) -> pb.ListJobsResponse:
        await self._store.sync()
        listing = call.caller.app, request.unrecorded
        foreign = self._foreign_jobs(call) if request.include_foreign else {}

        def jobs_after(after: str) -> Iterator[tuple[str, pb.Job]]:
            ours = ((key, _job(row)) for key, row in self._state.ordered_jobs.after(listing, after))
            return itertools.chain(ours, (one for one in foreign.items() if one[0] > after))

        jobs, token = paging.ordered_page(request, jobs_after, lambda job: job)
        return pb.ListJobsResponse(jobs=jobs, next_page_token=token)

    async def cancel_job(self, request: pb.CancelJobRequest, call: Call) -> pb.CancelJobResponse:
        name, jobs = validation.identifier("job", request.job.strip()), self._state.jobs
        await self._store.sync()
        matches = [row for row in self._jobs(call) if name and name in (row.id, row.value.job_id)]
        if not matches:
            hint = "See `watchbill jobs`."
            if any(name in (one.id, one.job_id) for one in self._foreign_jobs(call).values()):
                hint = (
                    "It is another installation's, and is left alone. If that installation is "
                    "gone, cancel the job in the scheduler."
                )
            raise ServiceError(Reason.JOB_NOT_FOUND, f"This service has no job {name!r}. {hint}")
        if len(matches) > 1:
            raise validation.invalid(
                "job", f"several clusters have a job {name!r}; give its own id"
            )
        [row] = matches
        if not leadership.configured(self._state, cluster := row.value.cluster):
            leadership.require_leader(self._state, cluster, "The job was not cancelled.")
            raise ServiceError(
                Reason.DRIVER_UNAVAILABLE,
                "The job was not cancelled; if a replica is restarting, try again shortly. "
                + leadership.explain(self._state, cluster),
            )

        def decide() -> Txn | None:
            job = copy.copy(jobs.get(row.id))
            if job is None or job.cancelling:
                return None
            job.cancelling = True
            return Txn().put(jobs, row.id, job)

        await self._store.transact(decide)
        shown = _job(row)
        shown.cancelling = True
        return pb.CancelJobResponse(job=shown)

    async def forget_jobs(self, request: pb.ForgetJobsRequest, call: Call) -> pb.ForgetJobsResponse:
        name = validation.name("cluster", request.cluster)
        await self._store.sync()
        ids = [row.value.job_id for row in self._jobs(call) if row.value.cluster == name]
        await self._store.transact_all(
            lambda: leaderless.forget(self._state, name, call.caller.sees, time.time())
        )
        return pb.ForgetJobsResponse(job_ids=sorted(filter(None, ids)))

    def _foreign_jobs(self, call: Call) -> dict[str, pb.Job]:
        """Returns other installations' jobs, each once, by keys that sort after our own jobs'."""
        jobs = {
            f"foreign/{one.tag}/{one.job_id}": pb.Job(
                id=one.tag, cluster=name, job_id=one.job_id, unrecorded=True, foreign=True
            )
            for name, row in sorted(self._state.clusters.rows.items())
            if leadership.has_leader(self._state, name) and not call.caller.app
            for one in row.value.foreign_jobs
        }
        return dict(sorted(jobs.items()))

    def _jobs(self, call: Call) -> list[Row[JobRecord]]:
        return [row for row in self._state.jobs.rows.values() if call.caller.sees(row.value.app)]


def _job(row: Row[JobRecord]) -> pb.Job:
    record = row.value
    job = pb.Job(
        id=row.id,
        cluster=record.cluster,
        queue=record.queue,
        job_id=record.job_id,
        node_ids=record.node_ids,
        unrecorded=record.unrecorded,
        cancelling=record.cancelling,
        warm=is_slot(record),
    )
    job.created_at.FromMilliseconds(int(record.created_at * 1000))
    return job
