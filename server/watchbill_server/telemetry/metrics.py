"""Defines a replica's Prometheus metrics. Their names and labels are public.

No label takes its value from a caller, so the number of series is bounded by the config.
"""

import contextlib
from typing import Any

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()

CALLS = Counter("watchbill_calls", "gRPC calls begun.", ["method"], registry=REGISTRY)
CALL_ERRORS = Counter(
    "watchbill_call_errors",
    "gRPC calls that the service ended with an error.",
    ["method", "code"],
    registry=REGISTRY,
)
NODE_FAILURES = Counter(
    "watchbill_node_failures", "Nodes that failed.", ["queue", "reason"], registry=REGISTRY
)
LOOP_ERRORS = Counter(
    "watchbill_loop_errors", "Failed steps of a background loop.", ["loop"], registry=REGISTRY
)
LOOP_FAILING = Gauge(
    "watchbill_loop_failing", "1 while a loop keeps failing.", ["loop"], registry=REGISTRY
)
TIME_TO_READY = Histogram(
    "watchbill_node_time_to_ready_seconds",
    "From a node's request until its first incarnation is ready.",
    ["queue"],
    buckets=(0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 14400),
    registry=REGISTRY,
)
SCHEDULER_DURATION = Histogram(
    "watchbill_scheduler_duration_seconds",
    "Calls to a cluster's scheduler.",
    ["cluster", "operation", "outcome"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
    registry=REGISTRY,
)
_ETCD = Histogram(
    "watchbill_store_duration_seconds",
    "Calls to etcd.",
    ["operation"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
    registry=REGISTRY,
)
_ETCD_TIMERS = {"RangeRequest": _ETCD.labels("read"), "TxnRequest": _ETCD.labels("write")}


def timing_etcd(request: object) -> contextlib.AbstractContextManager[Any]:
    timer = _ETCD_TIMERS.get(type(request).__name__)
    return timer.time() if timer else contextlib.nullcontext()
