"""The scheduler's own end of a job, the warning before it, and the next attempt."""

import time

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
