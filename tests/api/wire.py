"""Plain gRPC, as a program in another language would use it."""

import contextlib
import queue

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration

from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.cluster_pb2_grpc import ClusterServiceStub


def seconds(amount):
    return Duration(seconds=int(amount), nanos=int(amount % 1 * 1e9))


@contextlib.contextmanager
def stub_of(service, kind=ClusterServiceStub):
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(service.ca.read_bytes()),
        grpc.access_token_call_credentials(service.token),
    )
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(service.address, credentials, options) as channel:
        yield kind(channel)


def reason_of(error):
    return dict(error.trailing_metadata())["watchbill-reason"]


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments)
    return raised.value


class Registration:
    """One Register stream, which sends only what it is told to."""

    def __init__(self, stub, **join):
        self._outbox = queue.SimpleQueue()
        self.stream = stub.Register(iter(self._outbox.get, None))
        self.stream.add_done_callback(lambda _: self._outbox.put(None))
        self.joined = self.send(join=pb.Join(**join))

    def send(self, **action):
        self._outbox.put(pb.RegisterRequest(**action))
        return next(self.stream)

    def ending(self):
        return reason_of(refusal(next, self.stream))
