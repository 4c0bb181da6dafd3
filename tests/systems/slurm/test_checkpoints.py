"""Slurm's signals, and warnings before the walltime."""

import sys

import pytest

from tests.systems.batch.user import SAYS_GOODBYE, until
from watchbill import InvalidArgumentError

_COUNTS_SIGNALS = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: print("USR1"))
signal.signal(signal.SIGUSR2, lambda *_: print("USR2"))
print("up")
time.sleep(600)
"""


def test_a_warning_that_is_due_at_the_start_of_the_partitions_limit_is_refused(user):
    with pytest.raises(InvalidArgumentError, match=r"warn: USR1@1h .* limit for main is 1 hour"):
        user.ask(warn="USR1@1h", restart_on="walltime")


@pytest.mark.parametrize(
    ("size", "flags"), [(1, ["--batch"]), (1, ["--full"]), (2, ["--full"]), (2, [])]
)
def test_scancels_signals_reach_each_command_once(user, size, flags):
    made = user.start_set(size, [sys.executable, "-c", _COUNTS_SIGNALS])
    until(lambda: all("up" in user.log(node) for node in made.nodes))
    for name in ("USR1", "USR2"):
        user.scheduler.run("scancel", f"--signal={name}", *flags, made.job_id)
        until(lambda name=name: all(name in user.log(node) for node in made.nodes))
    user.client.free_node_set(user.app, made.id)
    ends = [(user.now(node).reason, user.log(node)) for node in made.nodes]
    assert ends == [("released", "up\nUSR1\nUSR2\n")] * size


@pytest.mark.parametrize("size", [1, 2])
def test_a_notice_of_preemption_is_passed_on_and_the_job_is_queued_again(user, size):
    asked = {"cpu": 8 // size, "resources": {"fast": "yes"}, "restart_on": "preempted"}
    user.scheduler.administer("scontrol", "update", "PartitionName=main", "GraceTime=600")
    try:
        nodes = user.start_set(size, SAYS_GOODBYE, **asked).nodes
        until(lambda: all("up" in user.log(node) for node in nodes))
        urgent = ("--partition=urgent", "--nodelist=node1", "--cpus-per-task=8")
        user.scheduler.submit("urgent", *urgent, script="true")
        for node in nodes:
            user.until(node, state="ready", incarnation=2)
            assert "goodbye" in user.log(node)
    finally:
        user.scheduler.administer("scontrol", "update", "PartitionName=main", "GraceTime=0")
