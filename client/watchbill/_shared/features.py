"""Finds the features that a message uses, and those that this installation has.

A feature is a proto field that an older reader would skip, but must not. Such a field is numbered
from FIRST_NUMBER, and named as `Message.field`. A placeholder spelled `{wb:name}` is one too,
since an older reader would leave it as typed. Release 0.1.0 has none.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from watchbill._shared.placeholders import PLACEHOLDERS, prefixed_in

FIRST_NUMBER = 100
_MOST_NAMED = 10


def declared(*files: Any) -> frozenset[str]:
    """Returns the features of the messages in these file descriptors."""
    messages = [message for file in files for message in file.message_types_by_name.values()]
    for message in messages:
        messages.extend(message.nested_types)
    fields = (field for message in messages for field in message.fields)
    numbered = (_name(field) for field in fields if field.number >= FIRST_NUMBER)
    return frozenset([*numbered, *(f"{{wb:{name}}}" for name in PLACEHOLDERS)])


def used(message: Message) -> set[str]:
    """Returns the features that are set, at any depth. A field that is unknown here counts too."""
    unknown: Any = UnknownFieldSet(message)
    found = {
        f"field {field.field_number} of {message.DESCRIPTOR.name}"
        for field in itertools.islice(unknown, _MOST_NAMED)
    }
    for field, value in message.ListFields():
        if field.number >= FIRST_NUMBER:
            found.add(_name(field))
        if field.name in ("command", "env"):
            found |= prefixed_in(map(str, _parts(value)))
        elif field.message_type:
            for part in _parts(value):
                if isinstance(part, Message):
                    found |= used(part)
    return found


def lacking(features: set[str], supported: Iterable[str]) -> str:
    """Lists those of the features that are not supported, for a message. Empty if all are."""
    return ", ".join(sorted(features.difference(supported))[:_MOST_NAMED])


def too_old(replica: Any, features: set[str]) -> str:
    """Says why a Replica cannot serve a request that uses these features. Empty if it can."""
    missing = lacking(features, replica.features)
    return missing and (
        f"The replica at {replica.address} (watchbill {replica.version}) is too old for {missing}. "
        "Upgrade every replica, or leave that out."
    )


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, Message):
        return [value]
    return value.values() if isinstance(value, Mapping) else value


def _name(field: Any) -> str:
    return f"{field.containing_type.name}.{field.name}"
