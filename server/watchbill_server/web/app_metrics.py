"""Builds the metrics of apps' nodes, whose labels users choose."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from watchbill_server import limits
from watchbill_server.model.app_health import Counts

_GAUGES = {
    "wanted": "Nodes that a template is to keep up.",
    "ready": "Its nodes that are ready, outdated ones too.",
    "outdated": "Its nodes that are yet to be replaced.",
}
_OTHER = "(other)"


def gauges(counts: Iterable[Counts]) -> Iterator[Metric]:
    """Labels the degraded templates first. Past the limit, the rest are added up."""
    ordered = sorted(counts, key=lambda one: not one.is_degraded)
    named, rest = ordered[: limits.TEMPLATES_IN_METRICS], ordered[limits.TEMPLATES_IN_METRICS :]
    for name, meaning in _GAUGES.items():
        gauge = GaugeMetricFamily(
            f"watchbill_app_nodes_{name}", meaning, labels=["app", "template"]
        )
        for one in named:
            gauge.add_metric([one.app, one.template or "(supervisor)"], getattr(one, name))
        if rest:
            gauge.add_metric([_OTHER, _OTHER], sum(getattr(one, name) for one in rest))
        yield gauge
