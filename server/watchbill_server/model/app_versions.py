"""Keeps an app's last versions, and finds the one to go back to.

An AppHistory lists them. Each version's AppRecord is copied to a key of its own, in a transaction
of its own, since two large apps would not fit in one.
"""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence

from watchbill.v1 import app_pb2 as pb
from watchbill_server import limits
from watchbill_server.model.template_groups import (
    TemplateGroup,
    templates_of,
    version_of,
    without_surroundings,
)
from watchbill_server.records.records_pb2 import (
    AppHistory,
    AppProgress,
    AppRecord,
    TrackRecord,
    VersionRecord,
)
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn

ON_TRIAL = pb.VERSION_STATE_ON_TRIAL
STABLE = pb.VERSION_STATE_STABLE
FAILED = pb.VERSION_STATE_FAILED
SUPERSEDED = pb.VERSION_STATE_SUPERSEDED


def versions_of(state: State, name: str) -> Sequence[VersionRecord]:
    """Returns the app's versions, oldest first. Those of an earlier app of its name are ignored."""
    app, history = state.apps.get(name), state.app_histories.get(name)
    return history.versions if app and history and history.app_id == app.id else ()


def app_at(state: State, name: str, version: VersionRecord) -> AppRecord | None:
    app = state.app_versions.get(_key(name, version))
    return app if app and app.id == state.apps[name].id else None


def put_versions(state: State, name: str, app_id: str, versions: Sequence[VersionRecord]) -> Txn:
    history = AppHistory(app_id=app_id, versions=versions)
    return Txn().put(state.app_histories, name, history).expect(state.apps, name)


def last_working(versions: Sequence[VersionRecord], other_than: str = "") -> VersionRecord | None:
    """Returns the latest version that came up and has not failed since, under any number."""
    excluded = {other_than}
    for one in reversed(versions):
        if one.version.state == FAILED:
            excluded.add(one.digest)
        elif one.came_up and one.digest not in excluded:
            return one
    return None


def fallback(state: State, name: str) -> tuple[VersionRecord, AppRecord] | None:
    """Returns the version that the app would go back to, while its current one is not stable."""
    versions = versions_of(state, name)
    if not versions or versions[-1].version.state == STABLE:
        return None
    version = last_working(versions, other_than=versions[-1].digest)
    return (version, app) if version and (app := app_at(state, name, version)) else None


def add_previous(
    state: State, name: str, groups: Mapping[str, TemplateGroup], progress: AppProgress
) -> None:
    """Gives each template that an update changes its group under the last working version."""
    if not (found := fallback(state, name)) or versions_of(state, name)[-1].is_revert:
        return
    version, app = found
    for key, template in templates_of(app).items():
        group, old = groups.get(key), version_of(app, template)
        if group and group.count and template.count and group.version != old:
            history = progress.previous.get(key)
            if not history or history.version != old:
                history = _track_record(old, version)
            nodes = [one for one in group.outdated if one.keeping.version == old]
            group.previous = TemplateGroup(key, template, old, history, nodes)


def begin(
    state: State,
    name: str,
    app: AppRecord,
    progress: AppProgress,
    earlier: Sequence[VersionRecord],
    new: VersionRecord,
    now: float,
) -> Txn:
    """Makes `app` the next version, completing `new`. The caller stores `app` and `progress`."""
    versions = list(map(copy.copy, earlier))
    new.digest, new.trial_started_at = _digest(app), now
    new.version.number = versions[-1].version.number + 1 if versions else 1
    new.version.state = ON_TRIAL
    new.version.created_at.FromMilliseconds(int(now * 1000))
    if versions and (before := app_at(state, name, versions[-1])):
        new.version.changes[:] = _changes(before, app)
    working = last_working(versions)
    if working and working.digest == new.digest:
        # Its nodes are those of a version that has worked, so it need not prove that again.
        new.came_up = True
        new.version.state = STABLE if working.version.state == STABLE else ON_TRIAL
        for key, template in templates_of(app).items():
            version, track = version_of(app, template), progress.templates.get(key)
            if template.count and (not track or track.version != version):
                progress.templates[key].CopyFrom(_track_record(version, working))
    if versions:
        versions[-1].counts_given[:] = state.app_progress[name].counts_given
        if versions[-1].version.state == ON_TRIAL:
            versions[-1].version.state = SUPERSEDED
    if len(versions) >= limits.APP_VERSIONS:
        versions.remove(next(one for one in versions if one is not working))
    return put_versions(state, name, app.id, [*versions, new])


