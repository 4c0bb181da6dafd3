"""A runner that has moved may have left a stream behind, which still looks open."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

from tests.access.wire import Wire
from tests.access.world import stored
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.access.credentials import job_token
from watchbill_server.api.runners import RunnerHandlers
from watchbill_server.records.records_pb2 import Installation, NodeRecord
from watchbill_server.runners.stream import RunnerStream, carry
from watchbill_server.util.tasks import first_of


def test_a_runners_newer_stream_ends_its_older_one(service, client, app):
    node = client.request_worker(app, command=["sh", "-c", "echo hello; exec sleep 600"])
    keys = stored(service)
    record = NodeRecord.FromString(keys[f"watchbill/private/nodes/{node.id}"])
    installation = Installation.FromString(keys["watchbill/private/installation/only"])
    credential = job_token(SimpleNamespace(installation=installation), record.job)

    # This stream displaces the runner's own. The runner calls again, and displaces it in turn.
    with Wire(service) as wire:
        silent = wire.open("RunnerService.Attach", credential)
        silent.send(hello={"runner_id": record.runner_id, "job_id": node.job_id})
        assert silent.ending() == "SESSION_MOVED"
    assert next(iter(client.stream_logs(node.id, follow=True))).data == b"hello\n"
    assert client.get_node(node.id).pid == node.pid


async def test_a_stream_that_is_cancelled_twice_ends_cleanly():
    """As when etcd freezes: the replica ends the call, and so does gRPC as the runner moves on."""
    reading, closed = asyncio.Event(), asyncio.Event()

    async def messages():
        try:
            yield pb.AttachRequest(hello={"runner_id": "runner", "job_id": "1"})
            reading.set()
            await asyncio.Future()
        finally:
            closed.set()

    async def serve(tag, hello, messages, send):
        stream = RunnerStream(tag, hello, None, Mock())
        await first_of(carry(stream, messages, asyncio.Queue(), send), asyncio.sleep(600))

    handlers = RunnerHandlers(SimpleNamespace(serve=serve), Mock())
    handler = asyncio.create_task(handlers.attach(Mock(messages=messages)))
    await reading.wait()
    while handler.cancel():
        await asyncio.sleep(0)
    assert handler.cancelled(), handler.exception()
    await closed.wait()
