"""Builds commands whose variables are replaced on the node's host. Nothing here does I/O.

In a word, `$NAME` and `${NAME}` are variables, and a NUL is a `$` that is only text.
"""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

from watchbill._convert import arguments

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def literal(text: str) -> str:
    return text.replace("$", "\0")


def split_arguments(value: object) -> list[str]:
    """Splits items into words, since dask-jobqueue's users write "--resources GPU=1".

    An item that holds only a value stays one word. Only a preload script could take its parts.
    """
    items = arguments.shell_lines(value)
    if not any("--preload" in item for item in items):
        items = [one if re.search(r"""(^|\s)-|['"\\]""", one) else f'"{one}"' for one in items]
    return _split(" ".join(items))


def variables_in(words: Iterable[str]) -> list[str]:
    return sorted({bare or braced for word in words for bare, braced in _VARIABLE.findall(word)})


def quoted(word: str) -> str:
    """Quotes a word for a shell, which replaces only the variables that are set."""
    return _with_variables(word, '"${{{name}-"\\{text}"}}"')


def expanded_path(path: str) -> str:
    """Quotes a path for a shell, which expands only `~` and variables. An unset one fails."""
    return _with_variables(re.sub(r"^~(?=/|$)", "${HOME}", path), '"${{{name}:?}}"')


def command(program: str, words: Sequence[str]) -> list[str]:
    """Returns a command, which goes through a shell only if it needs one.

    A `program` that names no file on the node's host is split into words.
    """
    parts = [program]
    if program != sys.executable and re.search(r"\s", program):
        with contextlib.suppress(ValueError):
            parts = _split(program)
    if parts == [program] and not variables_in(words):
        return [program, *(word.replace("\0", "$") for word in words)]
    lines = [f"set -- {shlex.quote(program)}"]
    if parts != [program]:
        lines.append(f'command -v "$1" >/dev/null || set -- {" ".join(map(quoted, parts))}')
    lines.append(f'exec "$@" {" ".join(map(quoted, words))}')
    return ["/bin/sh", "-c", "; ".join(lines)]


def _split(line: str) -> list[str]:
    """Splits as a shell would. A `$` after a backslash or in single quotes stays text."""
    return shlex.split(_QUOTED.sub(lambda m: m[0] if m[0][0] == '"' else literal(m[0]), line))


def _with_variables(word: str, template: str) -> str:
    pieces, start = [], 0
    for match in _VARIABLE.finditer(word):
        pieces.append(shlex.quote(word[start : match.start()]))
        pieces.append(template.format(name=match[1] or match[2], text=match[0]))
        start = match.end()
    return "".join([*pieces, shlex.quote(word[start:])]).replace("\0", "$")
