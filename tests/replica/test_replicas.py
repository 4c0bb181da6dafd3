"""Replicas as containers are: with an outside etcd, and nothing else that lasts."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.services import ForkedService
from tests.support import SLEEP
from watchbill import AuthenticationError, WatchbillError


def token_names(service):
    with service.client() as client:
        return [token.name for token in client.list_tokens()]


def test_replicas_with_fresh_state_folders_share_one_admin_token(own_etcd, tmp_path):
    args = ["--etcd", own_etcd().url]
    first, second = (ForkedService(tmp_path / name, args=args) for name in "ab")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        list(pool.map(stack.enter_context, (first, second)))
        old, [name] = first.token, token_names(first)
        second.kill()
        shutil.rmtree(second.state_dir)
        second.start()
        assert (second.token, token_names(second)) == (old, [name])

        with first.client() as client:
            client.revoke_token(name)
        second.stop()
        second.start()
        assert len(token_names(second)) == 1
        with second.client(token=old) as client, pytest.raises(AuthenticationError):
            client.get_status()


def test_a_replica_with_an_empty_table_of_clusters_leaves_the_nodes_to_another(
    own_etcd, own_service
):
    args = ["--etcd", own_etcd().url]
    front = own_service(args=args, config="[clusters]")
    with front.client() as client:
        assert not client.list_clusters()
        with pytest.raises(WatchbillError, match="no replica has a cluster"):
            client.request_worker("demo", command=SLEEP)
        back = own_service(args=args)
        node = client.request_worker("demo", command=SLEEP)
        parents = {parent.pid for parent in psutil.Process(node.pid).parents()}
        assert back.pid in parents
        client.release_worker(node.id)
