"""Replicas as containers are: with an outside etcd, and nothing else that lasts."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from watchbill import AuthenticationError
from watchbill_server.testing import Service


def token_names(service):
    with service.client() as client:
        return [token.name for token in client.list_tokens()]


def test_replicas_with_fresh_state_folders_share_one_admin_token(own_etcd, tmp_path):
    args = ["--etcd", own_etcd().url]
    first, second = (Service(tmp_path / name, args=args) for name in "ab")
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
