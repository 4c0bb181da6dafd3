"""Handles AdminService's RPCs for status, tokens and dashboard links."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from watchbill.v1 import admin_pb2 as pb
from watchbill_server.access import sign_ins, tokens
from watchbill_server.api import paging, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.watches import Watches
from watchbill_server.controllers.cluster import silent_runners
from watchbill_server.errors import StoreError
from watchbill_server.model import app_health, clusters, leadership, pools
from watchbill_server.scheduling import warm_slots
from watchbill_server.store import feature_gates
from watchbill_server.store.state import FORMAT
from watchbill_server.store.store import Store
from watchbill_server.telemetry import problems

_SCOPES = (pb.SCOPE_READ, pb.SCOPE_MEMBER, pb.SCOPE_ALLOCATE, pb.SCOPE_LAUNCH, pb.SCOPE_ADMIN)


@dataclass(frozen=True)
class Identity:
    """The facts about this replica that are fixed when it starts."""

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

    async def get_status(self, _: pb.GetStatusRequest, call: Call) -> pb.GetStatusResponse:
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
                *app_health.warnings(state, call.caller.sees, time.time()),
            ],
        )

    async def create_token(
        self, request: pb.CreateTokenRequest, call: Call
    ) -> pb.CreateTokenResponse:
        info = pb.TokenInfo(
            name=validation.name("name", request.name),
            scope=validation.one_of("scope", request.scope, (*_SCOPES, pb.SCOPE_HOST)),
            app=validation.app(request.app, call.caller, optional=True),
        )
        if info.scope == pb.SCOPE_HOST:
            call.caller.require_all_apps("A host token")
            if info.app:
                raise validation.invalid("app", "the scope host is for every app; leave it out")
            if not request.cluster:
                raise validation.invalid("cluster", "the scope host needs the pool to join")
            info.cluster = validation.name("cluster", request.cluster)
            await self._store.sync()
            pools.require_pool(self._state, info.cluster)
        elif request.cluster:
            raise validation.invalid("cluster", "only the scope host has one; leave it out")
        token = await tokens.create_token(self._store, info, validation.duration(request, "ttl"))
        return pb.CreateTokenResponse(token=token, info=info)

    async def list_tokens(self, request: pb.ListTokensRequest, call: Call) -> pb.ListTokensResponse:
        await self._store.sync()
        visible = (one.info for one in tokens.visible_to(self._state, call.caller))
        shown, token = paging.page(request, visible, lambda info: info.name, lambda info: info)
        return pb.ListTokensResponse(tokens=shown, next_page_token=token)

    async def revoke_token(
        self, request: pb.RevokeTokenRequest, call: Call
    ) -> pb.RevokeTokenResponse:
        # A token that revokes itself should still get its reply.
        call.finish()
        await tokens.revoke_token(self._store, validation.name("name", request.name), call.caller)
        return pb.RevokeTokenResponse()

    async def create_dashboard_link(
        self, _: pb.CreateDashboardLinkRequest, call: Call
    ) -> pb.CreateDashboardLinkResponse:
        return await sign_ins.create_link(
            self._store, self._identity.replica.id, None if self._identity.insecure else call.token
        )

    def _problems(self) -> Iterator[str]:
        # Ours come from memory, since the problem may be that nothing can be stored.
        yield from problems.current()
        for replica, row in sorted(self._state.replicas.rows.items()):
            if replica != self._identity.replica.id:
                yield from (f"On {row.value.replica.address}: {one}" for one in row.value.problems)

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
                enforces_cpu=row.value.enforces_cpu and "cpu" not in pools.unenforced(state, name),
                enforces_memory=row.value.enforces_memory
                and "memory" not in pools.unenforced(state, name),
                warm_slots=sum(
                    warm_slots.is_ready(state, one) for one in state.slots_by_cluster[name].values()
                ),
                foreign_job_count=row.value.foreign_job_count * leadership.has_leader(state, name),
            )
            for name, row in sorted(state.clusters.rows.items())
            if name in configured or leadership.has_work(state, name)
        ]
