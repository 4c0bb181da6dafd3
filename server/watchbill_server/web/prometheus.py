"""Serves /metrics and /discovery/prometheus."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product

from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse, Response

from watchbill.v1 import member_pb2 as pb
from watchbill_server.api.watches import Watches
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership import queries
from watchbill_server.model import app_health
from watchbill_server.store.member_keys import ROLE_NAMES, ROLES, STATES, member_key
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.telemetry import metrics
from watchbill_server.web import app_metrics
from watchbill_server.web.auth import HttpCall
from watchbill_server.web.node_summary import STATE_NAMES, NodeSummary


class _Scrape(Collector):
    """The metrics that one caller sees."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


class Prometheus:
    def __init__(
        self, store: Store, replica_lease: ReplicaLease, watches: Watches, summary: NodeSummary
    ) -> None:
        self._store = store
        self._state = store.state
        self._replica_lease = replica_lease
        self._watches = watches
        self._summary = summary

    async def metrics(self, call: HttpCall) -> Response:
        encode, media_type = choose_encoder(call.request.headers.get("accept", ""))
        apps = filter(call.caller.sees, self._state.apps.rows)
        counts = app_health.counts(self._state, apps, time.time())
        scrape = _Scrape([*self._of_service(), *app_metrics.gauges(counts)])
        return Response(encode(scrape), media_type=media_type)

    async def targets(self, call: HttpCall) -> Response:
        """Lists members as scrape targets, or fails while the list may be incomplete.

        Prometheus keeps its last list on an error, and would drop every target on a `[]`.
        """
        state, app, roles = self._state, call.app(), call.roles()
        self._replica_lease.require_healthy()
        await self._store.sync()
        groups = (*state.members_by_group.groups, *state.sessions_by_group.groups)
        apps = {app} if app else {name for name, _ in groups}
        if any(queries.is_incomplete(state, name, roles) for name in apps):
            raise ServiceError(
                Reason.STORE_UNAVAILABLE,
                "Members are on their way back from a replica that ended. Ask again shortly.",
            )
        rows = (row for name in apps for row in queries.member_rows(state, name, roles))
        members = (
            queries.member_at(state, key) for key in sorted({member_key(r.value) for r in rows})
        )
        return JSONResponse(
            [_target(one) for one in members if one and one.state == pb.MEMBER_STATE_READY]
        )

    def _of_service(self) -> Iterator[Metric]:
        yield metrics.STORE_HEALTHY.family(self._replica_lease.healthy)
        yield metrics.WATCHES.family(self._watches.count)
        yield self._members()
        yield self._nodes()
        yield from metrics.REGISTRY.collect()

    def _members(self) -> Metric:
        gauge = metrics.MEMBERS.family()
        members = (row.value for row in self._state.members.rows.values())
        counts = Counter((member.role, member.state) for member in members)
        for role, state in product(ROLES, STATES):
            gauge.add_metric([role, state], counts[ROLES[role], STATES[state]])
        return gauge

    def _nodes(self) -> Metric:
        gauge = metrics.NODES.family()
        queues = (
            f"{row.id}/{queue}"
            for row in self._state.clusters.rows.values()
            for queue in row.value.queues
        )
        counts = Counter(dict.fromkeys(product(queues, STATE_NAMES.values()), 0))
        for condition, rows in self._summary.groups().items():
            counts[condition.queue, condition.state] += len(rows)
        for labels, count in sorted(counts.items()):
            gauge.add_metric(labels, count)
        return gauge


def _target(member: pb.Member) -> dict[str, object]:
    """Builds a target. Labels get the discovery prefix, so none can change what is scraped."""
    labels = {"app": member.app, "role": ROLE_NAMES[member.role], "node_id": member.node_id}
    for name, value in sorted(member.labels.items()):
        labels[f"label_{re.sub('[^A-Za-z0-9_]', '_', name)}"] = value
    return {
        "targets": [member.address],
        "labels": {f"__meta_watchbill_{name}": value for name, value in labels.items() if value},
    }
