"""Records `up`, `restart` and `rollback`, each of which may make a new version of an app."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

from watchbill._event_kinds import EventKind
from watchbill._shared.values import suggest
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.event_pb2 import Event
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import app_versions, crash_loops
from watchbill_server.model.template_groups import templates_of
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, VersionRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn


class Change(NamedTuple):
    """An app as a caller wants it stored."""

    app: AppRecord
    cause: str
    counts_given: Iterable[str] | None = None
    """The worker templates whose count is a file's, or its default. None changes none."""


def applied(state: State, name: str, given: AppRecord) -> Change:
    """Completes an app from a file. A count that the file has no say in stays as it is."""
    app, stored = copy.copy(given), state.apps.get(name) or AppRecord()
    counts_before = (state.app_progress.get(name) or AppProgress()).counts_given
    if stored.id:
        app.id, app.secret = stored.id, stored.secret
    counted = []
    for key, template in sorted(app.workers.items()):
        if template.HasField("count") or key in counts_before or key not in stored.workers:
            template.count = template.count or 0
            counted.append(key)
        else:
            template.count = stored.workers[key].count
    for key in stored.restarted_at_ms.keys() & templates_of(app).keys():
        app.restarted_at_ms[key] = stored.restarted_at_ms[key]
    app.supervisor_removed = app_versions.loses_supervisor(stored, app)
    return Change(app, "up", counted)


def restarted(state: State, name: str, template: str, now: float) -> Change:
    """Outdates the kept nodes of one worker template, or else of all templates."""
    app = copy.copy(stored_app(state, name))
    if template and template not in app.workers:
        raise ServiceError(
            Reason.NO_TEMPLATE,
            f"The app {name!r} has no worker template {template!r}; "
            f"{suggest(template, app.workers) if app.workers else 'leave it out.'}",
        )
    for key in [template] if template else templates_of(app):
        app.restarted_at_ms[key] = int(now * 1000)
    return Change(app, f"restart {template}".strip())


def rolled_back(state: State, name: str, number: int) -> Change:
    """Returns to that version, or for 0 to the latest that differs and has not failed."""
    stored, versions = stored_app(state, name), app_versions.versions_of(state, name)
    progress = state.app_progress[name]
    for one in reversed(versions):
        if earlier := app_versions.app_at(state, name, one):
            app = app_versions.restored(stored, progress, earlier)
            fits = one.version.state != app_versions.FAILED and app_versions.differ(stored, app)
            if one.version.number == number or (fits and not number):
                counted = app_versions.counts_still_given(progress, one)
                return Change(app, f"rollback to {one.version.number}", counted)
    wanted = f"version {number}" if number else "earlier version that differs and has not failed"
    raise ServiceError(
        Reason.VERSION_NOT_FOUND,
        f"The app {name!r} has no {wanted}. See `watchbill history {name}`.",
    )


def stored_app(state: State, name: str) -> AppRecord:
    if (app := state.apps.get(name)) is None:
        raise ServiceError(
            Reason.APP_NOT_FOUND,
            f"The app {name!r} was taken down, or never up. Run `watchbill up`.",
        )
    return app


def require_revision(state: State, name: str, revision: int | None) -> None:
    if revision not in (None, actual := state.apps.revision(name)):
        raise ServiceError(
            Reason.REVISION_CHANGED,
            f"The app {name!r} is at revision {actual}, not {revision}, so nothing was changed. "
            f"See `watchbill history {name}` for what has happened, and try again.",
        )


def version_made_by(state: State, name: str, request_id: str) -> VersionRecord | None:
    versions = app_versions.versions_of(state, name)
    return next((one for one in versions if one.request_id == request_id), None)


def is_recorded(state: State, name: str, request_id: str) -> bool:
    last = (state.app_progress.get(name) or AppProgress()).request_id
    return last == request_id or version_made_by(state, name, request_id) is not None


def record(state: State, name: str, wanted: Change, request_id: str, now: float) -> Txn:
    """Stores an app, and gives its templates and a version that has failed another try."""
    app, stored = wanted.app, state.apps.get(name)
    progress = copy.copy(state.app_progress.get(name) or AppProgress())
    progress.up, progress.request_id = progress.up or AppProgress.UP_ACCEPTED, request_id
    progress.settled, progress.failed_version = False, 0
    if wanted.counts_given is not None:
        progress.counts_given[:] = wanted.counts_given
    crash_loops.reset_all(progress, app)
    change = feature_gates.fence(state, app).expect(state.apps, name)
    versions = list(map(copy.copy, app_versions.versions_of(state, name)))
    if (
        not stored
        or app_versions.differ(stored, app)
        or stored.restarted_at_ms != app.restarted_at_ms
    ):
        new = VersionRecord(version=pb.AppVersion(cause=wanted.cause), request_id=request_id)
        change.include(app_versions.begin(state, name, app, progress, versions, new, now))
    elif versions and (last := versions[-1]).version.state == app_versions.FAILED:
        last.version.state, last.trial_started_at = app_versions.ON_TRIAL, now
        last.version.message = last.version.node_id = ""
        change.include(app_versions.put_versions(state, name, app.id, versions))
    message = "" if wanted.cause == "up" else f"This is a {wanted.cause}."
    change.report(Event(kind=EventKind.UP_STARTED, app=name, message=message))
    if not stored:
        change.report(Event(kind=EventKind.CREDENTIALS_ISSUED, app=name))
    change.put(state.app_progress, name, progress).expect(state.app_histories, name)
    return change if stored == app else change.put(state.apps, name, app)


def require_under_way(state: State, name: str, number: int) -> None:
    """Raises if that version has failed or given way. For 0, if the last `up` has failed."""
    versions = {one.version.number: one.version for one in app_versions.versions_of(state, name)}
    awaited = versions.get(number or state.app_progress[name].failed_version)
    if awaited and awaited.state == app_versions.FAILED:
        raise ServiceError(Reason.TEMPLATE_FAILED, awaited.message, awaited.node_id)
    if number and versions and (latest := versions[max(versions)]).number != number:
        raise ServiceError(
            Reason.VERSION_SUPERSEDED,
            f"Version {number} of the app {name!r} was superseded by version {latest.number} "
            f"({latest.cause}). See `watchbill history {name}`.",
        )
