"""The store's slow tests, and those that need a current etcd."""

import time

import pytest

from tests.etcd_server import free_port
from tests.store import manual
from tests.store.filling import QUOTA, check_full_quota, embedded_ctl, fill
from tests.store.restoring import check_restore
from tests.store.starting import etcd_table
from tests.support import SLEEP, eventually, is_running
from tests.systems.discovery.programs import BUILT
from tests.systems.discovery.relay import Relay

only_current = pytest.mark.parametrize("version", ["3.6"])


def for_version(version, restore):
    return restore.replace("etcdctl", f"'{BUILT}/etcdutl'") if version == "3.6" else restore


@pytest.fixture
def guarded(etcd, own_service, tmp_path):
    """A service that signs in to its etcd."""
    etcd.add_user("watchbill", "secret", readwrite="watchbill/")
    etcd.enable_auth()
    (password := tmp_path / "password").write_text("secret")
    table = etcd_table(endpoints=etcd.url, user="watchbill", password_file=password)
    return own_service(config=table)


def restore_outside(etcd, version):
    etcd.stop()
    _, restore = manual.blocks("etcd.md", "Of your own etcd")
    manual.run(for_version(version, restore), etcd.env, etcd.folder)
    etcd.flags.append("--data-dir=restored")
    etcd.start()


def back_up_outside(etcd):
    manual.run(manual.blocks("etcd.md", "Of your own etcd")[0], etcd.env, etcd.folder)


@pytest.mark.timeout(180)
def test_the_embedded_etcd_compacts_itself(own_service):
    service = own_service()

    def is_compacted():
        time.sleep(1)
        return "compacted" in embedded_ctl(service, "get", "any", "--rev=1", check=False).stderr

    with service.client() as client, client.register("demo", "127.0.0.1:1") as member:
        assert not is_compacted()
        eventually(is_compacted, timeout=120)
        member.mark_ready()
        assert list(client.get_supervisors("demo").addresses) == [member.address]


def test_an_outside_etcd_is_restored_as_the_manual_says(etcd, guarded, version):
    check_restore(guarded, lambda: back_up_outside(etcd), lambda: restore_outside(etcd, version))


@only_current
def test_a_current_embedded_etcd_is_restored_too(own_service, etcd_program, version, tmp_path):
    service = own_service(config=etcd_table(program=etcd_program))
    back_up, restore = manual.blocks("etcd.md", "Of the embedded etcd")
    check_restore(
        service,
        lambda: manual.run(back_up, service.env, tmp_path),
        lambda: manual.run(for_version(version, restore), service.env, tmp_path),
    )


def test_a_replica_that_ran_through_a_restore_says_so(etcd, guarded, version):
    back_up_outside(etcd)
    with guarded.client() as client:
        for number in range(50):
            client.create_token(f"later-{number}", "read")
        restore_outside(etcd, version)
        eventually(lambda: "etcd has gone back in time" in guarded.log())
        assert len(client.list_tokens()) == 1


@only_current
def test_a_current_etcd_that_is_full_refuses_clearly_and_recovers(own_etcd, own_service):
    etcd = own_etcd(flags=[QUOTA])
    check_full_quota(etcd, own_service(args=["--etcd", etcd.url]))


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
