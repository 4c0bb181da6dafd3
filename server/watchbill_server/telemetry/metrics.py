"""Defines a replica's Prometheus metrics. Their names and labels are public.

Scrape `/metrics` on every replica, as [Monitoring](docs/monitoring.md) shows. A metric whose
meaning starts with "Service-wide" is reported whole by each replica, so combine it with `max`, not
`sum`. The others are the replica's own. Counters and histograms start at 0 when the replica does.

Only `app` and `template` take their values from users, so the config bounds the number of all other
series. Past the [limit](docs/reference/limits.md) on templates, degraded ones keep their labels,
and the rest are added up as `(other)`. A token for one app gets no other app's series.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()


class ScrapedGauge(NamedTuple):
    """A gauge whose values are worked out at each scrape."""

    name: str
    help: str
    labels: Sequence[str] = ()

    def family(self, value: float | None = None) -> GaugeMetricFamily:
        return GaugeMetricFamily(self.name, self.help, value, self.labels or None)


STORE_HEALTHY = ScrapedGauge("watchbill_store_healthy", "1 while this replica can reach etcd.")
WATCHES = ScrapedGauge("watchbill_watches", "Watches open on this replica.")
MEMBERS = ScrapedGauge("watchbill_members", "Service-wide: members of all apps.", ["role", "state"])
NODES = ScrapedGauge(
    "watchbill_nodes", "Service-wide: nodes on record, ended ones too.", ["queue", "state"]
)
APP_NODES = {
    "wanted": ScrapedGauge(
        "watchbill_app_nodes_wanted",
        "Service-wide: a template's count. The supervisor's template is named (supervisor).",
        ["app", "template"],
    ),
    "ready": ScrapedGauge(
        "watchbill_app_nodes_ready",
        "Service-wide: a template's nodes that are ready, outdated ones too.",
        ["app", "template"],
    ),
    "outdated": ScrapedGauge(
        "watchbill_app_nodes_outdated",
        "Service-wide: a template's nodes that an update has yet to replace.",
        ["app", "template"],
    ),
}
CALLS = Counter("watchbill_calls", "gRPC calls begun.", ["method"], registry=REGISTRY)
CALL_ERRORS = Counter(
    "watchbill_call_errors",
    "gRPC calls that the service ended with an error.",
    ["method", "code"],
    registry=REGISTRY,
)
NODE_FAILURES = Counter(
    "watchbill_node_failures",
    "Service-wide: nodes that failed.",
    ["queue", "reason"],
    registry=REGISTRY,
)
LOOP_ERRORS = Counter(
    "watchbill_loop_errors", "Failed steps of a background loop.", ["loop"], registry=REGISTRY
)
LOOP_FAILING = Gauge(
    "watchbill_loop_failing",
    "1 while a background loop keeps failing. It appears when that first happens.",
    ["loop"],
    registry=REGISTRY,
)
TIME_TO_READY = Histogram(
    "watchbill_node_time_to_ready_seconds",
    "Service-wide: the time from a node's request until it is first ready.",
    ["queue"],
    buckets=(0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 14400),
    registry=REGISTRY,
)
SCHEDULER_DURATION = Histogram(
    "watchbill_scheduler_duration_seconds",
    "Calls to a scheduler. The operation is submit, observe or cancel; the outcome, ok or error.",
    ["cluster", "operation", "outcome"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
    registry=REGISTRY,
)
_ETCD = Histogram(
    "watchbill_store_duration_seconds",
    "Calls to etcd. The operation is read or write.",
    ["operation"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
    registry=REGISTRY,
)
_ETCD_TIMERS = {"RangeRequest": _ETCD.labels("read"), "TxnRequest": _ETCD.labels("write")}


def timing_etcd(request: object) -> contextlib.AbstractContextManager[Any]:
    timer = _ETCD_TIMERS.get(type(request).__name__)
    return timer.time() if timer else contextlib.nullcontext()
