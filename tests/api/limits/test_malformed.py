import math

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field

from tests.access.rules import A_JOB, RULES
from tests.access.wire import RPCS, request_of
from tests.access.world import APP

TEXTS = ["", " ", "a/../b\n\0", "💥" * 2000, "[1::2::3]:99999"]
ODD_VALUES = {
    Field.CPPTYPE_STRING: TEXTS,
    Field.CPPTYPE_DOUBLE: [0, -1, math.nan, math.inf],
    Field.CPPTYPE_INT32: [-(2**31), 2**31 - 1],
    Field.CPPTYPE_INT64: [-(2**63), 2**63 - 1],
    Field.CPPTYPE_ENUM: [-1, 99],
}
NOT_AN_ANSWER = {"INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"}


def token_for(world, rpc):
    return world.tokens["job" if RULES[rpc].scope == A_JOB else "admin"]


def odd_fields(descriptor):
    """Each field that a message has, at any depth, with each odd value, and the field's path."""
    for field in descriptor.fields:
        inner = field.message_type
        if inner and inner.GetOptions().map_entry:
            if values := inner.fields_by_name["value"].message_type:
                odd = [({"default": one}, path) for one, path in odd_fields(values)]
                odd += [({text: {}}, ()) for text in TEXTS]
            elif inner.fields_by_name["value"].type == Field.TYPE_BYTES:
                odd = [({text: text.encode() + b"\xff"}, ()) for text in TEXTS]
            else:
                odd = [({text: text}, ()) for text in TEXTS]
        else:
            if field.type == Field.TYPE_BYTES:
                continue
            plain = [(value, ()) for value in ODD_VALUES.get(field.cpp_type, ())]
            odd = list(odd_fields(inner)) if inner else plain
            odd = [([value] if field.is_repeated else value, path) for value, path in odd]
        for value, path in odd:
            yield {field.name: value}, (field.name, *path)


def merged(valid, odd):
    if not (isinstance(valid, dict) and isinstance(odd, dict)):
        return odd
    return valid | {key: merged(valid.get(key), value) for key, value in odd.items()}


@pytest.mark.parametrize("rpc", RULES)
def test_an_odd_value_works_or_is_refused_by_its_name(world, wire, rpc):
    valid = RULES[rpc].fields(world)
    if rpc == "AppService.ApplyApp":
        valid["app"]["name"] = "odd"
    for odd, path in odd_fields(RPCS[rpc].input_type):
        stream = wire.open(rpc, token_for(world, rpc), timeout=30)
        if RPCS[rpc].client_streaming and path[0] not in valid:
            stream.send(**valid).send(**odd)
        else:
            stream.send(**merged(valid, odd))
        stream.hang_up()
        outcome = stream.ending() if RPCS[rpc].client_streaming else stream.outcome()
        assert outcome not in NOT_AN_ANSWER, (odd, stream.message)
        if outcome in ("INVALID_ARGUMENT", "LIMIT_EXCEEDED"):
            assert any(name in stream.message for name in path), (odd, stream.message)


def test_bytes_that_are_no_message(world, wire):
    for rpc in RULES:
        stream = wire.open(rpc, token_for(world, rpc)).send(b'{"app": "demo"}')
        assert stream.outcome() == "INVALID_ARGUMENT", rpc
        assert RPCS[rpc].input_type.full_name in stream.message


def test_text_that_is_not_utf8(wire):
    rpc = "ClusterService.GetSupervisors"
    data = request_of(rpc, app="abc").SerializeToString().replace(b"abc", b"a\xffc")
    assert wire.open(rpc).send(data).outcome() == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    "later", [{"join": {"app": APP, "address": "a:1"}}, {"state": 99}, {"state": 0}]
)
def test_a_members_messages_out_of_turn(wire, later):
    stream = wire.open("ClusterService.Register").send(heartbeat={})
    assert (stream.outcome(), stream.message[:5]) == ("INVALID_ARGUMENT", "join:")
    stream = wire.open("ClusterService.Register").send(join={"app": APP, "address": "a:1"})
    assert stream.send(**later).ending() == "INVALID_ARGUMENT"
    assert stream.message.startswith(next(iter(later)))
