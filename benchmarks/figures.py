"""What a row reports, and how that is shown."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table


@dataclass(frozen=True)
class Figure:
    """Lower is better. Targets apply to medians."""

    work: str
    unit: str
    ours: Sequence[float]
    baseline: Sequence[float] = ()
    against: str = ""
    """What the baseline is."""
    max_ratio: float | None = None
    max_value: float | None = None

    @property
    def ratio(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.baseline)

    @property
    def met(self) -> bool:
        return (self.max_ratio is None or self.ratio <= self.max_ratio) and (
            self.max_value is None or statistics.median(self.ours) <= self.max_value
        )


def table(figures: Iterable[Figure]) -> Table:
    headings = ("work", "watchbill", "baseline", "baseline is", "ratio", "target", "result")
    shown = Table(*headings, box=box.MARKDOWN)
    for figure in figures:
        target = _target(figure)
        shown.add_row(
            figure.work,
            _summary(figure.ours, figure.unit),
            _summary(figure.baseline, figure.unit),
            figure.against,
            f"{figure.ratio:.3g}x" if figure.baseline else "",
            target,
            target and ("met" if figure.met else "MISSED"),
        )
    return shown


def _target(figure: Figure) -> str:
    targets = ((figure.max_ratio, "x"), (figure.max_value, f" {figure.unit}"))
    return ", ".join(f"{limit:g}{unit}" for limit, unit in targets if limit is not None)


def _summary(samples: Sequence[float], unit: str) -> str:
    if not samples:
        return ""
    spread = f" ({_number(min(samples))}-{_number(max(samples))})" if len(samples) > 1 else ""
    return f"{_number(statistics.median(samples))} {unit}{spread}"


def _number(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:.0f}"
