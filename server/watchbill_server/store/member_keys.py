"""The public keys: members/<app>/<role>/<state>/<address> holds {"Addr": "host:port", ...}."""

import json

from watchbill._shared.addresses import parse_address
from watchbill._shared.values import parse_name
from watchbill.v1 import member_pb2 as pb
from watchbill_server import limits

_ROLES = {"supervisor": pb.ROLE_SUPERVISOR, "worker": pb.ROLE_WORKER}
_STATES = {
    "starting": pb.MEMBER_STATE_STARTING,
    "ready": pb.MEMBER_STATE_READY,
    "draining": pb.MEMBER_STATE_DRAINING,
}
_ROLE_WORDS = {role: word for word, role in _ROLES.items()}
_STATE_WORDS = {state: word for word, state in _STATES.items()}


def member_id(member: pb.Member) -> str:
    return f"{member.app}/{_ROLE_WORDS[member.role]}/{_STATE_WORDS[member.state]}/{member.address}"


def member_key(member: pb.Member) -> str:
    """What identifies a member in all its states."""
    return f"{member.app}/{_ROLE_WORDS[member.role]}/{member.address}"


def group_of_key(seat: str) -> tuple[str, pb.Role.ValueType]:
    app, role, _ = seat.split("/")
    return app, _ROLES[role]


def encode_member(member: pb.Member) -> bytes:
    # "Metadata" must stay absent: gRPC's Go balancers hash it, and panic on a JSON object.
    value: dict[str, object] = {"Addr": member.address}
    if member.labels:
        value["Labels"] = dict(sorted(member.labels.items()))
    if member.node_id:
        value["Node"] = member.node_id
    return json.dumps(value).encode()


def decode_member(row_id: str, data: bytes) -> pb.Member:
    """Anyone may have written the key. Raises ValueError, which quotes nothing but its address."""
    parts = row_id.split("/", 3)
    if len(parts) < 4 or parts[1] not in _ROLES or parts[2] not in _STATES:
        raise ValueError("it is not <app>/<supervisor|worker>/<starting|ready|draining>/<address>")
    if parse_name(parts[0]) != parts[0]:
        raise ValueError("the app's name has spaces around it")
    if len(row_id) + len(data) > limits.MEMBER_VALUE_BYTES:
        raise ValueError(f"it is over the limit of {limits.MEMBER_VALUE_BYTES} bytes")
    try:
        value = json.loads(data)
        member = pb.Member(
            app=parts[0],
            role=_ROLES[parts[1]],
            state=_STATES[parts[2]],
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
