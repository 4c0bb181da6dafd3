"""Fills placeholders and parses readiness checks. For the runner too: standard library only."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

BARE = (
    "host",
    "port",
    "address",
    "node_id",
    "cpu",
    "memory_bytes",
    "gpus",
    "rank",
    "size",
    "supervisor",
    "leader_host",
    "leader_port",
)
"""Those that a command may also spell as `{name}`. This never grows: `{index}` stays as typed."""
PLACEHOLDERS = (*BARE, "app", "index", "job_id", "local_rank", "local_size", "attempt")
"""Each is spelled `{wb:name}`."""
_IN_TEXT = frozenset(f"wb:{name}" for name in PLACEHOLDERS)
_IN_COMMAND = _IN_TEXT.union(BARE)
# Any name, since a pattern that lists them is slow to compile, and each runner would.
_BRACED = re.compile(r"(?<!\$)(?:\{(?P<escaped>\{[a-z_:]+\})\}|\{(?P<name>[a-z_:]+)\})")
_OWN_URL = re.compile(r"^(?:(?=/)|(?i:http)://(?:\{(wb:)?address}|\{(wb:)?host}:\{(wb:)?port}))")
"""What may stand for `http:` before a path."""


def placeholders_in(command: Iterable[str], env: Mapping[str, str] | None = None) -> set[str]:
    """Returns the names of those that would be replaced, in either spelling."""
    return _names(_IN_COMMAND, command) | _names(_IN_TEXT, (env or {}).values())


def prefixed_in(texts: Iterable[str]) -> set[str]:
    """Returns each `{wb:name}` in the texts, as spelled. An escaped one counts too."""
    return {match["escaped"] or match[0] for match in _matches(_IN_TEXT, texts)}


def fill_placeholders(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Replaces each `{name}` and `{wb:name}` that has a value.

    `{{port}}` gives `{port}`, and `${port}` stays.
    """
    return [_fill(_IN_COMMAND, word, values) for word in command]


def fill_text(text: str, values: Mapping[str, str]) -> str:
    """Replaces only the spelling `{wb:name}`, as everywhere outside a command."""
    return _fill(_IN_TEXT, text, values)


def bare_warnings(field: str, texts: Mapping[str, str]) -> list[str]:
    """Warns of the first of a field's texts, by label, with a `{name}`: that stays as typed."""
    for label in sorted(texts):
        for name in sorted(_names(BARE, [texts[label]])):
            return [
                f"{field}: {{{name}}} in {label[:100]} stays as typed. "
                f"Write {{wb:{name}}} to have it replaced."
            ]
    return []


def uses_port(command: Sequence[str], env: Mapping[str, str] | None = None) -> bool:
    return not placeholders_in(command, env).isdisjoint({"port", "address"})


def default_ready_check(command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    return "tcp" if uses_port(command, env) else "started"


def _matches(known: Collection[str], texts: Iterable[str]) -> list[re.Match[str]]:
    return [m for text in texts for m in _BRACED.finditer(text) if m[0].strip("{}") in known]


def _names(known: Collection[str], texts: Iterable[str]) -> set[str]:
    return {match["name"].removeprefix("wb:") for match in _matches(known, texts) if match["name"]}


def _fill(known: Collection[str], text: str, values: Mapping[str, str]) -> str:
    def filled(match: re.Match[str]) -> str:
        if match[0].strip("{}") not in known:
            return match[0]
        return match["escaped"] or values.get(match["name"].removeprefix("wb:"), match[0])

    return _BRACED.sub(filled, text)


def parse_ready_check(text: str) -> str:
    """Returns the check in its canonical spelling. Raises ValueError with a hint."""
    plain = _OWN_URL.sub("http:", text.strip())
    kind, colon, path = (part.strip() for part in plain.partition(":"))
    kind = kind.lower()
    if kind in ("tcp", "grpc", "self", "started") and not colon:
        return kind
    if kind == "http" and re.fullmatch(r"|/(?!/)[!-~]{0,1000}", path):
        return f"http:{path or '/'}"
    raise ValueError(
        f"{text[:100]!r} is not a readiness check; use tcp, http:/path, grpc, self or started"
    )
