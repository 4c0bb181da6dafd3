"""Fills placeholders and parses readiness checks. For the runner too: standard library only."""

import re
from collections.abc import Mapping, Sequence

PLACEHOLDERS = (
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
_NAMES = "|".join(PLACEHOLDERS)
_PLACEHOLDER = re.compile(
    rf"(?<!\$)(?:\{{(?P<escaped>\{{(?:{_NAMES})\}})\}}|\{{(?P<name>{_NAMES})\}})"
)


def placeholders_in(command: Sequence[str]) -> set[str]:
    return {m["name"] for word in command for m in _PLACEHOLDER.finditer(word) if m["name"]}


def fill_placeholders(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Replaces each `{name}` that has a value. `{{port}}` gives `{port}`, and `${port}` stays."""

    def replacement(match: re.Match[str]) -> str:
        return match["escaped"] or values.get(match["name"], match[0])

    return [_PLACEHOLDER.sub(replacement, word) for word in command]


def uses_port(command: Sequence[str]) -> bool:
    return not placeholders_in(command).isdisjoint({"port", "address"})


def default_ready_check(command: Sequence[str]) -> str:
    return "tcp" if uses_port(command) else "started"


def parse_ready_check(text: str) -> str:
    """Returns the check in its canonical spelling. Raises ValueError with a hint."""
    kind, colon, path = (part.strip() for part in text.partition(":"))
    kind = kind.lower()
    if kind in ("tcp", "grpc", "self", "started") and not colon:
        return kind
    if kind == "http" and re.fullmatch(r"|/(?!/)[!-~]{0,1000}", path):
        return f"http:{path or '/'}"
    raise ValueError(
        f"{text[:100]!r} is not a readiness check; use tcp, http:/path, grpc, self or started"
    )
