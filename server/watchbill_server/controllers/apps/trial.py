"""Judges an app's newest version while it is on trial, and reverts it if it fails."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

from watchbill._event_kinds import EventKind
from watchbill._shared.values import format_duration
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.event_pb2 import Event
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import app_versions, crash_loops, node_state
from watchbill_server.model.app_versions import FAILED, ON_TRIAL, STABLE
from watchbill_server.model.template_groups import TemplateGroup, is_ready, templates_of, version_of
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, VersionRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn


class Failure(NamedTuple):
    group: TemplateGroup
    node: Node
    cause: str


def time_watched(state: State, name: str, current: Pass) -> float:
    """Returns for how long this leader has seen the trial at its present stage.

    Time in which no leader could learn of a failure proves nothing.
    """
    versions = app_versions.versions_of(state, name)
    if not versions or (version := versions[-1]).version.state != ON_TRIAL:
        return 0
    return current.elapsed(name, "trial", version.trial_started_at, version.came_up)


def judge(
    state: State,
    name: str,
    groups: Mapping[str, TemplateGroup],
    progress: AppProgress,
    watched: float,
    now: float,
) -> Txn:
    """Returns the trial's next step. That may change `progress`, which the caller then stores."""
    versions = app_versions.versions_of(state, name)
    if not versions or (versions[-1].version.state == STABLE and versions[-1].came_up):
        return Txn()
    app, version = state.apps[name], copy.copy(versions[-1])
    # An older replica would tell `up` that the version to which the app has returned is its own.
    may_revert = feature_gates.is_everywhere(state, "Template.update")
    fallback = app_versions.fallback(state, name) if may_revert else None
    counted = [one for one in groups.values() if one.count]
    tried = [one for one in counted if not fallback or _differs(one, app, fallback[1])]
    failures = (_failure(one, version, bool(fallback), watched, now) for one in tried)
    if version.version.state == ON_TRIAL and (failure := next(filter(None, failures), None)):
        target = fallback if failure.group.policy.revert else None
        return _fail(state, name, progress, failure, target, now)
    change = Txn()
    if any(one.history.crashed or _unhealthy(one, version, now) for one in tried):
        version.came_up = False
    elif counted and all(one.is_settled or _is_steady(one, now) for one in tried):
        version.came_up = True
    if version.came_up != versions[-1].came_up:
        watched = 0  # That time was spent at the stage before.
    has_lasted = version.came_up and watched >= crash_loops.STABLE_AFTER
    if version.version.state == FAILED and version.came_up:
        version.version.state, version.version.message = ON_TRIAL, ""
        progress.ClearField("failed_version")
    elif version.version.state == ON_TRIAL and (has_lasted or not tried):
        version.version.state = STABLE
        progress.ClearField("previous")
        if tried and fallback:
            message = f"Version {version.version.number} has passed its trial."
            change.report(Event(kind=EventKind.APP_UPDATE_PASSED, app=name, message=message))
    if version == versions[-1]:
        return change
    return change.include(app_versions.put_versions(state, name, app.id, [*versions[:-1], version]))


def _differs(group: TemplateGroup, app: AppRecord, before: AppRecord) -> bool:
    template = templates_of(before).get(group.name)
    return (
        template is None
        or version_of(before, template) != group.version
        or before.restarted_at_ms.get(group.name) != app.restarted_at_ms.get(group.name)
    )


def _unhealthy(group: TemplateGroup, version: VersionRecord, now: float) -> list[Node]:
    """Returns the nodes that are unhealthy, or were restarted for that in the last minute."""
    since = max(version.trial_started_at, now - crash_loops.STABLE_AFTER)
    return [
        one.node
        for one in (*group.current, *group.expiring)
        if one.node.reason == NodeReason.UNHEALTHY or one.keeping.restarted_unhealthy_at > since
    ]


def _failure(
    group: TemplateGroup, version: VersionRecord, is_update: bool, watched: float, now: float
) -> Failure | None:
    """Returns why the template fails the trial. A first version has all of a template's tries."""
    history = group.history
    # A node that was never ready has served nobody, so such a start gets its usual tries.
    if (history.given_up and not group.is_settled) or (
        is_update and (history.crashed or history.strikes >= crash_loops.MOST_FAILED_STARTS)
    ):
        return Failure(group, history.failure, crash_loops.failures_in_a_row(group))
    for node in _unhealthy(group, version, now) if is_update else ():
        said = node.message[:400] or "It was restarted."
        cause = f"The node {node.id} of the {group.title} became unhealthy: {said}"
        return Failure(group, node, cause)
    deadline = group.policy.deadline
    if version.came_up or group.is_settled or not 0 < deadline < watched:
        return None
    cause = (
        f"The {group.title} missed its deadline of {format_duration(deadline)}, "
        f"with {len(group.ready)} of {group.count} ready."
    )
    late = [node_state.to_public(one) for one in group.current if not is_ready(one)]
    node = late[0] if late else history.failure
    said = f" Its node {node.id}: {node.message[:400]}" if node.id else f" {history.refusal}"
    return Failure(group, node, cause + said.rstrip())


def _is_steady(group: TemplateGroup, now: float) -> bool:
    """Whether as much of it as the scheduler has room for has been up for a minute."""
    ages = [now - one.ready_at for one in group.ready]
    is_open = group.outdated or group.history.strikes or group.policy.deadline
    return not is_open and min(ages, default=0) >= crash_loops.STABLE_AFTER


def _fail(
    state: State,
    name: str,
    progress: AppProgress,
    failure: Failure,
    fallback: tuple[VersionRecord, AppRecord] | None,
    now: float,
) -> Txn:
    app, node = state.apps[name], failure.node
    *earlier, failed = map(copy.copy, app_versions.versions_of(state, name))
    number = failed.version.number
    if fallback:
        outcome = f"The app returns to version {fallback[0].version.number}."
    elif failure.group.history.given_up:
        outcome = crash_loops.outlook(failure.group)
    else:
        outcome = "The app keeps trying it."
    failed.came_up, failed.version.state = False, FAILED
    failed.version.node_id = node.id
    failed.version.message = crash_loops.with_log(
        f"Version {number} failed. {failure.cause} {outcome}", node
    )
    progress.failed_version, progress.settled = number, False
    versions, kinds = [*earlier, failed], [EventKind.APP_UPDATE_FAILED]
    if fallback:
        cause = f"revert to {fallback[0].version.number}"
        new = VersionRecord(version=pb.AppVersion(cause=cause), is_revert=True)
        app = app_versions.restored(app, progress, fallback[1])
        progress.counts_given[:] = app_versions.counts_still_given(progress, fallback[0])
        crash_loops.reset_all(progress, app)
        change = app_versions.begin(state, name, app, progress, versions, new, now)
        change.put(state.apps, name, app)
        kinds.append(EventKind.APP_REVERTED)
    else:
        change = app_versions.put_versions(state, name, app.id, versions)
    if progress.up:
        progress.up = AppProgress.UP_OVER
        kinds.append(EventKind.UP_FAILED)
    for kind in kinds:
        event = crash_loops.failure_event(node, kind, failed.version.message)
        event.app, event.template = name, failure.group.name
        change.report(event)
    return change
