"""Reads the commands and tables of docs/protocol.md, so that the tests run what it says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
TEXT = (ROOT / "docs/protocol.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)


def table(*columns, text=TEXT):
    """The rows of the table that has these columns, without their backticks."""
    heading = re.escape(f"| {' | '.join(columns)} |")
    [rows] = re.findall(rf"^{heading}\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows.splitlines()]


def example_commands(language):
    """How to build an example, and how to run it, without the address."""
    rows = table("folder", "needs", "build", "run")
    [(build, run)] = [row[2:] for row in rows if f"[examples/{language}]" in row[0]]
    return build, run.split()[:-1]
