"""Checks callers' arguments. Each refusal names the field and the cure."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from watchbill._addresses import parse_address
from watchbill._commands import parse_ready_check
from watchbill._values import parse_amount, parse_memory, parse_name
from watchbill.v1.app_pb2 import Template
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.errors import Reason, ServiceError

T = TypeVar("T")
V = TypeVar("V")

_LONGEST_DURATION = 100 * 365 * 86400


def invalid(field: str, problem: str) -> ServiceError:
    return ServiceError(Reason.INVALID_ARGUMENT, f"{field}: {problem}.")


def within(field: str, amount: float, limit: int, unit: str) -> None:
    if amount > limit:
        raise ServiceError(
            Reason.LIMIT_EXCEEDED,
            f"{field}: {amount:.15g} {unit} is over the limit of {limit}. Use less.",
        )


def parsed(field: str, parse: Callable[[V], T], value: V) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise invalid(field, str(error)) from None


def name(field: str, text: str, *, optional: bool = False) -> str:
    return "" if optional and not text else parsed(field, parse_name, text)


def app(text: str, caller: Caller, *, optional: bool = False, field: str = "app") -> str:
    """Where the app is optional, a caller that is confined to one gets that one."""
    checked = name(field, text, optional=optional) or caller.app
    caller.require_app(checked)
    return checked


def address(field: str, text: str) -> str:
    checked = parsed(field, parse_address, text)
    if checked.is_wildcard:
        raise invalid(field, f"nobody can dial {checked}; give the address that others should use")
    return str(checked)


def node_name(text: str, app_name: str) -> str:
    if ":" not in text:
        return name("node", text)
    if not app_name:
        raise invalid("app", "a node is named by its address, so name its app too")
    return str(parsed("node", parse_address, text))


def identifier(field: str, text: str) -> str:
    """A caller's own id for something. May be empty."""
    within(field, len(text.encode()), limits.REQUEST_ID_BYTES, "bytes")
    if not text.isprintable():
        raise invalid(field, "it has control characters; use printable text, such as a UUID")
    return text


def one_of(field: str, value: T, allowed: Iterable[T]) -> T:
    if value not in allowed:
        raise invalid(field, f"{value} is not one of its values; see the protos for those")
    return value


def duration(message: Any, field: str, *, least: float = 0.001, most: float = 0) -> float | None:
    if not message.HasField(field):
        return None
    value = getattr(message, field)
    seconds: float = value.seconds + value.nanos / 1e9
    most = most or _LONGEST_DURATION
    if not least <= seconds <= most:
        raise invalid(
            field, f"{seconds:g} s is out of range; give {least:g} to {most:g} s, or leave it unset"
        )
    if not 0 <= value.nanos < 1e9:
        raise invalid(field, f"nanos is {value.nanos}; give 0 to 999999999, the rest as seconds")
    return seconds


def labels(given: Mapping[str, str]) -> dict[str, str]:
    within("labels", len(given), limits.LABELS, "labels")
    within("labels", size_of([*given, *given.values()]), limits.LABEL_BYTES, "bytes")
    return dict(given)


def template(source: Any, where: str = "") -> Template:
    """`source` is any message with a Template's fields. Its count is left out."""
    checked = Template(
        **{
            field.name: value
            for field, value in source.ListFields()
            if field.name in Template.DESCRIPTOR.fields_by_name and field.name != "count"
        }
    )
    if checked.HasField("cpu"):
        parsed(f"{where}cpu", parse_amount, checked.cpu)
        within(f"{where}cpu", checked.cpu, limits.CPUS_PER_NODE, "CPUs")
    if checked.HasField("memory_bytes"):
        parsed(f"{where}memory_bytes", parse_memory, checked.memory_bytes)
    if checked.gpus < 0:
        raise invalid(f"{where}gpus", f"{checked.gpus} is negative; give 0 or more")
    within(f"{where}gpus", checked.gpus, limits.GPUS_PER_NODE, "GPUs")
    duration(checked, "walltime")
    checked.queue = checked.queue.strip()
    within(f"{where}queue", len(checked.queue), 127, "characters")
    if checked.ready:
        checked.ready = parsed(f"{where}ready", parse_ready_check, checked.ready)
    if checked.command and not checked.command[0].strip():
        raise invalid(f"{where}command", "its first word is empty; put the program there")
    for variable in checked.env:
        if not re.fullmatch(r"[^=\0]+", variable):
            raise invalid(f"{where}env", f"{variable[:100]!r} cannot name a variable; rename it")
    within(f"{where}init", len(checked.init), limits.SCRIPT_LINES, "lines")
    within(f"{where}setup", len(checked.setup), limits.SCRIPT_LINES, "lines")
    texts = (
        ("command", checked.command, limits.COMMAND_BYTES),
        ("env", [*checked.env, *checked.env.values()], limits.ENV_BYTES),
        ("init", checked.init, limits.SCRIPT_BYTES),
        ("setup", checked.setup, limits.SCRIPT_BYTES),
        ("cwd", [checked.cwd], limits.PATH_BYTES),
        ("preferred_cwd", [checked.preferred_cwd], limits.PATH_BYTES),
    )
    for field, words, limit in texts:
        within(where + field, size_of(words), limit, "bytes")
        if any("\0" in word for word in words):
            raise invalid(where + field, "no program can be given a NUL character; remove it")
    _check_site_settings(checked, where)
    return checked


def kept_count(field: str, count: int) -> int:
    if count < 0:
        raise invalid(field, f"{count} is negative; give 0 or more")
    within(field, count, limits.NODES_PER_REQUEST, "nodes")
    return count


def _check_site_settings(checked: Template, where: str) -> None:
    """These reach a scheduler's command line. What else it forbids is for its driver to say."""
    checked.account, checked.qos = checked.account.strip(), checked.qos.strip()
    checked.image = checked.image.strip()
    checked.preferred_hosts[:] = [host.strip() for host in checked.preferred_hosts]
    texts = {
        "account": [checked.account],
        "qos": [checked.qos],
        "image": [checked.image],
        "preferred_hosts": list(checked.preferred_hosts),
        "resources": [*checked.resources, *checked.resources.values()],
    }
    for field, words in texts.items():
        within(where + field, size_of(words), limits.SITE_SETTING_BYTES, "bytes")
        if not all(word.isprintable() for word in words):
            raise invalid(where + field, "it has a line break or a control character; remove it")


def size_of(words: Iterable[str]) -> int:
    return sum(len(word.encode()) + 1 for word in words)
