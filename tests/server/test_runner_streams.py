"""A runner that has moved may have left a stream behind, which still looks open."""

from types import SimpleNamespace

from tests.access.wire import Wire
from tests.access.world import stored
from watchbill_server.access.credentials import job_token
from watchbill_server.records.records_pb2 import Installation, NodeRecord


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
