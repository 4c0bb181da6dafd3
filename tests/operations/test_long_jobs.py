"""Warnings, restarts and graces on real processes."""

import time

import pytest

from watchbill import InvalidArgumentError, WatchbillError


def test_a_warned_set_saves_every_rank_and_goes_on(client, app):
    script = (
        'trap "sleep $WATCHBILL_RANK; echo saved; exit 3" USR1; echo attempt $WATCHBILL_ATTEMPT; '
        "[ $WATCHBILL_ATTEMPT = 2 ] || { sleep 600 & wait; }"
    )
    asked = {"walltime": "1h", "warn": "USR1@3598s", "restart_on": "walltime"}
    made = client.create_node_set(app, 2, command=["sh", "-c", script], **asked)
    for node in client.wait_node_set(made.id, until_complete=True).nodes:
        log = b"".join(chunk.data for chunk in client.stream_logs(app, node.id))
        assert (node.state, log) == ("finished", b"attempt 1\nsaved\nattempt 2\n")


def test_a_failed_set_is_reconstructed(client, app):
    script = "[ $WATCHBILL_RANK$WATCHBILL_ATTEMPT = 11 ] && exit 5; exec sleep 600"
    made = client.create_node_set(app, 2, command=["sh", "-c", script])
    failed = client.wait_node_set(made.id, until_complete=True)
    client.reconstruct_worker(failed.nodes[0].id, whole_set=True)
    again = client.get_node_set(made.id)
    assert [(node.state, node.incarnation) for node in again.nodes] == [("ready", 2)] * 2
    assert again.state == "committed" and again.job_id != failed.job_id


def test_a_requests_timeout_outlasts_attempts_that_are_never_ready(client, app):
    command = ["sh", "-c", "[ $WATCHBILL_ATTEMPT = 1 ] && exit 1; exec sleep 600"]
    with pytest.raises(WatchbillError) as failure:
        client.request_worker(app, command=command, ready="tcp", restart_on="failed", timeout=4)
    assert failure.value.reason == "REQUEST_TIMED_OUT"


def test_a_node_has_its_own_grace_and_knows_its_deadline(client, app):
    script = "trap 'sleep 3; echo late' TERM; echo $WATCHBILL_DEADLINE; sleep 600 & wait"
    asked = time.time()
    node = client.request_worker(app, command=["sh", "-c", script], walltime="1h", stop_grace=0.2)
    client.release_worker(app, node.id)
    ended = client.get_node(node.id)
    assert ended.exit_code == 137
    assert asked - 1 <= int(ended.log_tail.split()[0]) - 3600 <= time.time() + 1


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"warn": "USR1@5m", "walltime": "5m"}, "warn: .* ask for a longer walltime"),
        ({"max_restarts": 3}, "max_restarts: .* add restart_on"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(client, app, asked, message):
    with pytest.raises(InvalidArgumentError, match=message):
        client.request_worker(app, command=["true"], **asked)
