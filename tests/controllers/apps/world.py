"""The app controller against a store in memory, with nodes that do what their `env` says.

A node is ready a second after it is asked for. With CRASH it exits so many seconds later, with
SICK it fails its health checks then, and with RESTARTS too it is restarted for that at once. With
BROKEN it never becomes ready, and with QUEUED it never starts.
"""

import itertools

from tests.controllers.cluster.world import World
from watchbill._convert.template_fields import template_fields
from watchbill.runner.v1.runner_pb2 import PHASE_READY, Report
from watchbill.v1.app_pb2 import App, HealthCheck, Template
from watchbill_server.api import apps
from watchbill_server.controllers import request_expiry
from watchbill_server.controllers.apps import reconcile
from watchbill_server.model import app_versions, node_health, node_reports, node_state
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.operations import app_rollouts, app_updates
from watchbill_server.records.records_pb2 import Cause, ReplicaRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.tables import Txn
from watchbill_server.util.timers import ConditionTimers

APP = "shop"
ORPHAN_GRACE = 100


class AppWorld(World):
    def __init__(self):
        self.events = []
        super().__init__(limit=1000)
        self.outage = False
        """While set, every node exits."""
        self.fewest_ready, self.most_running = 1000, 0
        self._ports = itertools.count(2000)
        self.set_replica("r", feature_gates.OF_REPLICAS)

    def set_replica(self, name, features):
        record = ReplicaRecord(replica={"features": features}, clusters={"c": "f"})
        self.commit(Txn().put(self.state.replicas, name, record))

    def commit(self, change):
        if done := super().commit(change):
            self.events += change.events
        return done

    def up(self, version, supervisor=None, *, env=(), **options):
        worker = {"command": ["work"], "env": {"V": version, **dict(env)}, **options}
        given = App(
            workers={"default": Template(**template_fields(worker))},
            supervisor=supervisor and Template(**template_fields(supervisor)),
        )
        self.record(app_rollouts.applied(self.state, APP, apps._checked_app(given)))

    def record(self, wanted):
        self.now += 0.01
        request_id = str(next(self._numbers))
        assert self.commit(app_rollouts.record(self.state, APP, wanted, request_id, self.now))
        self.fewest_ready, self.most_running = 1000, 0

    def scale(self, count):
        assert self.commit(app_updates.scale(self.state, APP, "", count, None))

    def run(self, seconds, tick=1, are_frozen=False):
        for _ in range(round(seconds / tick)):
            self.now += tick
            for record in () if are_frozen else self.live_nodes():
                self._live(record)
            self._reconcile()
            self.fewest_ready = min(self.fewest_ready, len(self.serving()))
            running = [one for one in self.live_nodes() if one.node.template]
            self.most_running = max(self.most_running, len(running))

    def lose_the_leader(self, seconds):
        self.now += seconds
        self.timers = ConditionTimers()

    def workers(self):
        return [one for one in self.live_nodes() if one.node.template]

    def supervisors(self):
        return [one for one in self.live_nodes() if not one.node.template]

    def serving(self):
        """The version of each healthy worker."""
        ready = (one for one in self.workers() if one.node.state == node_state.READY)
        return sorted(template_of(self.state, one).env["V"] for one in ready if not one.node.reason)

    def versions(self):
        return [one.version for one in app_versions.versions_of(self.state, APP)]

    def kinds(self):
        return [event.kind for event in self.events if not event.kind.startswith("node_")]

    def end(self, record, reason="exited"):
        cause = Cause(reason=reason, message="It ended.")
        self._write(node_state.end(record, cause, self.now, 1))

    def _write(self, record):
        assert self.commit(write_node(self.state, record))

    def _live(self, record):
        node, env = record.node, template_of(self.state, record).env
        age = self.now - record.ready_at
        if node.state == node_state.STOPPING:
            self.end(record, node.reason)
        elif node.state == node_state.PENDING and "QUEUED" not in env:
            submitted = node_state.submit(record, "job", self.now)
            claimed = node_state.claim(submitted, "runner", "host", "1", self.now)
            if "BROKEN" in env or self.outage:
                self.end(claimed, "exited_before_ready")
                return
            address = record.given_address or f"host:{next(self._ports)}"
            report = Report(incarnation=1, pid=7, phase=PHASE_READY, address=address)
            assert self.commit(node_reports.apply_report(self.state, claimed, report, "", self.now))
        elif node.state == node_state.STARTING:
            report = Report(incarnation=node.incarnation, pid=8, phase=PHASE_READY)
            assert self.commit(node_reports.apply_report(self.state, record, report, "", self.now))
        elif node.state == node_state.READY:
            if self.outage or age >= float(env.get("CRASH", "inf")):
                self.end(record)
            elif age >= float(env.get("SICK", "inf")):
                health = HealthCheck(unlist_after=1, restart_after=int("RESTARTS" in env))
                report = Report(incarnation=node.incarnation, failed_checks=1)
                sick = node_health.after_report(record, health, report, self.now)
                self._write(node_health.restart_if_due(sick, health, report, self.now) or sick)

    def _reconcile(self):
        for _ in range(30):
            self.timers.start_pass(self.now, healthy_since=0)
            current = Pass({APP}, self.now, self.timers)
            changes = [
                *reconcile.reconcile(self.state, "c/q", current),
                *request_expiry.reconcile(self.state, ORPHAN_GRACE, current),
            ]
            if not [self.commit(change) for change in changes if change.writes]:
                return
        raise AssertionError("the controller does not come to rest")
