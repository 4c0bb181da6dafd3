"""Handles AppService's RPCs, which apply, restart, roll back, scale, read and delete apps."""

import secrets
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from watchbill._shared.values import suggest
from watchbill.v1 import app_pb2 as pb
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.api import paging, request_specs, validation
from watchbill_server.api.calls import Call
from watchbill_server.controllers.apps import reconcile
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.membership import queries
from watchbill_server.model import app_health, app_versions, crash_loops, template_groups
from watchbill_server.model.tags import random_id
from watchbill_server.operations import app_rollouts, app_updates, waits
from watchbill_server.records.records_pb2 import AppProgress, AppRecord
from watchbill_server.scheduling import leaderless, new_requests
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

_WAITS = "Its nodes start once the supervisor is ready."


class AppHandlers:
    def __init__(
        self,
        store: Store,
        feasibility: FeasibilityChecker,
        default_queue: str,
    ) -> None:
        self._store = store
        self._state = store.state
        self._feasibility = feasibility
        self._default_queue = default_queue

    async def apply_app(self, request: pb.ApplyAppRequest, call: Call) -> pb.ApplyAppResponse:
        state, name = self._state, validation.app(request.app.name, call.caller, field="app.name")
        given = _checked_app(request.app)
        return await self._roll_out(
            name,
            request,
            call,
            lambda: app_rollouts.applied(state, name, given),
            dry_run=request.dry_run,
        )

    async def restart_app(self, request: pb.RestartAppRequest, call: Call) -> pb.RestartAppResponse:
        state, name = self._state, validation.app(request.app, call.caller)
        template = validation.name("template", request.template, optional=True)
        done = await self._roll_out(
            name, request, call, lambda: app_rollouts.restarted(state, name, template, time.time())
        )
        return pb.RestartAppResponse(app=done.app, changed=done.changed, plans=done.plans)

    async def rollback_app(
        self, request: pb.RollbackAppRequest, call: Call
    ) -> pb.RollbackAppResponse:
        state, name = self._state, validation.app(request.app, call.caller)
        done = await self._roll_out(
            name, request, call, lambda: app_rollouts.rolled_back(state, name, request.version)
        )
        return pb.RollbackAppResponse(app=done.app, changed=done.changed, plans=done.plans)

    async def get_app_history(
        self, request: pb.GetAppHistoryRequest, call: Call
    ) -> pb.GetAppHistoryResponse:
        name = validation.app(request.app, call.caller)
        await self._store.sync()
        app_rollouts.stored_app(self._state, name)
        versions = app_versions.versions_of(self._state, name)
        return pb.GetAppHistoryResponse(versions=[one.version for one in versions])

    async def _roll_out(
        self,
        name: str,
        request: pb.ApplyAppRequest | pb.RestartAppRequest | pb.RollbackAppRequest,
        call: Call,
        wanted: Callable[[], app_rollouts.Change],
        *,
        dry_run: bool = False,
    ) -> pb.ApplyAppResponse:
        """Checks and stores a change of an app, once for each request id."""
        state, revision = self._state, _required_revision(request)
        request_id = validation.identifier("request_id", request.request_id) or uuid.uuid4().hex

        def decide() -> Txn | None:
            if app_rollouts.is_recorded(state, name, request_id):
                return None
            app_rollouts.require_revision(state, name, revision)
            return app_rollouts.record(state, name, wanted(), request_id, time.time())

        await self._store.sync()
        response = pb.ApplyAppResponse()
        if dry_run or not app_rollouts.is_recorded(state, name, request_id):
            app_rollouts.require_revision(state, name, revision)
            await self._validate(app := wanted().app)
            response.changed = state.apps.get(name) != app
            response.plans.extend(app_updates.plans(state, name, app, time.time()))
            if dry_run:
                response.app.CopyFrom(self._shown(name, call.caller, app))
                return response
            # The version that gives way must be on record first, whoever leads.
            await self._store.transact_all(
                lambda: [app_versions.catch_up(state, name, time.time())]
            )
            await self._store.transact(decide)
        response.app.CopyFrom(self._shown(name, call.caller))
        if made := app_rollouts.version_made_by(state, name, request_id):
            response.changed = True
            response.app.version.CopyFrom(made.version)
        return response

    async def scale_app(self, request: pb.ScaleAppRequest, call: Call) -> pb.ScaleAppResponse:
        state, name = self._state, validation.app(request.app, call.caller)
        template = validation.name("template", request.template, optional=True)
        if not request.HasField("count"):
            raise validation.invalid("count", "it is missing; give how many nodes to keep up")
        count = validation.kept_count("count", request.count)
        await self._store.sync()
        app, key = app_updates.scaled(state, name, template, count)
        # Whatever has become of its queue, an app can be made smaller.
        if count > state.apps[name].workers[key].count:
            await self._validate(app)
        revision = _required_revision(request)
        await self._store.transact(
            lambda: app_updates.scale(state, name, template, count, revision)
        )
        return pb.ScaleAppResponse(app=self._shown(name, call.caller))

    async def wait_app(self, request: pb.WaitAppRequest, call: Call) -> pb.WaitAppResponse:
        state, name = self._state, validation.app(request.app, call.caller)
        await self._store.sync()

        def is_up() -> bool:
            app_rollouts.stored_app(state, name)
            app_rollouts.require_under_way(state, name, request.version)
            progress = state.app_progress[name]
            # AppController ends an `up` with its event, which comes before this response.
            in_doubt = not progress.up and any(one.given_up for one in progress.templates.values())
            if failed := in_doubt and reconcile.failed_group(self._groups(name, state.apps[name])):
                message = crash_loops.explain_with_log(failed)
                raise ServiceError(Reason.TEMPLATE_FAILED, message, failed.history.failure.id)
            if not progress.settled:
                leaderless.require_startable(
                    state, lambda: self._groups(name, state.apps[name]).values()
                )
            return progress.settled

        await state.notifier.until(is_up, state.app_progress.topic(name), state.clusters)
        await waits.until_dropped_are_gone(self._store.state, name)
        return pb.WaitAppResponse(app=self._shown(name, call.caller))

    async def get_app(self, request: pb.GetAppRequest, call: Call) -> pb.GetAppResponse:
        app = validation.app(request.app, call.caller)
        await self._store.sync()
        if app not in self._state.apps.rows and app not in (known := self._names(call.caller)):
            raise ServiceError(
                Reason.APP_NOT_FOUND,
                f"The app {app!r} has no templates, members or nodes; {suggest(app, known)}",
            )
        return pb.GetAppResponse(app=self._shown(app, call.caller))

    async def list_apps(self, request: pb.ListAppsRequest, call: Call) -> pb.ListAppsResponse:
        await self._store.sync()
        apps, token = paging.page(
            request, self._names(call.caller), str, lambda app: self._shown(app, call.caller)
        )
        return pb.ListAppsResponse(apps=apps, next_page_token=token)

    async def delete_app(self, request: pb.DeleteAppRequest, call: Call) -> pb.DeleteAppResponse:
        app = validation.app(request.app, call.caller)
        await self._store.sync()
        existed = app in self._state.apps.rows or app in self._state.live_nodes_by_app.groups
        released = await app_updates.take_down(self._store, app, _required_revision(request))
        return pb.DeleteAppResponse(released_count=released, existed=existed)

    async def _validate(self, app: AppRecord) -> None:
        for key, template in template_groups.templates_of(app).items():
            try:
                if template.queue or template.count:
                    request = new_requests.resolve_queue(self._state, template, self._default_queue)
                    await self._feasibility.validate(request)
            except StoreError:
                raise
            except ServiceError as error:
                raise ServiceError(error.reason, f"{_where(key)[:-1]}: {error}") from None
        app_updates.check_totals(self._state, app, self._default_queue)

    def _names(self, caller: Caller) -> set[str]:
        state = self._state
        with_members = (app for app, _ in state.members_by_group.groups)
        names = {*state.apps.rows, *state.live_nodes_by_app.groups, *with_members}
        return {name for name in names if caller.sees(name)}

    def _groups(self, name: str, app: AppRecord) -> dict[str, template_groups.TemplateGroup]:
        progress = self._state.app_progress.get(name) or AppProgress()
        return template_groups.groups_of(self._state, name, app, progress, time.time())

    def _shown(self, name: str, caller: Caller, app: AppRecord | None = None) -> pb.App:
        state = self._state
        app = app or state.apps.get(name) or AppRecord()
        templates = {
            key: request_specs.shown_template(one, caller)
            for key, one in template_groups.templates_of(app).items()
        }
        kept, versions = self._groups(name, app), app_versions.versions_of(state, name)
        return pb.App(
            name=name,
            supervisor=templates.pop(template_groups.SUPERVISOR, None),
            workers=templates,
            member_count=sum(len(state.members_by_group[name, role]) for role in queries.ROLES),
            node_count=len(state.live_nodes_by_app[name]),
            statuses=[_status(kept, group) for group in kept.values()],
            revision=state.apps.revision(name),
            version=versions[-1].version if versions else None,
            reverted=versions[-2].version if versions and versions[-1].is_revert else None,
        )


