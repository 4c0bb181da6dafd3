"""Any RPC with any bytes and any token, past the checks of our own client."""

import contextlib
import importlib
import pkgutil
import queue

import grpc
from google.protobuf import message_factory
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

import watchbill.v1
from watchbill.runner.v1 import agent_pb2, runner_pb2

_PUBLIC = [
    importlib.import_module(f"watchbill.v1.{module.name}")
    for module in pkgutil.iter_modules(watchbill.v1.__path__)
    if module.name.endswith("_pb2")
]
RPCS = {
    f"{service.name}.{method.name}": method
    for module in (*_PUBLIC, runner_pb2, agent_pb2, reflection_pb2, health_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def request_of(rpc, **fields):
    return _message(RPCS[rpc].input_type, fields)


def _message(descriptor, fields):
    """Older protobuf takes no dict for a message in a map, so those are made here."""
    made = dict(fields)
    for name, value in fields.items():
        inner = descriptor.fields_by_name[name].message_type
        if not isinstance(value, dict):
            continue
        if not inner.GetOptions().map_entry:
            made[name] = _message(inner, value)
        elif entry := inner.fields_by_name["value"].message_type:
            made[name] = {key: _message(entry, one) for key, one in value.items()}
    return message_factory.GetMessageClass(descriptor)(**made)


class Stream:
    """Every call is a stream on the wire, whatever its kind."""

    def __init__(self, channel, rpc, headers, path=None, timeout=60, **options):
        self._rpc, method = rpc, RPCS[rpc]
        self._outbox = queue.SimpleQueue()
        start = channel.stream_stream(
            path or f"/{method.containing_service.full_name}/{method.name}"
        )
        self.call = start(
            iter(self._outbox.get, None), metadata=headers, timeout=timeout, **options
        )
        if not self.call.add_callback(self.hang_up):
            self.hang_up()

    def send(self, data=None, /, **fields):
        self._outbox.put(data or request_of(self._rpc, **fields).SerializeToString())
        if not RPCS[self._rpc].client_streaming:
            self.hang_up()
        return self

    def hang_up(self):
        self._outbox.put(None)

    def read(self):
        response = message_factory.GetMessageClass(RPCS[self._rpc].output_type)
        return response.FromString(next(self.call))

    def outcome(self):
        """OK if there is a first answer, or else the reason of the error."""
        try:
            self.answer = self.read()
        except grpc.RpcError:
            return self.ending()
        except StopIteration:
            self.answer = None
        self.call.cancel()
        return "OK"

    def ending(self):
        """Reads to the end. Gives the service's reason, or else gRPC's code."""
        with contextlib.suppress(grpc.RpcError):
            for _ in self.call:
                pass
        trailers = dict(self.call.trailing_metadata() or ())
        return trailers.get("watchbill-reason", self.call.code().name)

    @property
    def message(self):
        return self.call.details()


class Wire:
    """One connection of its own."""

    def __init__(self, service, *options, ca=None):
        self._token = service.token
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), *options]
        if ca := ca or service.ca:
            credentials = grpc.ssl_channel_credentials(ca.read_bytes())
            self.channel = grpc.secure_channel(service.address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(service.address, options)

    def open(self, rpc, token=..., *, header=None, **options):
        """The token is the admin's unless one, or None, is given."""
        token = self._token if token is ... else token
        header = header or (token and f"Bearer {token}")
        return Stream(self.channel, rpc, [("authorization", header)] if header else [], **options)

    def ask(self, rpc, token=..., /, **fields):
        return self.open(rpc, token).send(**fields).read()

    def outcome(self, rpc, token=..., /, **fields):
        return self.open(rpc, token).send(**fields).outcome()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
