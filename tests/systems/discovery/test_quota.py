import time

import psutil
import pytest

from tests.etcd_server import free_port
from tests.store import manual
from tests.store.filling import fill
from tests.support import SLEEP, is_running
from tests.systems.discovery.relay import Relay
from watchbill import ResourceExhaustedError

QUOTA = f"--quota-backend-bytes={4 * 2**20}"


def test_a_full_etcd_refuses_clearly_and_recovers(own_etcd, own_service):
    etcd = own_etcd(flags=[QUOTA])
    service = own_service(args=["--etcd", etcd.url])
    with service.client() as client:
        node = client.request_worker("demo", command=SLEEP)
        member = client.register("demo", "127.0.0.1:1", state="ready")
        fill(etcd.ctl)

        with pytest.raises(ResourceExhaustedError, match=r"quota.*alarm disarm") as caught:
            client.request_worker("demo", command=SLEEP, request_id="refused")
        assert caught.value.reason == "STORE_FULL"
        assert [one.id for one in client.list_nodes(include_ended=True)] == [node.id]
        assert list(client.get_supervisors("demo").addresses) == [member.address]
        assert any("NOSPACE" in warning for warning in client.get_status().warnings)
        assert "reached its space quota" in service.log()
        slots = {int(job.job_id) for job in client.list_jobs() if job.warm}
        runners = {one.pid for one in psutil.Process(service.pid).children()}
        assert runners - slots == {int(node.job_id)}

        (cure,) = manual.blocks("etcd.md", "Compaction and the quota")
        manual.run(cure, etcd.env)
        assert client.request_worker("demo", command=SLEEP, request_id="refused").state == "ready"
        assert client.get_node(node.id).state == "ready"
        assert is_running(node.pid)


def test_a_full_etcd_runs_down_no_timer(own_etcd, own_service):
    """A runner and an owner that reconnect cannot be recorded, and so look gone."""
    etcd, port, grace = own_etcd(flags=[QUOTA]), free_port(), 6

    def outlast_the_timers():
        deadline = time.monotonic() + grace + 2
        while time.monotonic() < deadline:
            assert client.get_node(node.id).state == "ready"
            time.sleep(0.5)

    with Relay(port) as relay:
        service = own_service(
            config=f"lost_after = {grace}\norphan_grace = {grace}",
            args=[
                f"--etcd={etcd.url}",
                f"--listen=127.0.0.1:{port}",
                f"--advertise=127.0.0.1:{relay.server_address[1]}",
            ],
        )
        with service.client() as client, client.workers("demo", command=SLEEP) as workers:
            (node,) = workers.wait()
            fill(etcd.ctl)
            relay.cut()
            outlast_the_timers()
            manual.run(manual.blocks("etcd.md", "Compaction and the quota")[0], etcd.env)
            outlast_the_timers()
            assert is_running(node.pid)
