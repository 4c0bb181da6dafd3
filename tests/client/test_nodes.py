import asyncio
import sys
import threading
from datetime import datetime, timedelta, timezone

import pytest

from tests.support import HTTP_SERVER, eventually, fetch, is_running
from watchbill import (
    FailedPreconditionError,
    NodeFailedError,
    NodeState,
    NotFoundError,
    Template,
)

NEVER_READY = {"command": ["sleep", "600"], "ready": "tcp"}
CRASHES = {"command": ["sh", "-c", "echo no licence; exit 3"], "ready": "tcp"}


def test_a_worker_is_requested_reconstructed_and_released(client, app):
    progress = []

    def on_change(node):
        progress.append((threading.current_thread(), client.get_node(node.id).app, node))

    node = client.request_worker(app, command=HTTP_SERVER, on_change=on_change)
    assert progress[-1] == (threading.current_thread(), app, node)
    assert node.state is NodeState.READY
    assert abs(datetime.now(timezone.utc) - node.created_at) < timedelta(minutes=5)
    assert fetch(node.address)
    assert client.get_node(app, node.address) == client.get_node(None, node.id) == node

    fresh = client.reconstruct_worker(app, node.address)
    assert (fresh.id, fresh.address, fresh.incarnation) == (node.id, node.address, 2)
    assert not is_running(node.pid)

    for _ in range(2):
        (ended,) = client.release_worker(app, node.address)
        assert (ended.id, ended.state) == (node.id, NodeState.FINISHED)
    assert not is_running(fresh.pid)
    assert client.list_nodes(app) == []
    assert [each.id for each in client.list_nodes(app, include_ended=True)] == [node.id]


def test_a_failed_node_comes_with_its_error(client, app):
    with pytest.raises(NodeFailedError, match="no licence") as caught:
        client.request_worker(app, **CRASHES)
    error = caught.value
    assert (error.reason, error.node.id, error.node.exit_code) == ("NODE_FAILED", error.node_id, 3)


def test_a_request_that_times_out_leaves_nothing(client, app):
    with pytest.raises(TimeoutError) as caught:
        client.request_worker(app, timeout=0.5, **NEVER_READY)
    assert caught.value.reason == "REQUEST_TIMED_OUT"
    assert client.list_nodes(app) == []


def test_the_services_refusals_keep_their_reasons(client, app):
    with pytest.raises(FailedPreconditionError) as no_template:
        client.request_worker(app)
    with pytest.raises(NotFoundError) as no_node:
        client.release_worker(app, "127.0.0.1:1")
    assert (no_template.value.reason, no_node.value.reason) == ("NO_TEMPLATE", "NODE_NOT_FOUND")


async def test_cancelling_a_request_releases_it(service, app):
    started = asyncio.Event()
    async with service.async_client() as client:
        request = asyncio.create_task(
            client.request_worker(app, on_change=lambda n: n.pid and started.set(), **NEVER_READY)
        )
        await started.wait()
        request.cancel()
        with pytest.raises(asyncio.CancelledError):
            await request
        (node,) = await client.list_nodes(app, include_ended=True)
    assert node.reason == "released"
    assert not is_running(node.pid)


def test_a_command_runs_in_the_callers_folder_and_its_log_is_streamed(
    client, app, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", "import os; print(os.getcwd(), os.environ['WORD'])"]
    request = client.request_workers(app, command=command, env={"WORD": "ahoy"})
    log = b"".join(chunk.data for chunk in client.stream_logs(request.nodes[0].id, follow=True))
    assert log == f"{tmp_path} ahoy\n".encode()


def test_an_app_is_stored_read_back_and_deleted(client, app):
    templates = {
        "default": Template(command=["sleep", "600"], walltime=timedelta(hours=1), gpus=0),
        "big": {"command": ["sleep", "600"], "memory_bytes": "1GiB"},
    }
    assert client.apply_app(app, workers=templates).changed
    stored = client.get_app(app)
    assert (stored.workers["default"].gpus, stored.workers["default"].cpu) == (0, None)
    assert stored.workers["big"].memory_bytes == 2**30
    assert stored in client.list_apps()
    assert not client.apply_app(stored).changed
    assert client.request_worker(app, template="big").memory_bytes == 2**30
    assert client.delete_app(app).released_count == 1


def test_owned_workers_are_kept_current_and_released_on_exit(client, app):
    seen = []
    with pytest.raises(ZeroDivisionError), client.workers(app, 2, command=HTTP_SERVER) as workers:
        first, second = workers.wait(timeout="1m", on_change=seen.append)
        assert {first, second} <= set(seen)
        assert workers.addresses == [first.address, second.address]
        assert all(map(fetch, workers.addresses))
        client.release_worker(first.id)
        eventually(lambda: workers.addresses == [second.address])
        raise ZeroDivisionError
    assert not is_running(second.pid)
    assert [node.state for node in workers.nodes] == [NodeState.FINISHED] * 2


async def test_waiting_for_owned_workers_says_what_went_wrong(service, app):
    async with service.async_client() as client:
        async with client.workers(app, **CRASHES) as workers:
            with pytest.raises(NodeFailedError, match="no licence") as caught:
                await workers.wait()
            assert caught.value.node.exit_code == 3
        workers = await client.workers(app, **NEVER_READY)
        with pytest.raises(TimeoutError, match="1 of 1 workers are not ready"):
            await workers.wait(timeout=0.1)
    assert workers.nodes[0].reason == "released"
