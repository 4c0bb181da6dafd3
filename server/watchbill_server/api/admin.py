"""AdminService."""

import contextlib
import copy
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from watchbill.v1 import admin_pb2 as pb
from watchbill_server.access import sign_ins, tokens
from watchbill_server.api import paging, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.routing import needs
from watchbill_server.api.watches import Watches
from watchbill_server.controllers.cluster import silent_runners
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.model import clusters, leadership
from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.scheduling import leaderless, warm_slots
from watchbill_server.store import feature_gates
from watchbill_server.store.state import FORMAT, is_slot
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Row, Txn
from watchbill_server.telemetry import problems

_SCOPES = (pb.SCOPE_READ, pb.SCOPE_MEMBER, pb.SCOPE_ALLOCATE, pb.SCOPE_LAUNCH, pb.SCOPE_ADMIN)


@dataclass(frozen=True)
class Identity:
    """What a replica knows of itself from its start."""

    replica: pb.Replica
    embedded: bool
    warnings: Sequence[str]
    insecure: bool


class AdminHandlers:
    def __init__(self, store: Store, watches: Watches, identity: Identity) -> None:
        self._store = store
        self._state = store.state
        self._watches = watches
        self._identity = identity

    @needs(pb.SCOPE_READ)
    async def get_status(self, _: pb.GetStatusRequest, call: Call[Any]) -> pb.GetStatusResponse:
        state, identity = self._state, self._identity
        store = pb.StoreStatus(embedded=identity.embedded, format=FORMAT)
        warnings = list(identity.warnings)
        try:
            await self._store.sync()
            store.healthy = True
        except StoreError as error:
            warnings.append(f"{error} The figures here may be out of date.")
        else:
            # Some releases of etcd give their status to root alone.
            with contextlib.suppress(StoreError):
                etcd = await self._store.etcd.status()
                store.version, store.size_bytes = etcd.version, etcd.dbSize
                warnings += [f"etcd reports: {error}" for error in etcd.errors]
        store.revision = state.revision
        warnings += feature_gates.warnings(state)
        return pb.GetStatusResponse(
            version=identity.replica.version,
            replica=identity.replica.id,
            epoch=state.installation.epoch,
            store=store,
            replicas=[row.value.replica for _, row in sorted(state.replicas.rows.items())],
            clusters=self._clusters(),
            member_count=len(state.members_by_key.groups),
            node_count=len(state.nodes_by_ended[False]),
            malformed_key_count=len(state.members.malformed),
            watch_count=self._watches.count,
            warnings=[
                *warnings,
                *self._problems(),
                *clusters.warnings(state),
                *silent_runners.warnings(state),
            ],
        )

    @needs(pb.SCOPE_ADMIN)
    async def create_token(
        self, request: pb.CreateTokenRequest, call: Call[Any]
    ) -> pb.CreateTokenResponse:
        info = pb.TokenInfo(
            name=validation.name("name", request.name),
            scope=validation.one_of("scope", request.scope, _SCOPES),
            app=validation.app(request.app, call.caller, optional=True),
        )
        token = await tokens.create_token(self._store, info, validation.duration(request, "ttl"))
        return pb.CreateTokenResponse(token=token, info=info)

    @needs(pb.SCOPE_ADMIN)
    async def list_tokens(
        self, request: pb.ListTokensRequest, call: Call[Any]
    ) -> pb.ListTokensResponse:
        await self._store.sync()
        infos = (row.value.info for row in self._state.tokens.rows.values())
        visible = (info for info in infos if call.caller.sees(info.app))
        shown, token = paging.page(request, visible, lambda info: info.name, lambda info: info)
        return pb.ListTokensResponse(tokens=shown, next_page_token=token)

    @needs(pb.SCOPE_ADMIN)
    async def revoke_token(
        self, request: pb.RevokeTokenRequest, call: Call[Any]
    ) -> pb.RevokeTokenResponse:
        # A token that revokes itself should still hear that it worked.
        call.finish()
        await tokens.revoke_token(self._store, validation.name("name", request.name), call.caller)
        return pb.RevokeTokenResponse()

    @needs(pb.SCOPE_READ)
    async def create_dashboard_link(
        self, _: pb.CreateDashboardLinkRequest, call: Call[Any]
    ) -> pb.CreateDashboardLinkResponse:
        return await sign_ins.create_link(
            self._store, self._identity.replica.id, None if self._identity.insecure else call.token
        )

    @needs(pb.SCOPE_ADMIN)
    async def list_jobs(self, request: pb.ListJobsRequest, call: Call[Any]) -> pb.ListJobsResponse:
        await self._store.sync()
        listing = call.caller.app, request.unrecorded
        foreign = self._foreign_jobs(call) if request.include_foreign else {}

        def jobs_after(after: str) -> Iterator[tuple[str, pb.Job]]:
            ours = ((key, _job(row)) for key, row in self._state.ordered_jobs.after(listing, after))
            return itertools.chain(ours, (one for one in foreign.items() if one[0] > after))

        jobs, token = paging.ordered_page(request, jobs_after, lambda job: job)
        return pb.ListJobsResponse(jobs=jobs, next_page_token=token)

    @needs(pb.SCOPE_ADMIN)
    async def cancel_job(
        self, request: pb.CancelJobRequest, call: Call[Any]
    ) -> pb.CancelJobResponse:
        name, jobs = validation.identifier("job", request.job.strip()), self._state.jobs
        await self._store.sync()
        matches = [row for row in self._jobs(call) if name and name in (row.id, row.value.job_id)]
        if not matches:
            cure = "See `watchbill jobs`."
            if any(name in (one.id, one.job_id) for one in self._foreign_jobs(call).values()):
                cure = (
                    "It is another installation's, and is left alone. If that installation is "
                    "gone, cancel the job in the scheduler."
                )
            raise ServiceError(Reason.JOB_NOT_FOUND, f"This service has no job {name!r}. {cure}")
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

    @needs(pb.SCOPE_ADMIN)
    async def forget_jobs(
        self, request: pb.ForgetJobsRequest, call: Call[Any]
    ) -> pb.ForgetJobsResponse:
        name = validation.name("cluster", request.cluster)
        await self._store.sync()
        ids = [row.value.job_id for row in self._jobs(call) if row.value.cluster == name]
        await self._store.transact_all(
            lambda: leaderless.forget(self._state, name, call.caller.sees, time.time())
        )
        return pb.ForgetJobsResponse(job_ids=sorted(filter(None, ids)))

    def _problems(self) -> Iterator[str]:
        # Ours come from memory, since the problem may be that nothing can be stored.
        yield from problems.current()
        for replica, row in sorted(self._state.replicas.rows.items()):
            if replica != self._identity.replica.id:
                yield from (f"On {row.value.replica.address}: {one}" for one in row.value.problems)

    def _foreign_jobs(self, call: Call[Any]) -> dict[str, pb.Job]:
        """By a key that sorts after those of our own jobs. Two clusters may see the same job."""
        jobs = {
            f"foreign/{one.tag}/{one.job_id}": pb.Job(
                id=one.tag, cluster=name, job_id=one.job_id, unrecorded=True, foreign=True
            )
            for name, row in sorted(self._state.clusters.rows.items())
            if leadership.has_leader(self._state, name) and not call.caller.app
            for one in row.value.foreign_jobs
        }
        return dict(sorted(jobs.items()))

    def _jobs(self, call: Call[Any]) -> list[Row[JobRecord]]:
        return [row for row in self._state.jobs.rows.values() if call.caller.sees(row.value.app)]

    def _clusters(self) -> list[pb.ClusterStatus]:
        state = self._state
        configured = {name for row in state.replicas.rows.values() for name in row.value.clusters}
        return [
            pb.ClusterStatus(
                name=name,
                driver=row.value.driver,
                queues=[f"{name}/{queue}" for queue in sorted(row.value.queues)],
                replica=getattr(state.leaders.get(leadership.cluster_role(name)), "replica", ""),
                job_count=len(state.jobs_by_cluster[name]),
                enforces_cpu=row.value.enforces_cpu,
                enforces_memory=row.value.enforces_memory,
                warm_slots=sum(
                    warm_slots.is_ready(state, one) for one in state.slots_by_cluster[name].values()
                ),
                foreign_job_count=row.value.foreign_job_count * leadership.has_leader(state, name),
            )
            for name, row in sorted(state.clusters.rows.items())
            if name in configured or leadership.has_work(state, name)
        ]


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
