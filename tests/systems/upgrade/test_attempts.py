"""Restarts beside a replica of 0.1.0, which knows nothing of them."""

import pytest

from tests.systems.upgrade.releases import NEW, OLD
from watchbill import WatchbillError


def test_a_failed_set_starts_again_once_and_only_when_no_old_replica_is_left(
    etcd, replica, tmp_path
):
    marks = tmp_path / "marks"
    script = f"echo $WATCHBILL_RANK >>{marks}; [ -e {marks}.ok ] && exec sleep 600; "
    script += f"until [ $(wc -l <{marks}) = 2 ]; do sleep 0.1; done; exit 3"
    old = replica(OLD, args=["--etcd", etcd.url])
    with replica(NEW, args=["--etcd", etcd.url]).client(app="train") as client:
        with pytest.raises(WatchbillError, match=r"too old for \w+\.restart_on"):
            client.create_node_set("train", 2, command=["true"], restart_on="failed")
        made = client.create_node_set("train", 2, command=["sh", "-c", script])
        leader = client.wait_node_set(made.id, until_complete=True).nodes[0]
        marks.with_suffix(".ok").touch()
        with pytest.raises(WatchbillError, match="Upgrade every replica"):
            client.reconstruct_worker(leader.id, whole_set=True)
        assert sorted(marks.read_text().split()) == ["0", "1"]

        old.stop()
        assert client.reconstruct_worker(leader.id, whole_set=True).incarnation == 2
        assert sorted(marks.read_text().split()) == ["0", "0", "1", "1"]
        client.free_node_set(made.id)
