"""Turns a proto message into its result, guided by the result's type annotations."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from google.protobuf.message import Message

from watchbill._results import Word

ResultT = TypeVar("ResultT")


def decode(result: type[ResultT], message: Message) -> ResultT:
    decoded: ResultT = _message_reader(result, message.DESCRIPTOR)(message)  # type: ignore[arg-type]
    return decoded


@functools.cache
def _message_reader(result: Any, descriptor: Any) -> Callable[[Any], Any]:
    readers = {
        field.name: _field_reader(field.type, descriptor.fields_by_name[field.name])
        for field in dataclasses.fields(result)
    }
    return lambda message: result(**{name: read(message) for name, read in readers.items()})


def _field_reader(annotation: Any, field: Any) -> Callable[[Any], Any]:
    name, origin, arguments = field.name, get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        read = _value_reader(arguments[0], field)
        return lambda message: read(getattr(message, name)) if message.HasField(name) else None
    if origin in (tuple, Sequence):
        read = _value_reader(arguments[0], field)
        return lambda message: tuple(map(read, getattr(message, name)))
    if origin is Mapping:
        read = _value_reader(arguments[1], field.message_type.fields_by_name["value"])
        return lambda message: {
            key: read(getattr(message, name)[key]) for key in sorted(getattr(message, name))
        }
    read = _value_reader(annotation, field)
    return lambda message: read(getattr(message, name))


def _value_reader(kind: Any, field: Any) -> Callable[[Any], Any]:
    if kind is datetime:
        return lambda timestamp: timestamp.ToDatetime(timezone.utc)
    if kind is timedelta:
        return lambda duration: duration.ToTimedelta()
    if dataclasses.is_dataclass(kind):
        return _message_reader(kind, field.message_type)  # type: ignore[arg-type]
    if issubclass(kind, Word):
        prefix = field.enum_type.values_by_number[0].name.removesuffix("UNSPECIFIED")
        words = {field.enum_type.values_by_name[prefix + word.name].number: word for word in kind}
        return lambda number: words.get(number, words[0])
    return lambda value: value
