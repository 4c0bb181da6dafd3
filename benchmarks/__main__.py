"""Runs the rows, and prints their figures."""

import importlib
import os
import pkgutil
import platform
import signal
import subprocess
import sys
import tempfile
import traceback
from importlib.metadata import version
from pathlib import Path

import click
from rich.console import Console

from benchmarks import report, rows
from benchmarks.figures import Figure, table
from benchmarks.harness import Bench

_ROWS = [row.name for row in pkgutil.iter_modules(rows.__path__) if not row.name.startswith("_")]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_ROWS), metavar="[ROW]...")
@click.option("--runs", type=click.IntRange(min=1), help="Instead of each row's own number.")
@click.option("--out", type=Path, default="build/bench", help="The folder for JSON and the chart.")
def main(names: tuple[str, ...], runs: int | None, out: Path) -> None:
    """Measure the named rows, or all. Exits with 1 if a row fails or misses its target."""
    # Users have bytecode caches, so every process that a row starts gets them too.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that rows clean up.
    machine = (
        f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f}"
        f", Python {platform.python_version()}, grpcio {version('grpcio')}"
    )
    click.echo(machine)
    figures: list[Figure] = []
    failed = []
    for name in names or _ROWS:
        click.echo(f"Measuring {name}", err=True)
        try:
            measured = _measure(name, runs)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        else:
            figures += measured
            report.record(out, name, machine, measured)
    Console(width=None if sys.stdout.isatty() else 1000, markup=False).print(table(figures))
    click.echo("Medians, with the least and the most in brackets.")
    if figures:
        report.draw(out)
        click.echo(f"Every sample and a chart are in {out}")
    if failed:
        raise click.ClickException(f"these rows failed: {', '.join(failed)}")
    sys.exit(0 if all(figure.met for figure in figures) else 1)


def _measure(name: str, runs: int | None) -> list[Figure]:
    row = importlib.import_module(f"{rows.__name__}.{name}")
    if needs := getattr(row, "NEEDS", ()):
        subprocess.run(["make", "--silent", *needs], cwd=Path(__file__).parents[1], check=True)
    with tempfile.TemporaryDirectory(prefix="watchbill-bench-") as folder:
        return list(row.measure(Bench(Path(folder), runs)))


if __name__ == "__main__":
    main()
