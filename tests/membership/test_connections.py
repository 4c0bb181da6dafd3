"""Finding a replica's connections among its files."""

import contextlib
import os
import socket
from unittest import mock

import pytest

from watchbill_server.membership import connections


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def connect(listener):
    with contextlib.ExitStack() as stack:

        def connect():
            stack.enter_context(socket.create_connection(listener.getsockname())).send(b"x")
            accepted, peer = listener.accept()
            stack.enter_context(accepted).recv(1)
            return peer, accepted.fileno()

        yield connect


def test_finding_a_new_connection_does_not_look_at_known_ones(listener, connect):
    found = connections.Connections(listener.getsockname()[1])
    old, old_file = connect()
    found.scan()
    new, new_file = connect()
    with mock.patch.object(connections, "_borrow", wraps=connections._borrow) as borrow:
        found.scan(known={old})
    assert {call.args[0] for call in borrow.call_args_list} & {old_file, new_file} == {new_file}
    assert None not in (found.silence(old), found.silence(new))


def test_a_file_number_that_is_used_again_counts_only_for_its_new_peer(listener, connect):
    found = connections.Connections(listener.getsockname()[1])
    old, old_file = connect()
    found.scan()
    new, new_file = connect()
    os.dup2(new_file, old_file)
    assert found.silence(old) is None
    found.scan(known={new})
    assert found.silence(new) is not None
