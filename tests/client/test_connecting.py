import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually, is_running
from watchbill import Client, ConfigurationError, UnavailableError
from watchbill_server.access.certificates import new_authority


def test_a_wrong_ca_is_named_without_waiting(service, tmp_path):
    (tmp_path / "ca.pem").write_bytes(new_authority("other").certificate)
    client = Client(service.address, ca=tmp_path / "ca.pem", wait_for_service="1h")
    with pytest.raises(ConfigurationError, match=f"not signed by the CA in {tmp_path}"):
        client.get_status()


def test_plaintext_against_tls(service):
    with pytest.raises(UnavailableError, match="unset WATCHBILL_INSECURE"):
        Client(service.address, insecure=True, wait_for_service=0).get_status()


async def test_the_blocking_client_works_inside_a_running_loop(client):
    assert client.get_status().store.healthy


def test_one_async_client_serves_several_loops(service):
    client = service.async_client()
    assert asyncio.run(client.get_status()).epoch == asyncio.run(client.get_status()).epoch
    asyncio.run(client.close())


def test_everything_rides_out_a_restart(own_service, tmp_path):
    service = own_service()
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo after"
    late_server = f"{script}; exec {sys.executable} -m http.server {{port}} --bind {{host}}"
    with ThreadPoolExecutor() as pool, service.client() as client:
        registration = client.register("demo", "s:1", state="ready")
        watch = client.watch_supervisors("demo")
        workers = client.workers("demo", command=["sh", "-c", f"{script}; sleep 600"])
        (owned,) = workers.wait()
        log = client.stream_logs(owned.id, follow=True)
        request = pool.submit(client.request_worker, "late", command=["sh", "-c", late_server])
        eventually(lambda: any(node.pid for node in client.list_nodes("late")))
        assert (next(watch).addresses, next(log).data) == (("s:1",), b"before\n")

        service.kill()
        outage = next(watch)
        assert (outage.addresses, outage.stale) == (("s:1",), True)
        status = pool.submit(client.get_status)
        (tmp_path / "go").touch()
        service.start()

        assert status.result().version
        assert next(each for each in watch if not each.stale).addresses == ("s:1",)
        assert next(log).data == b"after\n"
        assert [request.result().id] == [node.id for node in client.list_nodes("late")]
        registration.mark_draining()
        assert is_running(owned.pid)
    assert not is_running(owned.pid)
