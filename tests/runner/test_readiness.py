import http.server
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from watchbill._shared.addresses import Address
from watchbill.runner import readiness
from watchbill.runner.readiness import probe


class StatusInPath(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(self.path[1:]))
        self.end_headers()


@pytest.fixture
def web():
    with http.server.HTTPServer(("127.0.0.1", 0), StatusInPath) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield Address(*server.server_address)
        server.shutdown()


@pytest.fixture
def bound():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture(autouse=True)
def dead_proxy(monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://{Address(*held.getsockname())}")
        monkeypatch.setenv("no_proxy", "")
        yield


def test_tcp_waits_for_a_listener(bound):
    address = Address(*bound.getsockname())
    assert probe("tcp", address) == "connection refused"
    bound.listen()
    assert probe("tcp", address) is None
    assert probe("tcp", Address("localhost", address.port)) is None


@pytest.mark.parametrize(
    ("status", "obstacle"),
    [(200, None), (302, None), (404, "HTTP status 404"), (503, "HTTP status 503")],
)
def test_http_wants_2xx_or_3xx(web, status, obstacle):
    assert probe(f"http:/{status}", web) == obstacle


def test_a_silent_server_holds_up_one_attempt_only(bound, monkeypatch):
    monkeypatch.setattr(readiness, "_ATTEMPT_SECONDS", 0.05)
    bound.listen()
    assert probe("http:/", Address(*bound.getsockname())) == "no answer within 0.05 s"
    assert probe("grpc", Address(*bound.getsockname())) == "gRPC status DEADLINE_EXCEEDED"


@pytest.mark.parametrize("has_health", [True, False])
def test_grpc_follows_the_health_service_if_there_is_one(has_health):
    server, servicer = grpc.server(ThreadPoolExecutor(1)), health.HealthServicer()
    if has_health:
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    address = Address("127.0.0.1", server.add_insecure_port("127.0.0.1:0"))
    server.start()
    try:
        assert probe("grpc", address) is None
        servicer.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
        assert probe("grpc", address) == ("its health is not SERVING" if has_health else None)
    finally:
        server.stop(None).wait()
