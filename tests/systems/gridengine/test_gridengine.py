"""What only Grid Engine does."""

import sys

import pytest

from tests.systems.batch.user import LISTEN, User, config_for, until
from watchbill_server.testing import Service

_QUEUES = """
[clusters.hpc.queues.strict]
partition = "main"
memory_resource = "h_vmem"
[clusters.hpc.queues.spread]
partition = "main"
spread_environment = "spread"
[clusters.hpc.queues.again]
partition = "main"
setup = "echo ran; exit 99"
[clusters.hpc.queues.parked]
partition = "main"
submit_args = ["-i", "/no/such/input"]
"""


@pytest.fixture(scope="module")
def special_service(running_scheduler, tmp_path_factory):
    config = config_for(running_scheduler, _QUEUES)
    with Service(tmp_path_factory.mktemp("special"), config=config, args=LISTEN) as service:
        yield service


@pytest.fixture
def user(special_service, scheduler):
    with special_service.client() as client:
        user = User(special_service, client, scheduler, "app")
        yield user
        client.delete_app("app")
        user.until_nothing_is_left()


def test_memory_is_asked_for_by_the_slot(user):
    node = user.request(cpu=4, memory_bytes="8GiB", queue="strict")
    shown = user.scheduler.all_that_is_shown(node.job_id)
    assert "h_vmem=2048M" in shown and "smp range: 4" in shown


def test_running_out_of_memory_is_told_apart(user):
    # Each process stays within the limit, and together they do not.
    hog = f"{sys.executable} -c 'import time; m = bytes([1]) * (400 << 20); time.sleep(600)'"
    command = ["sh", "-c", f"{hog} & {hog} & {hog}"]
    (node,) = user.ask(1, command, memory_bytes="1GiB", walltime="10m", queue="strict")
    assert user.until_ended(node).reason == "out_of_memory"


def test_a_set_is_spread_as_the_parallel_environment_chooses(user):
    assert len(user.start_set(4, queue="spread").hosts) == 3


def test_status_99_does_not_run_the_job_again(user):
    ended = user.until_ended(*user.ask(queue="again"))
    assert (ended.state, ended.exit_code, ended.log_tail) == ("failed", 99, "ran\n")
    assert not user.jobs()


def test_a_job_in_the_error_state_fails_with_the_reason_and_is_removed(user):
    ended = user.until_ended(*user.ask(queue="parked"))
    assert ended.state == "failed" and "/no/such/input" in ended.scheduler_reason
    assert not user.jobs()


def test_a_suspended_job_carries_on_afterwards(user):
    node = user.request()
    user.scheduler.run("qmod", "-sj", node.job_id)
    user.until(node, scheduler_reason="s")
    user.scheduler.run("qmod", "-usj", node.job_id)
    until(lambda: not user.now(node).reason)
    assert (user.now(node).state, user.now(node).pid) == ("ready", node.pid)
