"""AppService."""

from typing import Any

from watchbill._values import suggest
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.admin_pb2 import SCOPE_LAUNCH, SCOPE_READ
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.allocation import requests
from watchbill_server.allocation.allocator import Allocator
from watchbill_server.allocation.scout import Scout
from watchbill_server.api import asks, checks, paging
from watchbill_server.api.calls import Call
from watchbill_server.api.routing import needs
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership import directory
from watchbill_server.records.records_pb2 import AppRecord
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Change


class AppHandlers:
    def __init__(self, store: Store, allocator: Allocator, scout: Scout) -> None:
        self._store = store
        self._state = store.state
        self._allocator = allocator
        self._scout = scout

    @needs(SCOPE_LAUNCH)
    async def apply_app(self, request: pb.ApplyAppRequest, call: Call[Any]) -> pb.ApplyAppResponse:
        app = checks.app(request.app.name, call.caller, field="app.name")
        checks.within("workers", len(request.app.workers), limits.TEMPLATES_PER_APP, "templates")
        record, apps = AppRecord(), self._state.apps
        await self._store.sync()
        for name, given in request.app.workers.items():
            where = f"workers.{checks.name('workers', name)}."
            template = checks.template(given, where)
            if not template.command:
                raise checks.invalid(f"{where}command", "it is missing; give the program to run")
            if template.queue:
                await self._scout.vet(requests.placed(self._state, template, default_queue=""))
            record.workers[name.strip()].CopyFrom(template)
        changed = apps.get(app) != record
        await self._store.transact(
            lambda: Change().put(apps, app, record) if apps.get(app) != record else None
        )
        return pb.ApplyAppResponse(app=self._shown(app, call.caller), changed=changed)

    @needs(SCOPE_READ)
    async def get_app(self, request: pb.GetAppRequest, call: Call[Any]) -> pb.GetAppResponse:
        app = checks.app(request.app, call.caller)
        await self._store.sync()
        if app not in (known := self._names(call.caller)):
            raise ServiceError(
                Reason.APP_NOT_FOUND,
                f"The app {app!r} has no templates, members or nodes; {suggest(app, known)}",
            )
        return pb.GetAppResponse(app=self._shown(app, call.caller))

    @needs(SCOPE_READ)
    async def list_apps(self, request: pb.ListAppsRequest, call: Call[Any]) -> pb.ListAppsResponse:
        await self._store.sync()
        apps, token = paging.page(
            request, self._names(call.caller), str, lambda app: self._shown(app, call.caller)
        )
        return pb.ListAppsResponse(apps=apps, next_page_token=token)

    @needs(SCOPE_LAUNCH)
    async def delete_app(
        self, request: pb.DeleteAppRequest, call: Call[Any]
    ) -> pb.DeleteAppResponse:
        app = checks.app(request.app, call.caller)
        await self._store.sync()
        existed = app in self._state.apps.rows or app in self._state.live_nodes_by_app.groups
        released = await self._allocator.delete_app(app)
        return pb.DeleteAppResponse(released_count=released, existed=existed)

    def _names(self, caller: Caller) -> set[str]:
        state = self._state
        with_members = (app for app, _ in state.members_by_group.groups)
        names = {*state.apps.rows, *state.live_nodes_by_app.groups, *with_members}
        return {name for name in names if caller.sees(name)}

    def _shown(self, name: str, caller: Caller) -> pb.App:
        state = self._state
        stored = (state.apps.get(name) or AppRecord()).workers
        return pb.App(
            name=name,
            workers={key: asks.shown_template(stored[key], caller) for key in stored},
            member_count=sum(len(state.members_by_group[name, role]) for role in directory.ROLES),
            node_count=len(state.live_nodes_by_app[name]),
        )
