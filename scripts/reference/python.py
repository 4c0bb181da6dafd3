"""The Python API, from its docstrings. A result's field without one has its proto's comment."""

import re
from collections.abc import Iterator
from typing import Any

import griffe

from scripts.reference import protos
from scripts.reference.source import (
    Page,
    code,
    described,
    details,
    docstring,
    find,
    link,
    required,
    table,
    title,
)

# The message of each result that is not named after it.
_MESSAGES = {
    "AppliedApp": "ApplyAppResponse",
    "CommandOutput": "RunCommandResponse",
    "DashboardLink": "CreateDashboardLinkResponse",
    "DeletedApp": "DeleteAppResponse",
    "LogChunk": "StreamLogsResponse",
    "MemberUpdate": "WatchMembersResponse",
    "Members": "ListMembersResponse",
    "NewToken": "CreateTokenResponse",
    "NodeRole": "Role",
    "NodeUpdate": "WatchNodesResponse",
    "RequestCheck": "CheckRequestResponse",
    "RequestedWorkers": "RequestWorkersResponse",
    "Status": "GetStatusResponse",
    "Supervisors": "GetSupervisorsResponse",
}
# Each section of the package `watchbill`, with the modules that define its names.
_SECTIONS = {
    "Clients": ("_async_client", "_start", "_convert"),
    "Handles": ("_handles", "_runtime"),
    "Cluster back ends": ("_backend",),
    "Results": ("_results", "_event_kinds"),
    "": ("_client", "_errors"),  # Client stands with AsyncClient, and the errors in a table.
}
_SECTION_OF = {module: section for section, modules in _SECTIONS.items() for module in modules}


def page() -> Page:
    yield title("Python API", "the docstrings")
    yield "[Using Python](docs/python.md) has examples."
    exported = _exported(find("watchbill"))
    for section in filter(None, _SECTIONS):
        yield f"## {section}"
        for one in exported:
            if _SECTION_OF[one.canonical_path.split(".")[1]] == section:
                yield from _entry(one, "")
    yield "## Errors"
    errors = [one for one in exported if one.name.endswith("Error")]
    yield table(("error", "kind of", "`code`", "when"), map(_error, errors))
    attributes = (
        (f"`{one.name}.{name}`", described(one[name]))
        for one in errors
        for name in one.members
        if name[0] != "_" and (name != "code" or one.name == "WatchbillError")
    )
    yield table(("attribute", "meaning"), attributes)
    yield details("watchbill._errors")
    integrations = find("watchbill.integrations").modules
    modules = [integrations[name] for name in sorted(integrations) if name[0] != "_"]
    for module in (*modules, find("watchbill_server.testing"), find("watchbill_server.drivers")):
        yield f"## `{module.path}`"
        yield described(module)
        for one in _exported(module):
            yield from _entry(one, f"{module.name}.")


def meaning(owner: Any, name: str) -> str:
    """Describes a class's member by its docstring, a base's, or its proto's comment."""
    if owner.name == "NodeOptions":
        owner = find("watchbill.Template")
    for one in (owner, *owner.mro()):
        if name in one.members and (text := docstring(one.members[name])):
            return text
    message = _MESSAGES.get(owner.name, owner.name)
    if owner.canonical_path.startswith("watchbill._results."):
        prefix = re.sub(r"\B(?=[A-Z])", "_", message).upper()
        for key in (name, f"{prefix}_{name}"):
            if f"{message}.{key}" in protos.comments():
                return protos.comment(message, key)
    return required("", f"{owner.canonical_path}.{name}")


def _error(error: Any) -> tuple[str, ...]:
    bases = ", ".join(f"`{base}`" for base in error.bases)
    return f"`{error.name}`", bases, f"`{error['code'].value[1:-1]}`", described(error)


def _exported(module: Any) -> list[Any]:
    if module.exports is not None:
        return [module[name] for name in module.exports]
    return [one for one in module.members.values() if not one.is_alias and one.name[0] != "_"]


def _entry(thing: Any, prefix: str) -> Page:
    name = thing.name.removeprefix("Async")
    is_twin = name != thing.name
    yield f"### `{prefix}{name}`"
    if thing.is_function:
        yield _signature(thing, name)
    elif thing.is_class and _is_made_by_users(thing):
        yield _signature(thing["__init__"], name)
    yield described(thing)
    if not thing.is_class:
        return
    if is_twin:
        yield f"These are the signatures of `{thing.name}`. `{name}` has the same, but blocks."
    if bases := [_linked(str(base)) for base in thing.bases if str(base).endswith("Error")]:
        yield f"It is a kind of {' and '.join(bases)}."
    members = _members(thing)
    for extra in _members(find(f"watchbill.{name}")).keys() - members if is_twin else ():
        required("", f"watchbill.{thing.name}.{extra}")
    fields = [one for one in members.values() if one.is_attribute]
    owner = f"{name}." * is_twin
    yield table(("name", "type or value", "meaning"), (_field(thing, one, owner) for one in fields))
    for method in (one for one in members.values() if one.is_function):
        yield f"#### `{prefix}{name}.{method.name}`"
        yield _signature(method, method.name)
        yield meaning(thing, method.name)


def _is_made_by_users(thing: Any) -> bool:
    is_integration = thing.path.startswith("watchbill.integrations")
    has_own = "__init__" in thing.members and "dataclass" not in thing.labels
    return has_own and (is_integration or thing.name in ("AsyncClient", "Service"))


def _members(thing: Any) -> dict[str, Any]:
    """Returns its public members, its own first."""
    members = {}
    for one in (thing, *thing.mro()):
        for name, member in one.members.items():
            if name[0] != "_":
                members.setdefault(name, member)
    return members


def _field(owner: Any, field: Any, prefix: str) -> tuple[str, str, str]:
    kind = str(field.annotation or "") or (field.value if isinstance(field.value, str) else "")
    return f"`{prefix}{field.name}`", _linked(_short(kind)), meaning(owner, field.name)


def _short(annotation: object) -> str:
    return str(annotation).replace("results.", "")


def _linked(kind: str) -> str:
    """Links a type to the first of the package's classes that it names."""
    shown = f"`{kind.replace(' | ', ' or ')}`" if kind else ""
    for name in re.findall(r"\w+", kind):
        if name in find("watchbill").exports:
            return link(f"`{name}`").replace(f"`{name}`", shown)
    return shown


def _signature(function: Any, name: str) -> str:
    parts = list(_parameters(function))
    start = f"{'async ' * ('async' in function.labels)}{name}("
    end = f") -> {_short(function.returns)}" if function.name != "__init__" else ")"
    line = f"{start}{', '.join(parts)}{end}"
    if len(line) > 80:
        line = "\n".join([start, *(f"    {part}," for part in parts), end])
    return code(line, "python")


def _parameters(function: Any) -> Iterator[str]:
    kinds, is_starred = griffe.ParameterKind, False
    for one in function.parameters:
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(one.kind, "")
        if one.kind is kinds.keyword_only and not is_starred:
            yield "*"
        is_starred |= bool(stars) or one.kind is kinds.keyword_only
        if one.name not in ("self", "cls"):
            default = f" = {one.default}" if one.default is not None and not stars else ""
            yield f"{stars}{one.name}: {_short(one.annotation)}{default}"
