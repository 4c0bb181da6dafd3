import enum

import pytest

from tests.support import HTTP_SERVER, fetch
from watchbill import AuthenticationError, ClusterBackend, FailedPreconditionError, NodeRole

MarsRole = enum.Enum("NodeRole", {"SUPERVISOR": 0, "WORKER": 1})


@pytest.fixture(autouse=True)
def find_the_service(state_dir, service, monkeypatch):
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(service.state_dir))


async def test_a_supervisor_registers_and_a_worker_finds_it(service, app, monkeypatch):
    lookup = f"{service.address}/{app}"
    supervisor = await ClusterBackend.create(MarsRole.SUPERVISOR, lookup, "127.0.0.1:8786")
    monkeypatch.setenv("WATCHBILL_APP", app)
    async with await ClusterBackend.create(MarsRole.WORKER, None, "127.0.0.1:8786") as worker:
        lists = worker.watch_supervisors()
        assert await anext(lists) == await worker.get_supervisors() == []
        assert await worker.get_supervisors(filter_ready=False) == ["127.0.0.1:8786"]
        await supervisor.mark_ready()
        assert await anext(lists) == await worker.get_supervisors() == ["127.0.0.1:8786"]
        await supervisor.close()
        assert await anext(lists) == []


async def test_workers_come_from_the_apps_template(client, app):
    async with await ClusterBackend.create(NodeRole.WORKER, f"/{app}", "") as backend:
        with pytest.raises(FailedPreconditionError):
            await backend.request_worker()
        client.apply_app(app, workers={"default": {"command": HTTP_SERVER}})
        address = await backend.request_worker(worker_cpu=1, worker_mem=2**30, timeout=60)
        await backend.reconstruct_worker(address)
        assert fetch(address)
        (node,) = client.list_nodes(app)
        assert (node.cpu, node.memory_bytes, node.incarnation) == (1, 2**30, 2)
        await backend.release_worker(address)
        assert client.list_nodes(app) == []


@pytest.mark.parametrize("role", [NodeRole.SUPERVISOR, NodeRole.WORKER])
async def test_a_wrong_token_shows_on_creation(app, role):
    with pytest.raises(AuthenticationError):
        await ClusterBackend.create(role, f"/{app}", "127.0.0.1:8786", token="wrong")
