"""A stand-in for the service that says only what a test tells it to, for orders of events and
faults that the real one cannot be made to produce."""

import base64
import collections
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.duration_pb2 import Duration

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.runner.v1 import runner_pb2_grpc


class ScriptedService(runner_pb2_grpc.RunnerServiceServicer):
    def __init__(self, host="127.0.0.1", refusals=0):
        self.refusals = refusals
        self.heard = queue.Queue()
        self._outboxes = collections.defaultdict(queue.Queue)
        self._rank = 0
        self._pool = ThreadPoolExecutor(16)
        self._server = grpc.server(self._pool)
        runner_pb2_grpc.add_RunnerServiceServicer_to_server(self, self._server)
        self.address = f"{host}:{self._server.add_insecure_port(f'{host}:0')}"
        self._server.start()

    def Attach(self, requests, context):
        if self.refusals:
            self.refusals -= 1
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "not yet")
        self.metadata = dict(context.invocation_metadata())
        first = next(requests)
        self._rank = first.hello.rank
        outbox = self._outboxes[self._rank]
        context.add_callback(lambda: outbox.put(None))
        self.heard.put(first)
        self._pool.submit(lambda: [self.heard.put(request) for request in requests])
        yield pb.AttachResponse(servers=pb.Servers(addresses=[self.address]))
        yield from iter(outbox.get, None)

    def say(self, rank=None, **content):
        """To the rank that called last, unless one is given."""
        self._outboxes[self._rank if rank is None else rank].put(pb.AttachResponse(**content))

    def assign(self, *command, rank=None, incarnation=1, ready="started", **fields):
        assignment = pb.Assignment(incarnation=incarnation, command=command, ready=ready, **fields)
        self.say(rank, assignment=assignment)

    def hear(self, kind, condition=lambda _: True):
        while True:
            request = self.heard.get(timeout=30)
            if request.HasField(kind) and condition(getattr(request, kind)):
                return getattr(request, kind)

    def report(self, phase, incarnation=1):
        return self.hear("report", lambda r: (r.phase, r.incarnation) == (phase, incarnation))

    def ticket(self, **fields):
        fields = {"servers": [self.address], "insecure": True, "credential": "secret", **fields}
        return base64.b64encode(pb.Ticket(**fields).SerializeToString()).decode()

    def stop(self):
        self._server.stop(None).wait()


def start_runner(ticket, *arguments, tag="wb-test", **options):
    runner = subprocess.Popen(
        [sys.executable, "-m", "watchbill.runner", tag, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    with runner.stdin:
        runner.stdin.write(ticket)
    return runner


def duration(seconds):
    return Duration(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))
