"""Groups an app's managed nodes by template, as a ReplicaSet groups pods."""

import copy
import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from watchbill._convert.template_fields import FIELDS
from watchbill._shared.placeholders import placeholders_in
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR, ROLE_WORKER, Role
from watchbill_server.model import handovers, node_state, supervisors
from watchbill_server.model.requests import canonical, drop_exported
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, NodeRecord, TrackRecord
from watchbill_server.store.state import State

SUPERVISOR = ""
"""The name of the supervisor's group, which no worker template can have."""
_RESTART_NOTHING: list[Any] = [name for name, row in FIELDS.items() if not row.restarts]
_MIN_HEALTHY = 2.0
_SHARE_AT_A_TIME = 4


class Policy(NamedTuple):
    """A template's `update`, with its defaults. A deadline of 0 is none."""

    min_healthy: float
    deadline: float
    at_a_time: int
    stop_first: bool
    revert: bool


@dataclass
class TemplateGroup:
    """One template, with its current, expiring and outdated nodes and its failure history."""

    name: str
    template: pb.Template
    version: str
    history: TrackRecord
    current: list[NodeRecord] = field(default_factory=list)
    expiring: list[NodeRecord] = field(default_factory=list)
    """Nodes so near their walltime that their successors are due."""
    outdated: list[NodeRecord] = field(default_factory=list)
    previous: "TemplateGroup | None" = None
    """During an update, the template as it last worked, with those of the outdated that run it."""
    restarted_at_ms: int = 0
    watched_since: float = 0
    """During an update, since when a leader could have learnt of a node's failure."""
    expiries: dict[str, handovers.Expiry] = field(default_factory=dict)
    """Those of the nodes whose successors are due, outdated ones too, by id."""

    @property
    def lasting_outdated(self) -> list[NodeRecord]:
        """The outdated nodes whose successors are not yet due."""
        return [one for one in self.outdated if one.node.id not in self.expiries]

    @property
    def hands_over(self) -> bool:
        """Whether an expiring node stops once its successor is ready, rather than at its end."""
        return self.template.HasField("drain") or self.template.HasField("replace_ahead")

    def has_served_its_time(self, record: NodeRecord) -> bool:
        """Whether it lasted until its handover, which is all that a short walltime can prove."""
        return self.hands_over and record.node.id in self.expiries

    @property
    def policy(self) -> Policy:
        given = self.template.update
        min_healthy = given.min_healthy.ToMilliseconds() / 1000
        return Policy(
            min_healthy=min_healthy if given.HasField("min_healthy") else _MIN_HEALTHY,
            deadline=given.deadline.ToMilliseconds() / 1000,
            at_a_time=given.at_a_time or math.ceil(self.count / _SHARE_AT_A_TIME),
            stop_first=given.stop_first
            if given.HasField("stop_first")
            else bool(self.template.port),
            revert=given.revert or not given.HasField("revert"),
        )

    def runs(self, record: NodeRecord) -> bool:
        """Whether the node was started from this form of the template, since its last restart."""
        is_recent = record.node.created_at.ToMilliseconds() >= self.restarted_at_ms
        return is_recent and record.keeping.version == self.version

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


def without_surroundings(template: pb.Template) -> pb.Template:
    """Returns a template less what `up` takes from its shell, since no two shells are alike."""
    bare = copy.copy(template)
    bare.ClearField("preferred_cwd")
    drop_exported(bare)
    return bare


def version_of(app: AppRecord, template: pb.Template) -> str:
    """Hashes what a running node depends on, which for `{supervisor}` includes that template."""
    parts = [template]
    if needs_supervisor(template):
        parts.append(app.supervisor)
    digest = hashlib.sha256()
    for part in map(without_surroundings, parts):
        for name in _RESTART_NOTHING:
            part.ClearField(name)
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
        group.restarted_at_ms = app.restarted_at_ms.get(key, 0)
        leader = groups.get(SUPERVISOR)
        # Until every supervisor is ready, one may yet come back at the address that it had.
        is_led = leader and 0 < leader.count <= len(leader.ready)
        addresses = supervisors.present_addresses(state, name) if is_led else set()
        for record in members[key]:
            given = record.keeping.supervisor
            lost_supervisor = is_led and given and given not in addresses
            expiry = handovers.expiry_of(state, record, template)
            if expiry and now > expiry.successor_due_at:
                group.expiries[record.node.id] = expiry
            if record.keeping.app_id != app.id or not group.runs(record) or lost_supervisor:
                group.outdated.append(record)
            elif record.node.id in group.expiries:
                group.expiring.append(record)
            else:
                group.current.append(record)
    return groups
