"""The troubleshooting page quotes what the product says."""

import ast
import re
from pathlib import Path

import pytest

from tests.support import run_cli

pytestmark = pytest.mark.manual

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/troubleshooting.md").read_text()
QUOTES = [
    row.split("|")[1].strip()
    for rows in re.findall(r"^\| message \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    for row in rows.splitlines()
]


def texts_of(node):
    """Its strings, less docstrings, with `…` for each value in an f-string."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in parts)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from texts_of(child)


def test_every_quote_is_in_the_source():
    files = [*(ROOT / "client").rglob("*.py"), *(ROOT / "server").rglob("*.py")]
    source = "\0".join(text for file in files for text in texts_of(ast.parse(file.read_text())))
    assert len(QUOTES) > 40
    assert [quote for quote in QUOTES if quote not in source] == []


@pytest.mark.parametrize(
    ("quote", "words"),
    [
        ("queue: there is no queue …", ["--queue", "nowhere", "--", "true"]),
        ("… was not found on …; install it there", ["--", "nonesuch"]),
        ("give the program and each argument separately", ["--", "sleep 1"]),
        ("… to accept connections", ["--timeout=5s", "--ready=tcp", "--", "sleep", "60"]),
        ("so the command was not run; see its log", ["--setup=false", "--", "true"]),
        ("pack: no pool gets hosts from …", ["--pack", "--", "true"]),
    ],
)
def test_a_mistake_in_a_request_leads_to_its_row(service, app, quote, words):
    said = run_cli(service, "request", app, *words, check=False).stderr
    assert quote in QUOTES
    assert re.search(".+".join(map(re.escape, quote.split("…"))), said), said
