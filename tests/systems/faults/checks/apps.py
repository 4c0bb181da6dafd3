"""Checks of apps against the process table. Each yields its violations, as sentences."""

import math
from collections import defaultdict

from tests.systems.faults import commands
from tests.systems.faults.app_traffic import STEPS
from tests.systems.faults.checks.common import began, during, grouped, losses, took

_MOST = max(count for _, _, count in STEPS)
_MARK_DELAY = 10
"""Seconds that a command may take from being ready to being seen, on a busy machine."""


def each_step_once(history):
    """A count starts no more commands than it needs, and an `up` makes one version."""
    for app, starts in _starts(history).items():
        if _spoiled_at(history, app) == math.inf:
            for request_id, same in grouped(starts, "request_id").items():
                if len(same) > _MOST:
                    yield f"{request_id} started {len(same)} times, for a count of {_MOST}"
    for call in history.results("get_versions"):
        causes = [version.cause for version in call.result]
        if causes != ["up", "up"] and _spoiled_at(history, call.app) > call.until:
            yield f"two calls of up made these versions of {call.app}: {causes}"


def counts(history):
    """From a step's answer until the next step, the app has its count of its version."""
    ends, starts = {event.pid: event.at for event in history("ended")}, _starts(history)
    for app, calls in grouped(history("app_step"), "app").items():
        spoiled = _spoiled_at(history, app)
        for call in (call for call in calls if call.until < spoiled):
            if call.error:
                yield f"a step of an app failed through no fault of its own: {call}"
                continue
            following = min((one.at for one in calls if one.step > call.step), default=None)
            if following and following < spoiled:
                running = [
                    start
                    for start in starts[app]
                    if start.request_id == f"kept-{app}-{call.version}"
                    and start.at < following + _MARK_DELAY
                    and ends.get(start.pid, math.inf) > following
                ]
                if len(running) < call.count:
                    yield f"{app} had {len(running)} commands of its count of {call.count}: {call}"


def down_leaves_nothing(history):
    last_seen = {event.pid: event.last_seen for event in history("ended")}
    starts = _starts(history)
    for call in history.results("app_step"):
        for start in starts[call.app] if call.count == 0 else ():
            if last_seen.get(start.pid, 0) > call.until:
                yield f"{start.request_id} ran on after its app was down"


def _starts(history):
    starts = defaultdict(list)
    for start in history("started"):
        if commands.kind_of(start.request_id) == "kept":
            starts[start.request_id.split("-")[1]].append(start)
    return starts


def _spoiled_at(history, app):
    """When a fault first took one of its jobs, which rightly fails a version on trial."""
    updates = (event.result for event in history("app_nodes") if event.app == app)
    jobs = {node.job_id for update in updates for node in update.nodes}
    starts = _starts(history)[app]
    lost = [x for x in losses(history) if x.job_id in jobs or any(took(x, one) for one in starts)]
    # Jobs that start without the shared folder fail, and three of them fail the step.
    for call in history("app_step"):
        if call.app == app and call.error:
            lost += during(history("folder_lost"), call.at, call.until)
    return min(map(began, lost), default=math.inf)
