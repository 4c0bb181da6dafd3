"""Handles RunnerService's one RPC, the stream that each runner opens."""

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.store.replica_lease import ReplicaLease


class RunnerHandlers:
    def __init__(self, runners: RunnerSessions, replica_lease: ReplicaLease) -> None:
        self._runners = runners
        self._replica_lease = replica_lease

    async def attach(self, call: Call) -> None:
        self._replica_lease.require_healthy()
        messages = call.messages()
        hello: pb.Hello = (await anext(messages, pb.AttachRequest())).hello
        if not (
            validation.identifier("runner_id", hello.runner_id)
            and validation.identifier("job_id", hello.job_id)
        ):
            raise validation.invalid("hello", "send it first, with runner_id and job_id")
        await self._runners.serve(call.caller.job_tag, hello, messages, call.send)
