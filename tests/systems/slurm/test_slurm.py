"""What only Slurm does."""

import os

import pytest

from tests.support import COUNTS_TERMS, SLEEP
from tests.systems.batch.user import LISTEN, SAYS_GOODBYE, User, config_for, until
from watchbill import NodeFailedError


def test_preemption_is_told_apart(user):
    node = user.request(SAYS_GOODBYE, cpu=8, preemptible=True, resources={"fast": "yes"})
    until(lambda: "up" in user.log(node))
    user.scheduler.submit("urgent", "--partition=urgent", "--nodelist=node1", "--cpus-per-task=8")
    ended = user.until_ended(node)
    assert (ended.state, ended.reason) == ("failed", "preempted")
    assert "goodbye" in ended.log_tail


@pytest.mark.parametrize("size", [1, 3])
def test_the_commands_of_a_cancelled_job_get_one_term_each(user, size):
    made = user.start_set(size, COUNTS_TERMS)
    until(lambda: all("up" in user.log(node) for node in made.nodes))
    user.scheduler.cancel(made.job_id)
    assert [user.until_ended(node).log_tail for node in made.nodes] == ["up\nTERM\n"] * size


def test_a_failed_host_is_told_apart_and_its_job_is_not_requeued(user):
    def set_state(state):
        user.scheduler.administer(
            "scontrol", "update", "NodeName=node1", f"State={state}", "Reason=x"
        )

    node = user.request(gpus=1)
    set_state("DOWN")
    try:
        assert user.until_ended(node).reason == "host_failed"
        until(lambda: not user.client.list_hosts("hpc")[0].available)
        assert not user.jobs()
    finally:
        set_state("RESUME")
        until(lambda: user.scheduler.run("sinfo", "-h", "-p", "main", "-o", "%D %t") == "3 idle\n")


def test_each_rank_has_its_own_gpu_and_slurms_number(user):
    says = ["sh", "-c", "echo $SLURM_PROCID $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES; sleep 600"]
    nodes = user.start_set(2, says, gpus=1, cpu=2).nodes
    logs = [until(lambda node=node: user.log(node)) for node in nodes]
    assert logs == ["0 2 0\n", "1 2 1\n"]


def test_gpus_whose_use_is_not_given_are_not_free(user, wrappers):
    user.request(gpus=1)
    sinfo = wrappers.folder / "sinfo"
    sinfo.write_text("#!/bin/sh\n/usr/bin/sinfo \"$@\" | sed 's,|gpu:[^|]*$,|N/A,'\n")
    sinfo.chmod(0o755)
    try:
        until(lambda: user.client.list_hosts("hpc")[0].free_gpus == 0)
        assert user.client.list_hosts("hpc")[0].total_gpus == 2
    finally:
        sinfo.unlink()


def test_a_job_that_went_to_another_cluster_is_polled_and_cancelled_there(user, wrappers):
    """With no slurmdbd there is only one cluster, so the wrappers play two."""
    wrappers.inject("sbatch", 'echo "$($real "$@");other"; exit')
    there = '[ "$1" != --clusters=other ] || { shift; echo "CLUSTER: other"; exec $real "$@"; }'
    wrappers.inject("squeue", f'{there}\nexec $real "$@" --partition=urgent')
    wrappers.inject("scancel", f"{there}\nexit 1")
    running = user.request(gpus=2)
    queued = user.until_queued(*user.ask(gpus=2))
    assert user.jobs() == {running.job_id, queued.job_id}
    user.service.kill()
    user.service.start()
    assert user.client.release_worker(user.app, queued.id)[0].state == "finished"
    assert user.now(running).state == "ready" and user.jobs() == {running.job_id}
    user.client.delete_app(user.app)
    user.until_nothing_is_left()


def test_a_site_that_rejects_mem(scheduler, wrappers, own_service):
    rejection = "sbatch: error: --mem is not allowed here"
    wrappers.inject(
        "sbatch", f'! grep -q -e --mem= "${{@: -1}}" || {{ echo {rejection} >&2; exit 1; }}'
    )
    queues = """
        [clusters.hpc.queues.adapted]
        partition = "main"
        directives = { memory = "--mem-per-cpu={memory_mb_per_cpu}M", walltime = "" }
        extra_directives = ["--nice=7"]
    """
    env = {"PATH": f"{wrappers.folder}:{os.environ['PATH']}"}
    service = own_service(config=config_for(scheduler, queues), args=LISTEN, env=env)
    with service.client() as client:
        user, needs = User(service, client, scheduler, "app"), {"cpu": 2, "memory_bytes": "1GiB"}
        with pytest.raises(NodeFailedError, match=rejection):
            user.request(SLEEP, **needs)
        node = user.request(SLEEP, queue="adapted", walltime="5m", **needs)
    shown = scheduler.all_that_is_shown(node.job_id).split()
    assert {"MinMemoryCPU=512M", "Nice=7", "TimeLimit=01:00:00", "Requeue=0"} <= set(shown)


def test_ranks_fill_each_host_before_the_next(user):
    user.scheduler.occupy("node1", cpus=6)
    until(user.scheduler.running)
    made = user.start_set(4, per_host=3)
    assert [node.host for node in made.nodes] == [made.hosts[0]] * 3 + [made.hosts[1]]
