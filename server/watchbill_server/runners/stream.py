"""Carries one runner's stream, and matches the runner's answers to our questions."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.store.notifier import Subscription
from watchbill_server.store.stream_owners import runner_subject
from watchbill_server.util.tasks import first_of

PAST_THE_LOG = 2**62
"""An offset at which a read gets no output, and says only where the log ends."""

Send = Callable[[pb.AttachResponse], Awaitable[None]]
Messages = AsyncGenerator[pb.AttachRequest, None]


class RunnerStream:
    def __init__(
        self,
        tag: str,
        hello: pb.Hello,
        changes: Subscription,
        send: Callable[[pb.AttachResponse], None],
    ) -> None:
        """`send` queues a message for the runner, on its own gRPC stream or on its agent's."""
        self.send = send
        self.tag = tag
        self.hello = hello
        self.subject = runner_subject(tag, hello.rank)
        self.report = hello.report
        self.changes = changes
        self.assigned = (0, False)
        """The incarnation last sent, and whether that was to stop it."""
        self.assigned_at = 0
        """The revision at which the running incarnation was sent, if that was on this stream."""
        self.assigned_time = -math.inf
        """When the last assignment was sent, by the monotonic clock."""
        self.servers: list[str] = []
        self.job_end: float | None = None
        """The end that the runner was last told of."""
        self.usage, self.measured_at = pb.Usage(), 0.0
        """The last sample that the runner gave, and when that was taken by our clock."""
        self._answers: dict[int, asyncio.Future[pb.AttachRequest | None]] = {}
        self._ids = itertools.count(1)
        self._closed = False

    def receive(self, message: pb.AttachRequest) -> None:
        if message.HasField("report"):
            self.report = message.report
            self.changes.mark()
        if message.HasField("usage"):
            self.usage, self.measured_at = message.usage, time.time() - message.usage.age_seconds
        answer = self._answers and self._answers.get(
            message.log_chunk.id or message.exec_output.id or message.usage.id
        )
        if answer and not answer.done():
            answer.set_result(message)

    def move_on(self, node_id: str) -> None:
        """Has both sides forget the job's last node, if the report is still about that."""
        if self.report.node_id not in ("", node_id):
            self.report, self.usage, self.assigned = pb.Report(), pb.Usage(), (0, False)
            self.send(pb.AttachResponse(next_node=node_id))

    def close(self) -> None:
        self._closed = True
        for answer in self._answers.values():
            if not answer.done():
                answer.set_result(None)

    async def read_log(self, offset: int, wait: float) -> pb.LogChunk | None:
        """Returns a chunk of the runner's log, or None if the stream ends first."""
        question = pb.ReadLog(id=next(self._ids), offset=offset)
        question.wait.FromMilliseconds(int(wait * 1000))
        answer = await self._ask(question.id, pb.AttachResponse(read_log=question))
        return answer and answer.log_chunk

    @property
    def has_usage(self) -> bool:
        return "AttachResponse.read_usage" in self.hello.features

    async def read_usage(self) -> None:
        """Refreshes `usage`, unless the stream ends first."""
        question = pb.ReadUsage(id=next(self._ids))
        await self._ask(question.id, pb.AttachResponse(read_usage=question))

    async def execute(self, command: Sequence[str]) -> AsyncGenerator[pb.ExecOutput, None]:
        """Runs a command and yields its output, then its exit code. Closing it ends the command."""
        question = pb.Exec(id=next(self._ids), command=command)
        try:
            while answer := await self._ask(question.id, pb.AttachResponse(exec=question)):
                question.ClearField("command")
                yield answer.exec_output
                if answer.exec_output.HasField("exit_code"):
                    return
        finally:
            self.send(pb.AttachResponse(exec=pb.Exec(id=question.id, cancel=True)))

    async def _ask(self, question_id: int, message: pb.AttachResponse) -> pb.AttachRequest | None:
        if self._closed:
            return None
        self._answers[question_id] = asyncio.Future()
        try:
            self.send(message)
            return await self._answers[question_id]
        finally:
            del self._answers[question_id]


async def carry(
    stream: RunnerStream, messages: Messages, outbox: asyncio.Queue[pb.AttachResponse], send: Send
) -> None:
    """Carries a runner's own gRPC stream, until it hangs up or has been sent a dismissal.

    One task does all the writing, since cancelling a write would break the whole stream.
    """

    async def read() -> None:
        # Only the task that reads a generator may close it: any other could find it still running.
        async with contextlib.aclosing(messages):
            async for message in messages:
                stream.receive(message)

    async def write() -> None:
        while True:
            await send(message := await outbox.get())
            if message.HasField("dismissal"):
                return

    with contextlib.closing(stream):
        await first_of(read(), write())
