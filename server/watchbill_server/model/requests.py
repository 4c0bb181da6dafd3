"""Creates a request's nodes in batches, finds them, and ends them together."""

import copy
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.json_format import MessageToDict

from watchbill.v1.app_pb2 import Template
from watchbill_server import limits
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import node_state, restarts
from watchbill_server.model.nodes import write_node
from watchbill_server.records.records_pb2 import Cause, NodeRecord, RequestRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State, request_key
from watchbill_server.store.tables import Txn

DEFAULT_TEMPLATE = "default"
NODES_A_TRANSACTION = 100


@dataclass(frozen=True)
class RequestSpec:
    """A caller's validated arguments."""

    app: str
    request_id: str
    count: int
    template: str
    overrides: Template
    owner: str = ""
    timeout: float | None = None
    together: bool = False
    per_host: int = 0

    @property
    def key(self) -> str:
        return request_key(self.app, self.request_id)

    @property
    def fingerprint(self) -> str:
        """Hashes the arguments that a retry must repeat: all but its timeout and surroundings."""
        overrides = copy.copy(self.overrides)
        overrides.ClearField("preferred_cwd")
        overrides.ClearField("caller_env")
        shape = f"{self.count}x{self.per_host}" if self.together else self.count
        head = f"{shape}/{self.template or DEFAULT_TEMPLATE}/{self.owner}/".encode()
        return hashlib.sha256(head + canonical(overrides)).hexdigest()[:32]


def set_template(request: RequestRecord, template: Template) -> None:
    request.template.CopyFrom(template)
    node = request.prototype
    node.cpu, node.memory_bytes, node.gpus = template.cpu or 1, template.memory_bytes, template.gpus


def drop_exported(template: Template) -> None:
    """Removes the caller's variables, apart from those that were passed by name."""
    for name in set(template.caller_env) - set(template.pass_env):
        del template.caller_env[name]


def create_next_nodes(
    state: State, key: str, request: RequestRecord, extras: NodeRecord | None = None
) -> Txn:
    """Writes a request's next batch of nodes. Any replica may: the count moves with them."""
    change = Txn()
    if request.expanded == request.count:
        return change
    advanced = copy.copy(request)
    if request.ending.reason:
        advanced.count = request.expanded
    advanced.expanded = min(advanced.count, request.expanded + NODES_A_TRANSACTION)
    for index in range(request.expanded, advanced.expanded):
        change.include(write_node(state, new_node(request, index, extras or NodeRecord())))
    return change.put(state.requests, key, advanced)


def new_node(request: RequestRecord, index: int, extras: NodeRecord) -> NodeRecord:
    record = NodeRecord(node=request.prototype, index=index)
    if request.count > 1 or record.node.node_set:
        record.node.id += f"-{index}"
    if record.node.node_set:
        record.node.rank = index
    record.MergeFrom(extras)
    restarts.allow_all(record, request.template)
    return record


def end_request(state: State, key: str, cause: Cause, now: float) -> Iterator[Txn]:
    """Stops all of a request's nodes. It is marked first, so that a controller can finish."""
    request = state.requests.get(key)
    if request is None:
        if state.tombstones_by_age.count("precancelled") >= limits.PRECANCELLED_REQUESTS:
            raise ServiceError(
                Reason.LIMIT_EXCEEDED,
                "request_id: there is no such request, and releases of unknown ones are at their "
                f"limit of {limits.PRECANCELLED_REQUESTS}. Check the id, or try again later.",
            )
        # It may still be on its way here, and must then be refused.
        yield Txn().put(state.requests, key, RequestRecord(ending=cause, emptied_at=now))
        return
    if not request.ending.reason:
        request = copy.copy(request)
        request.ending.CopyFrom(cause)
        yield Txn().put(state.requests, key, request)
    for row in state.nodes_by_request[key].values():
        yield write_node(state, node_state.stop(row.value, request.ending, now))


def nodes_of(state: State, key: str) -> list[NodeRecord]:
    records = (row.value for row in state.nodes_by_request[key].values())
    return sorted(records, key=lambda record: record.index)


def active_nodes(state: State, key: str) -> Iterator[NodeRecord]:
    """Yields the request's nodes that have neither ended nor been told to stop."""
    records = (row.value for row in state.nodes_by_request[key].values())
    return (record for record in records if not node_state.is_leaving(record))


def ended_error(request_id: str) -> ServiceError:
    return ServiceError(
        Reason.REQUEST_ENDED,
        f"The request {request_id!r} has ended, and none of its nodes is kept. "
        "Use a new request_id for new nodes.",
    )


def canonical(template: Template) -> bytes:
    """Encodes a template alike on every replica. Protobuf promises no order for a map."""
    feature_gates.require_known(template)
    return json.dumps(MessageToDict(template), sort_keys=True).encode()
