import json

import pytest

from tests.store import manual
from tests.store.starting import etcd_table
from tests.store.watching import Watcher
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running, run_cli
from watchbill_server.testing import Service


def check_restore(service, back_up, restore):
    """`restore` is called while the service is stopped."""
    with service.client() as client, Watcher(client, "demo") as watcher:
        kept = client.request_worker("demo", command=HTTP_SERVER)
        released = client.request_worker("demo", command=SLEEP)
        departed = client.register("demo", "127.0.0.1:1", state="ready")
        replaced = client.register("demo", "127.0.0.1:2", state="ready")
        epoch = client.get_status().epoch

        back_up()

        client.release_worker(released.id)
        later = client.request_worker("demo", command=HTTP_SERVER)
        departed.close()
        replaced.close()
        successor = client.register("demo", "127.0.0.1:2", state="ready")
        client.register("demo", "127.0.0.1:3", state="ready")
        watcher.until(["127.0.0.1:2", "127.0.0.1:3"])

        service.stop()
        restore()
        watcher.until(["127.0.0.1:2", "127.0.0.1:3"], stale=True)
        watcher.lists.clear()
        service.args.append("--after-restore")
        service.start()

        assert client.get_status().epoch != epoch
        eventually(lambda: client.get_node(released.id).state == "failed")
        # The snapshot's warm slots are listed too, until they are found gone or dismissed.
        eventually(lambda: [j.job_id for j in client.list_jobs(unrecorded=True)] == [later.job_id])
        listed = eventually(lambda: run_cli(service, "jobs", "--unrecorded", "--json").stdout)
        job = json.loads(listed)
        assert job["job_id"] == later.job_id

        watcher.until(["127.0.0.1:2", "127.0.0.1:3"])
        assert not any("127.0.0.1:1" in one.addresses for one in watcher.lists)
        successor.mark_draining()
        watcher.until(["127.0.0.1:3"])

        assert fetch(later.address)
        run_cli(service, "jobs", "cancel", job["id"])
        eventually(lambda: not is_running(later.pid) and not client.list_jobs(unrecorded=True))

        assert [(n.id, n.pid, n.state) for n in client.list_nodes()] == [
            (kept.id, kept.pid, "ready")
        ]
        client.release_worker(kept.id)
        assert not is_running(kept.pid)


def for_version(version, restore):
    return restore.replace("etcdctl", "etcdutl") if version == "3.6" else restore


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


def test_an_outside_etcd_is_restored_as_the_manual_says(etcd, guarded, version):
    check_restore(guarded, lambda: back_up_outside(etcd), lambda: restore_outside(etcd, version))


def test_the_embedded_etcd_is_restored_as_the_manual_says(
    own_service, etcd_program, version, tmp_path
):
    service = own_service(config=etcd_table(program=etcd_program))
    env = service.env | {"PATH": f"{etcd_program.parent}:{service.env['PATH']}"}
    back_up, restore = manual.blocks("etcd.md", "Of the embedded etcd")

    def restore_in(state_dir):
        manual.run(
            for_version(version, restore), env | {"WATCHBILL_STATE_DIR": state_dir}, tmp_path
        )

    check_restore(
        service, lambda: manual.run(back_up, env, tmp_path), lambda: restore_in(service.state_dir)
    )
    assert (tmp_path / "backup.db").stat().st_mode & 0o077 == 0

    service.close()
    restore_in(tmp_path / "new" / "state")
    with Service(tmp_path / "new", config=service.config, args=["--after-restore"]) as new:
        assert new.ca.read_text() == service.ca.read_text()
        assert (new.state_dir / "etcd").stat().st_mode & 0o077 == 0


def test_a_replica_that_ran_through_a_restore_says_so(etcd, guarded, version):
    back_up_outside(etcd)
    with guarded.client() as client:
        for number in range(50):
            client.create_token(f"later-{number}", "read")
        restore_outside(etcd, version)
        eventually(lambda: "etcd has gone back in time" in guarded.log())
        assert len(client.list_tokens()) == 1