def catch_up(state: State, name: str, now: float) -> Txn:
    """Returns the next write that makes the history match the app, if it does not.

    It also covers what a replica of 0.1.0 has stored or deleted, which keeps no history.
    """
    app, versions = state.apps.get(name), versions_of(state, name)
    if app is None:
        return forget(state, name)
    if versions and state.app_versions.get(_key(name, versions[-1])) == app:
        return Txn()
    if not versions or versions[-1].digest != _digest(app):
        new = VersionRecord(version=pb.AppVersion(cause="up"))
        return begin(state, name, app, AppProgress(), versions, new, now)
    change = Txn().expect(state.apps, name).expect(state.app_histories, name)
    for key in state.versions_by_app[name].keys() - {_key(name, one) for one in versions}:
        change.delete(state.app_versions, key)
    return change.put(state.app_versions, _key(name, versions[-1]), app)


def forget(state: State, name: str) -> Txn:
    """Deletes an app's versions, and with them the secrets in their templates."""
    change = Txn().expect(state.apps, name)
    for key in state.versions_by_app[name]:
        change.delete(state.app_versions, key)
    return change.delete(state.app_histories, name) if name in state.app_histories.rows else change


def restored(stored: AppRecord, progress: AppProgress, earlier: AppRecord) -> AppRecord:
    """Returns an earlier version as it is stored again. A count that `scale` has set stays."""
    app = copy.copy(earlier)
    for key, template in app.workers.items():
        now = stored.workers.get(key)
        if now and key not in progress.counts_given:
            template.count = now.count
    app.supervisor_removed = loses_supervisor(stored, app)
    return app


def counts_still_given(progress: AppProgress, restored: VersionRecord) -> list[str]:
    """Returns the templates whose count is a file's, once an earlier version is stored again."""
    return [key for key in progress.counts_given if key in restored.counts_given]


def loses_supervisor(stored: AppRecord, app: AppRecord) -> bool:
    had_one = stored.HasField("supervisor") or stored.supervisor_removed
    return had_one and not app.HasField("supervisor")


def differ(old: AppRecord, new: AppRecord) -> bool:
    """Whether their templates differ in more than the folder and the shell that ran `up`."""
    first, second = (
        {key: without_surroundings(one) for key, one in templates_of(app).items()}
        for app in (old, new)
    )
    return first != second


def changed_fields(old: pb.Template, new: pb.Template) -> list[str]:
    names = pb.Template.DESCRIPTOR.fields_by_name
    return [name for name in names if getattr(old, name) != getattr(new, name)]


def _changes(old: AppRecord, new: AppRecord) -> Iterator[str]:
    before, after = templates_of(old), templates_of(new)
    for key in sorted(before.keys() | after.keys()):
        if key in before and key in after:
            fields = changed_fields(*(without_surroundings(one[key]) for one in (before, after)))
        else:
            fields = ["added" if key in after else "removed"]
        if fields:
            yield f"{key or 'supervisor'}: {', '.join(fields)}"


def _digest(app: AppRecord) -> str:
    """Hashes what decides whether a node is outdated."""
    parts = [
        f"{key}/{version_of(app, template)}/{app.restarted_at_ms.get(key, 0)}"
        for key, template in templates_of(app).items()
    ]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def _track_record(version: str, of: VersionRecord) -> TrackRecord:
    is_stable = of.version.state == STABLE
    return TrackRecord(
        version=version, best=TrackRecord.BEST_STEADY if is_stable else TrackRecord.BEST_READY
    )


def _key(name: str, version: VersionRecord) -> str:
    return f"{name}/{version.version.number}"
