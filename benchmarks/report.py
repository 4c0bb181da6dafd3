"""Keeps figures as JSON, and draws their ratios."""

import dataclasses
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure

_MET, _MISSED, _NO_TARGET = "#2a7ab0", "#d1552b", "#8c8c8c"


def record(folder: Path, row: str, machine: str, figures: Iterable[Figure]) -> None:
    """Replaces one row and keeps the others, so rows may be measured one at a time."""
    measured = {
        "machine": machine,
        "time": time.strftime("%FT%TZ", time.gmtime()),
        "figures": [
            {
                **dataclasses.asdict(one),
                "ratio": one.ratio if one.baseline else None,
                "met": one.met,
            }
            for one in figures
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    rows = {**_recorded(folder), row: measured}
    (folder / "figures.json").write_text(json.dumps(rows, indent=1) + "\n")


def draw(folder: Path) -> None:
    from matplotlib.figure import Figure as Chart

    figures = [one for row in _recorded(folder).values() for one in row["figures"] if one["ratio"]]
    chart = Chart(figsize=(11, 1 + 0.42 * len(figures)), layout="constrained")
    axes = chart.subplots()
    for line, one in enumerate(figures):
        ratio, target = one["ratio"], one["max_ratio"]
        colour = _MISSED if not one["met"] else _MET if target else _NO_TARGET
        bar = axes.barh(line, ratio - 1, left=1, height=0.6, color=colour)
        axes.bar_label(bar, [f"{ratio:.3g}x"], padding=4, fontsize=8)
        if target:
            axes.plot(target, line, "k|", markersize=16)
    labels = [f"{one['work']}\nagainst {one['against']}" for one in figures]
    axes.set_yticks(range(len(figures)), labels, fontsize=8)
    axes.set(xscale="log", xlim=(0.01, 100), ylim=(len(figures), -1))
    axes.set_xlabel("watchbill over the baseline; lower is better, and | is the target")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    chart.savefig(folder / "ratios.svg", metadata={"Date": None})


def _recorded(folder: Path) -> dict[str, Any]:
    file = folder / "figures.json"
    return dict(json.loads(file.read_text())) if file.exists() else {}
