"""Builds the metrics of apps' nodes, whose labels users choose."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import Metric

from watchbill_server import limits
from watchbill_server.model.app_health import Counts
from watchbill_server.telemetry import metrics

_OTHER = "(other)"


def gauges(counts: Iterable[Counts]) -> Iterator[Metric]:
    """Labels the degraded templates first. Past the limit, the rest are added up."""
    ordered = sorted(counts, key=lambda one: not one.is_degraded)
    named, rest = ordered[: limits.TEMPLATES_IN_METRICS], ordered[limits.TEMPLATES_IN_METRICS :]
    for name, declared in metrics.APP_NODES.items():
        gauge = declared.family()
        for one in named:
            gauge.add_metric([one.app, one.template or "(supervisor)"], getattr(one, name))
        if rest:
            gauge.add_metric([_OTHER, _OTHER], sum(getattr(one, name) for one in rest))
        yield gauge
