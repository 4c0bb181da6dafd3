"""Groups an app's managed nodes by template, as a ReplicaSet groups pods."""

import copy
import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from watchbill._convert.template_fields import FIELDS
from watchbill._shared.placeholders import placeholders_in
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR, ROLE_WORKER, Role
from watchbill_server.model import node_state
from watchbill_server.model.nodes import template_of
from watchbill_server.model.requests import canonical, drop_exported
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, NodeRecord, TrackRecord
from watchbill_server.store.state import State

SUPERVISOR = ""
"""The name of the supervisor's group, which no worker template can have."""
_RESTART_NOTHING: list[Any] = [name for name, row in FIELDS.items() if not row.restarts]


@dataclass
class TemplateGroup:
    """One template, with its current, expiring and outdated nodes and its failure history."""

    name: str
    template: pb.Template
    version: str
    history: TrackRecord
    current: list[NodeRecord] = field(default_factory=list)
    expiring: list[NodeRecord] = field(default_factory=list)
    """Nodes so near their walltime that their successors are due. They run until it."""
    outdated: list[NodeRecord] = field(default_factory=list)

    @property
    def count(self) -> int:
        return self.template.count

    @property
    def role(self) -> Role.ValueType:
        return ROLE_SUPERVISOR if self.name == SUPERVISOR else ROLE_WORKER

    @property
    def title(self) -> str:
        return "supervisor" if self.name == SUPERVISOR else f"template {self.name}"

    @property
    def ready(self) -> list[NodeRecord]:
        return [one for one in (*self.current, *self.expiring) if is_ready(one)]

    @property
    def is_settled(self) -> bool:
        return not self.outdated and len(self.current) <= self.count <= len(self.ready)


def is_ready(record: NodeRecord) -> bool:
    return node_state.is_serving(record)


def needs_supervisor(template: pb.Template) -> bool:
    return "supervisor" in placeholders_in(template.command, template.env)


def templates_of(app: AppRecord) -> dict[str, pb.Template]:
    first = {SUPERVISOR: app.supervisor} if app.HasField("supervisor") else {}
    return first | {name: app.workers[name] for name in sorted(app.workers)}


def version_of(app: AppRecord, template: pb.Template) -> str:
    """Hashes what a running node depends on, which for `{supervisor}` includes that template."""
    parts = [template]
    if needs_supervisor(template):
        parts.append(app.supervisor)
    digest = hashlib.sha256()
    for part in map(copy.copy, parts):
        for name in _RESTART_NOTHING:
            part.ClearField(name)
        # No two shells have the same variables, and `up` from another must restart nothing.
        drop_exported(part)
        digest.update(canonical(part))
    return digest.hexdigest()[:16]


def groups_of(
    state: State, name: str, app: AppRecord, progress: AppProgress, now: float
) -> dict[str, TemplateGroup]:
    """Returns an app's groups, the supervisor's first. One whose template is gone has no count."""
    members = defaultdict(list)
    for row in state.managed_nodes_by_app[name].values():
        if not node_state.is_leaving(row.value):
            members[row.value.node.template].append(row.value)
    templates, groups = templates_of(app), {}
    for key in sorted({*templates, *members}):
        template = templates.get(key) or pb.Template()
        version, history = version_of(app, template), progress.templates.get(key)
        if not history or history.version != version:
            history = TrackRecord(version=version)
        group = groups[key] = TemplateGroup(key, template, version, history)
        for record in members[key]:
            if (record.keeping.app_id, record.keeping.version) != (app.id, version):
                group.outdated.append(record)
            elif _is_expiring(state, record, now):
                group.expiring.append(record)
            else:
                group.current.append(record)
    return groups


def successors_lead(walltime: float, took: float) -> float:
    """Returns how early to start a node's successor: about twice the time that it took itself."""
    return min(max(2 * took, min(walltime / 10, 300)), walltime / 2)


def _is_expiring(state: State, record: NodeRecord, now: float) -> bool:
    walltime = record.was_ready and template_of(state, record).walltime.ToMilliseconds() / 1000
    if not walltime:
        return False
    took = (
        record.first_ready_at or record.ready_at
    ) - record.node.created_at.ToMilliseconds() / 1000
    return now > record.started_at + walltime - successors_lead(walltime, took)
