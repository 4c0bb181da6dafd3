"""Encodes the public keys: members/<app>/<role>/<state>/<address> holds {"Addr": ...}."""

import json

from watchbill._shared.addresses import parse_address
from watchbill._shared.values import parse_name
from watchbill.v1 import member_pb2 as pb
from watchbill_server import limits

ROLES = {"supervisor": pb.ROLE_SUPERVISOR, "worker": pb.ROLE_WORKER}
STATES = {
    "starting": pb.MEMBER_STATE_STARTING,
    "ready": pb.MEMBER_STATE_READY,
    "draining": pb.MEMBER_STATE_DRAINING,
}
ROLE_NAMES = {role: name for name, role in ROLES.items()}
STATE_NAMES = {state: name for name, state in STATES.items()}


def member_id(member: pb.Member) -> str:
    return f"{member.app}/{ROLE_NAMES[member.role]}/{STATE_NAMES[member.state]}/{member.address}"


def member_key(member: pb.Member) -> str:
    """Returns app/role/address, which identifies a member in all its states."""
    return f"{member.app}/{ROLE_NAMES[member.role]}/{member.address}"


def group_of_key(key: str) -> tuple[str, pb.Role.ValueType]:
    app, role, _ = key.split("/")
    return app, ROLES[role]


def encode_member(member: pb.Member) -> bytes:
    # "Metadata" must stay absent: gRPC's Go balancers hash it, and panic on a JSON object.
    value: dict[str, object] = {"Addr": member.address}
    if member.labels:
        value["Labels"] = dict(sorted(member.labels.items()))
    if member.node_id:
        value["Node"] = member.node_id
    return json.dumps(value).encode()


def decode_member(row_id: str, data: bytes) -> pb.Member:
    """Parses a key that anyone may have written. A ValueError quotes only the address."""
    parts = row_id.split("/", 3)
    if len(parts) < 4 or parts[1] not in ROLES or parts[2] not in STATES:
        raise ValueError("it is not <app>/<supervisor|worker>/<starting|ready|draining>/<address>")
    if parse_name(parts[0]) != parts[0]:
        raise ValueError("the app's name has spaces around it")
    if len(row_id) + len(data) > limits.MEMBER_VALUE_BYTES:
        raise ValueError(f"it is over the limit of {limits.MEMBER_VALUE_BYTES} bytes")
    try:
        value = json.loads(data)
        member = pb.Member(
            app=parts[0],
            role=ROLES[parts[1]],
            state=STATES[parts[2]],
            address=value["Addr"],
            labels=value.get("Labels"),
            node_id=value.get("Node"),
        )
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError(
            'the value is not JSON such as {"Addr": "host:port", "Labels": {"key": "text"}}'
        ) from None
    member.address = str(parse_address(member.address))
    return member
