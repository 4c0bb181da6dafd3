"""Tells which apps have fewer ready nodes than they want, and which nodes are outdated."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from watchbill.v1.node_pb2 import Node
from watchbill_server.model.template_groups import TemplateGroup, groups_of, is_ready
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import AppProgress
from watchbill_server.store.state import State

_MOST_NAMED = 5


class Counts(NamedTuple):
    """The nodes of one template. The supervisor's has no name."""

    app: str
    template: str
    wanted: int
    ready: int
    outdated: int

    @property
    def is_degraded(self) -> bool:
        return self.ready < self.wanted


def available(group: TemplateGroup) -> int:
    """Counts the nodes that take work, which outdated ones do too."""
    return len(group.ready) + sum(map(is_ready, group.outdated))


def explain_unhealthy(group: TemplateGroup) -> str:
    """Names one of the template's unhealthy nodes and its cause, if it has any."""
    for record in (*group.current, *group.expiring, *group.outdated):
        if record.node.reason == NodeReason.UNHEALTHY:
            return f"The node {record.node.id} is unhealthy. {record.node.message}"
    return ""


def counts(state: State, apps: Iterable[str], now: float) -> Iterator[Counts]:
    for app in sorted(apps):
        for group in _groups(state, app, now):
            yield Counts(app, group.name, group.count, available(group), len(group.outdated))


def warnings(state: State, sees: Callable[[str], bool], now: float) -> Iterator[str]:
    """Warns of the degraded apps that the caller sees."""
    apps = (app for app in state.apps.rows if sees(app) and not _is_settled(state, app))
    degraded = [one for one in counts(state, apps, now) if one.is_degraded]
    for one in degraded[:_MOST_NAMED]:
        whose = f"template {one.template}" if one.template else "supervisor"
        yield (
            f"The app {one.app} is degraded: its {whose} has {one.ready} of {one.wanted} nodes "
            f"ready. See `watchbill describe --app {one.app}`."
        )
    if more := len(degraded[_MOST_NAMED:]):
        yield f"So are {more} more templates. See `watchbill apps`."


def mark_outdated(state: State, nodes: Iterable[Node], now: float) -> None:
    kept = [node for node in nodes if node.kept]
    apps = (app for app in {node.app for node in kept} if not _is_settled(state, app))
    groups = (group for app in apps for group in _groups(state, app, now))
    outdated = {record.node.id for group in groups for record in group.outdated}
    for node in kept:
        node.outdated = node.id in outdated


def _is_settled(state: State, app: str) -> bool:
    """Whether the app has all its nodes and no others, so that they need not be gone through."""
    return bool((progress := state.app_progress.get(app)) and progress.settled)


def _groups(state: State, name: str, now: float) -> Iterable[TemplateGroup]:
    if (app := state.apps.get(name)) is None:
        return ()
    return groups_of(state, name, app, state.app_progress.get(name) or AppProgress(), now).values()
