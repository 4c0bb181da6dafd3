"""No new rank starts until every old one has ended."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.etcd_server import EtcdServer
from tests.support import eventually, is_running
from watchbill import WatchbillError
from watchbill_server.operations import nodes as operations
from watchbill_server.store.connect import open_store
from watchbill_server.store.etcd.client import Connection

# On TERM, a rank exits once there is no file named "hold" and its rank.
_RANK = """
import os, signal, sys, time
def note(word):
    with open("notes", "a") as notes:
        print(word, sys.argv[1], file=notes)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
note("start")
signal.sigwait([signal.SIGTERM])
while os.path.exists("hold" + sys.argv[1]):
    time.sleep(0.01)
note("end")
"""


class Ranks:
    def __init__(self, client, app, folder, size=3):
        self.client, self.folder, self.size = client, folder, size
        command = [sys.executable, "-Sc", _RANK, "{rank}"]
        created = client.create_node_set(app, size, command=command, cwd=str(folder))
        self.id, self.nodes = created.id, client.wait_node_set(created.id).nodes
        eventually(lambda: len(self.notes()) == size)

    def notes(self):
        return (self.folder / "notes").read_text().split()[::2]

    def until_all_but_one_wait(self):
        def waiting():
            nodes = self.client.get_node_set(self.id).nodes
            return sum(node.reason == "waiting_for_ranks" for node in nodes)

        eventually(lambda: waiting() == self.size - 1 or "start" in self.notes()[self.size :])
        assert self.notes()[self.size :] == ["end"] * (self.size - 1)

    def assert_restarted_once(self):
        nodes = self.client.wait_node_set(self.id).nodes
        assert [node.incarnation for node in nodes] == [2] * self.size
        eventually(lambda: len(self.notes()) == self.size * 3)
        assert self.notes()[self.size :] == ["end"] * self.size + ["start"] * self.size


@pytest.mark.parametrize("slow", [0, 2])
def test_new_ranks_wait_for_the_slowest_old_one(client, app, tmp_path, slow):
    ranks = Ranks(client, app, tmp_path)
    (hold := tmp_path / f"hold{slow}").touch()
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(client.reconstruct_worker, ranks.nodes[1].id, whole_set=True)
        ranks.until_all_but_one_wait()
        hold.unlink()
        restart.result()
    ranks.assert_restarted_once()


def test_a_set_can_be_released_while_it_waits(client, app, tmp_path):
    ranks = Ranks(client, app, tmp_path)
    (hold := tmp_path / "hold0").touch()
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(client.reconstruct_worker, ranks.nodes[0].id, whole_set=True)
        ranks.until_all_but_one_wait()
        client.free_node_set(ranks.id, no_wait=True)
        hold.unlink()
        with pytest.raises(WatchbillError, match="no longer wanted"):
            restart.result()
    assert ranks.notes()[3:] == ["end"] * 3


async def test_a_restart_outlives_its_first_transaction_and_its_replica(own_service, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        options = {"args": [f"--etcd={etcd.url}"], "config": 'stop_grace = "2m"'}
        first = own_service(**options)
        with first.client() as client:
            ranks = Ranks(client, "demo", tmp_path)
        with own_service(**options).client() as client:
            ranks.client = client
            (hold := tmp_path / "hold2").touch()
            # As for a large set, whose caller and replica die after one transaction.
            async with open_store(Connection([f"127.0.0.1:{etcd.port}"]), "watchbill/") as store:
                seen = store.state.nodes[ranks.nodes[0].id]
                assert await store.commit(next(operations._restart_set(store.state, seen)))
            ranks.until_all_but_one_wait()
            first.kill()
            for node in ranks.nodes:
                # This is answered once the rank's runner has moved.
                assert not list(client.stream_logs(node.id))
            assert ranks.notes()[3:] == ["end"] * 2
            hold.unlink()
            ranks.assert_restarted_once()


def test_releasing_a_rank_that_has_exited_frees_its_set(client, app):
    command = ["sh", "-c", "[ {rank} = 1 ] || exec sleep 600"]
    nodes = client.wait_node_set(client.create_node_set(app, 2, command=command).id).nodes
    eventually(lambda: client.get_node(nodes[1].id).state.ended)
    for _ in range(2):
        released = client.release_worker(nodes[1].id)
        assert [node.reason for node in released] == [
            "released",
            "exited",
        ]
    assert not is_running(nodes[0].pid)
