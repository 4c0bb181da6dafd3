"""The gRPC API, from the protos' comments as buf compiles them."""

import functools
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2 as pb

from scripts.reference.source import (
    ROOT,
    Page,
    described,
    details,
    find,
    link,
    required,
    table,
    title,
)
from watchbill_server.errors import Reason

_Field = pb.FieldDescriptorProto
_FILES = ("cluster", "node", "member", "node_set", "app", "resource", "event", "admin")


@functools.cache
def _files() -> list[pb.FileDescriptorProto]:
    buf = Path(sys.executable).with_name("buf")
    command = [buf, "build", "--path=protos/watchbill/v1", "--exclude-imports", "--output=-"]
    files = pb.FileDescriptorSet.FromString(subprocess.check_output(command, cwd=ROOT)).file
    return sorted(files, key=lambda file: _FILES.index(Path(file.name).stem))


@functools.cache
def comments() -> dict[str, str]:
    """Returns each comment by the name of what it describes, such as "Node.id"."""
    found = {}
    for file in _files():
        for location in file.source_code_info.location:
            if location.leading_comments:
                thing, names = file, []
                for number, index in zip(location.path[::2], location.path[1::2], strict=True):
                    thing = getattr(thing, thing.DESCRIPTOR.fields_by_number[number].name)[index]
                    names.append(thing.name)
                found[".".join(names)] = textwrap.dedent(location.leading_comments).strip()
    return found


@functools.cache
def types() -> dict[str, Any]:
    return {one.name: one for file in _files() for one in (*file.message_type, *file.enum_type)}


def comment(*names: str) -> str:
    text = required(comments().get(".".join(names)), f"watchbill.v1.{'.'.join(names)}")
    # Comments are plain text, in which these can only be code.
    return re.sub(r"`[^`]*`|\{[\w:]+\}|\b\w+_\w*", lambda word: f"`{word[0].strip('`')}`", text)


def page() -> Page:
    yield title("gRPC", "the comments in [the protos](../../protos/watchbill/v1)")
    yield "The package is `watchbill.v1`. [Writing a client](docs/protocol.md) shows how to use it."
    routes = find("watchbill_server.api.services").source
    scopes = dict(re.findall(r'"(\w+)": \(\s*admin_pb2.SCOPE_(\w+)', routes))
    for service in (service for file in _files() for service in file.service):
        yield f"## `{service.name}`"
        yield comment(service.name)
        for method in service.method:
            yield f"### `{method.name}`"
            takes = "a stream of " * method.client_streaming + _named(method.input_type)
            gives = "a stream of " * method.server_streaming + _named(method.output_type)
            yield comment(service.name, method.name)
            scope = scopes[method.name].lower()
            yield f"Takes {takes}, and returns {gives}. Needs at least the scope `{scope}`."
    yield "## Errors"
    yield details("watchbill_server.errors.Reason")
    reasons = find("watchbill_server.errors.Reason")
    yield table(
        ("code", "reason", "meaning"),
        ((f"`{one.code}`", f"`{one.name}`", described(reasons[one.name])) for one in Reason),
    )
    yield "## Messages and enums"
    for name, one in types().items():
        yield f"### `{name}`"
        yield comment(name)
        if isinstance(one, pb.EnumDescriptorProto):
            rows = [
                (f"`{each.name}`", str(each.number), comment(name, each.name)) for each in one.value
            ]
            yield table(("value", "number", "meaning"), rows)
        else:
            rows = [
                (f"`{each.name}`", _type(each, one), str(each.number), comment(name, each.name))
                for each in one.field
            ]
            yield table(("field", "type", "number", "meaning"), rows)


def _named(full_name: str) -> str:
    name = full_name.rpartition(".")[2]
    return link(f"`{name}`") if name in types() else f"`{full_name[1:]}`"


def _type(field: _Field, message: pb.DescriptorProto) -> str:
    for entry in message.nested_type:
        if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
            return "map of {} to {}".format(*(_type(part, entry) for part in entry.field))
    scalar = _Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = _named(field.type_name) if field.type_name else f"`{scalar}`"
    if field.proto3_optional:
        return f"optional {name}"
    if field.HasField("oneof_index"):
        return f"{name}, in the oneof `{message.oneof_decl[field.oneof_index].name}`"
    return f"repeated {name}" if field.label == _Field.LABEL_REPEATED else name
