"""Servers that run in the test's process, and say their own address in each answer."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        member = self.server.member
        member.paths.append(self.path)
        line = f"{member.address}\n".encode()
        if self.path == "/crash":
            self.close_connection = True
        elif self.path == "/socket":
            self.send_response(101)
            self.send_header("Connection", "Upgrade")
            self.send_header("Upgrade", "websocket")
            self.end_headers()
            for frame in self.rfile:
                self.wfile.write(frame)
        elif self.path == "/stream":
            # With a length, which is when a proxy is most likely to buffer.
            self._start(2 * len(line))
            self.wfile.write(line)
            member.may_finish.wait()
            self.wfile.write(line)
        elif self.path == "/endless":
            self._start(2 * len(line))
            self.wfile.write(line)
            self.rfile.read()
            member.was_left.set()
        else:
            self._start(len(line))
            self.wfile.write(line)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if self.path == "/lines":
            self._start(length)
            while length and (line := self.rfile.readline()):
                length -= self.wfile.write(line)
            return
        body = self.rfile.read(length)
        self._start(length)
        self.wfile.write(body)

    def _start(self, length):
        self.send_response(200)
        self.send_header("Content-Length", length)
        self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def http_member(host="127.0.0.1"):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.member = member = _Member(f"{host}:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield member
        finally:
            member.may_finish.set()
            server.shutdown()


class _Member:
    def __init__(self, address):
        self.address = address
        self.paths = []
        self.may_finish = threading.Event()
        self.was_left = threading.Event()


@contextlib.contextmanager
def grpc_member(host="127.0.0.1"):
    """Serves /test.Member/Who, and /test.Member/Echo, which is a stream both ways."""
    server = grpc.server(ThreadPoolExecutor(4))
    member = _Member(f"{host}:{server.add_insecure_port('127.0.0.1:0')}")
    methods = {
        "Who": grpc.unary_unary_rpc_method_handler(lambda *_: member.address.encode()),
        "Echo": grpc.stream_stream_rpc_method_handler(lambda messages, _: messages),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Member", methods)])
    server.start()
    try:
        yield member
    finally:
        server.stop(0).wait()
