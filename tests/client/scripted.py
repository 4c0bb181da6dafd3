"""A replica that does what a test tells it to, for faults that a real one cannot be asked for."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import message_factory

from watchbill.v1 import cluster_pb2, node_set_pb2

METHODS = {
    method.name: method
    for module in (cluster_pb2, node_set_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class ScriptedReplica:
    """Serves the given handlers, each named after its RPC, on loopback and without TLS."""

    def __init__(self, host="127.0.0.1", **handlers):
        self._server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.so_reuseport", 0)])
        for name, handler in handlers.items():
            service, methods = METHODS[name].containing_service, {name: _method(name, handler)}
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, methods)]
            )
        self.address = f"{host}:{self._server.add_insecure_port(f'{host}:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._server.stop(0).wait()


def refuse(context, code, reason):
    context.set_trailing_metadata([("watchbill-reason", reason)])
    context.abort(grpc.StatusCode[code], f"Refused with {reason}.")


def hang(context):
    """Returns when the call has ended."""
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()


def _method(name, handler):
    if name == "Register":
        wrap = grpc.stream_stream_rpc_method_handler
    elif name.startswith(("Watch", "Stream", "Hold", "Run")):
        wrap = grpc.unary_stream_rpc_method_handler
    else:
        wrap = grpc.unary_unary_rpc_method_handler
    request = message_factory.GetMessageClass(METHODS[name].input_type)
    return wrap(handler, request.FromString, lambda response: response.SerializeToString())