def _status(
    kept: Mapping[str, template_groups.TemplateGroup], group: template_groups.TemplateGroup
) -> pb.TemplateStatus:
    waits = len(group.current) < group.count and reconcile.waits_for_supervisor(kept, group)
    why = crash_loops.explain(group) or waits * _WAITS or app_health.explain_unhealthy(group)
    return pb.TemplateStatus(
        role=group.role,
        template=group.name,
        count=group.count,
        ready_count=len(group.ready),
        available_count=app_health.available(group),
        outdated_count=len(group.outdated),
        failed=group.history.given_up and not group.is_settled,
        message="" if group.is_settled else why,
        node_id=group.history.failure.id,
        log_tail=group.history.failure.log_tail,
    )


def _required_revision(request: Any) -> int | None:
    return request.if_revision if request.HasField("if_revision") else None


def _checked_app(given: pb.App) -> AppRecord:
    validation.within("workers", len(given.workers), limits.TEMPLATES_PER_APP, "templates")
    app = AppRecord(id=random_id(8), secret=secrets.token_bytes(32))
    if given.HasField("supervisor"):
        app.supervisor.CopyFrom(_checked_template(given.supervisor, template_groups.SUPERVISOR))
    for name, template in given.workers.items():
        key = validation.name("workers", name)
        app.workers[key].CopyFrom(_checked_template(template, key))
    return app


def _checked_template(given: pb.Template, key: str) -> pb.Template:
    template = validation.template(given, _where(key))
    if not template.command:
        raise validation.invalid(f"{_where(key)}command", "it is missing; give the program to run")
    if key == template_groups.SUPERVISOR and template_groups.needs_supervisor(template):
        raise validation.invalid(
            "supervisor.command", "it would wait for itself; use {address} for its own address"
        )
    if given.HasField("count"):
        template.count = validation.kept_count(f"{_where(key)}count", given.count)
    elif key == template_groups.SUPERVISOR:
        template.count = 1
    return template


def _where(key: str) -> str:
    return "supervisor." if key == template_groups.SUPERVISOR else f"workers.{key}."
