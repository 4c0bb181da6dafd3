"""The scheduler's own end of a job, the warning before it, and the next attempt."""

import time

from tests.systems.batch.user import until

SAVES_ONCE = [
    *("sh", "-c"),
    'trap "echo saved; exit 3" USR1; echo attempt $WATCHBILL_ATTEMPT; '
    "[ $WATCHBILL_ATTEMPT = 2 ] || { sleep 600 & wait; }",
]


def test_the_deadline_is_the_queues_own_where_no_walltime_is_asked_for(user):
    asked = time.time()
    deadline = int(user.output_of(["sh", "-c", "echo $WATCHBILL_DEADLINE"]))
    assert asked - 2 <= deadline - 3600 <= time.time() + 1


def test_a_warned_node_goes_on_in_a_new_job(user):
    (node,) = user.ask(1, SAVES_ONCE, warn="USR1@3590s", restart_on="walltime")
    ended = user.until(node, state="finished")
    assert (ended.incarnation, user.log(node)) == (2, "attempt 1\nsaved\nattempt 2\n")


def test_a_node_has_its_warning_its_log_file_and_its_grace(user):
    # Only the command can see the file, which may be in a container.
    script = """
        trap 'echo warned' USR1; trap 'sleep 8; echo late' TERM; echo up
        until [ -s "$0" ]; do sleep 0.2; done; echo "the file has $(head -n 1 "$0")"; rm "$0"
        while :; do sleep 600 & wait; done
    """
    file = "/tmp/{wb:app}.log"
    asked = {"walltime": "1h", "warn": "USR1@3588s", "log": file, "stop_grace": 1}
    node = user.request(["sh", "-c", script, file], **asked)
    until(lambda: {"the file has up", "warned"} <= {*user.log(node).splitlines()})
    user.client.release_worker(user.app, node.id)
    ended = user.until_ended(node)
    assert (ended.reason, ended.exit_code) == ("released", 137)
    assert ended.log_tail.count("warned") == 1 and "late" not in ended.log_tail
