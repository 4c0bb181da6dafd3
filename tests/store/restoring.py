"""What must hold across a backup and a restore, whichever etcd it is."""

import json

from tests.store.watching import Watcher
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running, run_cli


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
