"""Builds xDS resources. A target's listener, cluster and endpoints all have its name."""

import functools
from typing import Any

from google.protobuf import any_pb2
from google.protobuf.message import Message

from watchbill._shared.addresses import Address
from watchbill.v1.member_pb2 import MEMBER_STATE_READY
from watchbill_server.access.credentials import Caller
from watchbill_server.api import validation
from watchbill_server.membership.queries import Selection
from watchbill_server.store.member_keys import ROLES
from watchbill_server.xds import xds_pb2 as pb

_ENVOY = "type.googleapis.com/envoy"
LISTENER = f"{_ENVOY}.config.listener.v3.Listener"
CLUSTER = f"{_ENVOY}.config.cluster.v3.Cluster"
ENDPOINTS = f"{_ENVOY}.config.endpoint.v3.ClusterLoadAssignment"
_MANAGER = f"{_ENVOY}.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
_ROUTER = f"{_ENVOY}.extensions.filters.http.router.v3.Router"
REPLICAS = {
    kind: f"xdstp://replicas/{kind.partition('/')[2]}/localhost"
    for kind in (LISTENER, CLUSTER, ENDPOINTS)
}
"""The names behind xds://replicas/localhost, by which a bootstrap reaches any live replica."""


def selection_of(name: str, caller: Caller) -> Selection:
    """Parses APP, APP/ROLE or APP/ROLE/TEMPLATE, or raises ServiceError."""
    app, _, rest = name.partition("/")
    role, _, template = rest.partition("/")
    return Selection(
        validation.app(app, caller),
        (validation.word("role", role or "worker", ROLES),),
        validation.name("template", template, optional=True),
        MEMBER_STATE_READY,
    )


def listener(name: str) -> any_pb2.Any:
    cluster_name = REPLICAS[CLUSTER] if name == REPLICAS[LISTENER] else name
    route = {"match": {"prefix": "/"}, "route": {"cluster": cluster_name}}
    host = {"name": name, "domains": ["*"], "routes": [route]}
    manager = _packed(
        _MANAGER,
        pb.HttpConnectionManager,
        route_config={"name": name, "virtual_hosts": [host]},
        http_filters=[{"name": "router", "typed_config": {"type_url": _ROUTER}}],
    )
    return _packed(LISTENER, pb.Listener, name=name, api_listener={"api_listener": manager})


def cluster(name: str) -> any_pb2.Any:
    service_name = REPLICAS[ENDPOINTS] if name == REPLICAS[CLUSTER] else ""
    source: Any = {"eds_config": {"ads": {}}, "service_name": service_name}
    return _packed(CLUSTER, pb.Cluster, name=name, type="EDS", eds_cluster_config=source)


@functools.lru_cache(maxsize=16)
def endpoints(name: str, addresses: frozenset[Address]) -> any_pb2.Any:
    """Builds a list once for all its clients, which take only IP addresses, and each only once."""
    members = [
        {"endpoint": {"address": {"socket_address": {"address": host, "port_value": port}}}}
        for host, port in sorted(addresses)
    ]
    # Clients silently drop a locality that has no weight.
    locality = {"locality": {}, "load_balancing_weight": {"value": 1}, "lb_endpoints": members}
    localities = [locality] if members else []
    return _packed(ENDPOINTS, pb.ClusterLoadAssignment, cluster_name=name, endpoints=localities)


def _packed(type_url: str, kind: type[Message], /, **fields: object) -> any_pb2.Any:
    return any_pb2.Any(type_url=type_url, value=kind(**fields).SerializeToString())
