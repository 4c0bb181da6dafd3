"""RunnerService."""

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.allocation.runners import Runners
from watchbill_server.api import checks
from watchbill_server.api.calls import Call
from watchbill_server.api.routing import A_JOB, needs
from watchbill_server.store.presence import Presence


class RunnerHandlers:
    def __init__(self, runners: Runners, presence: Presence) -> None:
        self._runners = runners
        self._presence = presence

    @needs(A_JOB)
    async def attach(self, call: Call[pb.AttachRequest]) -> None:
        self._presence.require_healthy()
        messages = call.messages()
        hello = (await anext(messages, pb.AttachRequest())).hello
        if not (
            checks.identifier("runner_id", hello.runner_id)
            and checks.identifier("job_id", hello.job_id)
        ):
            raise checks.invalid("hello", "send it first, with runner_id and job_id")
        await self._runners.serve(call.caller.job_tag, hello, messages, call.send)
