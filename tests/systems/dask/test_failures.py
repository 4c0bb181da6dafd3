"""Workers that cannot start or are lost, and a service that is away."""

import os
import signal
from concurrent.futures import CancelledError
from operator import neg

import pytest

from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import until
from watchbill import NodeFailedError

BROKEN = ["echo no such module; exit 7"]


def test_a_worker_that_dies_while_starting_is_an_error(start, operator, queue):
    cluster, client = start(1, queue=queue, worker_extra_args=["--no-such-flag"])
    with pytest.raises(NodeFailedError, match="no-such-flag") as raised:
        client.wait_for_workers(1)
    assert raised.value.node.exit_code == 2
    with pytest.raises(CancelledError, match="no-such-flag"):
        client.submit(neg, 1).result()
    assert "no-such-flag" in cluster.get_logs()[f"{cluster.name}-0"]
    assert len(operator.list_nodes(cluster.app, include_ended=True)) == 1


def test_an_adaptive_cluster_that_gets_no_worker_says_why_and_burns_few_jobs(start, operator):
    cluster, client = start(job_script_prologue=BROKEN)
    cluster.adapt(maximum=1, interval="100ms")
    with pytest.raises(CancelledError, match="no such module"):
        client.submit(neg, 1).result()
    assert len(operator.list_nodes(cluster.app, include_ended=True)) == 3


def test_one_worker_that_cannot_start_fails_the_wait_and_spares_the_others(start):
    _, client = start(2, job_script_prologue=[f"if mkdir first; then {BROKEN[0]}; fi"])
    with pytest.raises(NodeFailedError, match="no such module"):
        client.wait_for_workers(2)
    assert client.submit(neg, 1).result() == -1


def test_a_killed_worker_is_replaced_and_a_released_one_is_not(start, operator):
    cluster, client = start(1)
    first = client.submit(os.getpid, pure=False).result()
    os.kill(first, signal.SIGKILL)
    second = client.submit(os.getpid, pure=False).result()
    [node] = operator.list_nodes(cluster.app)
    assert node.pid == second != first
    assert "SIGKILL" in cluster.get_logs()["Cluster"]
    operator.release_worker(node.id)
    until(lambda: not cluster.plan)
    assert len(operator.list_nodes(cluster.app, include_ended=True)) == 2


def test_a_worker_that_reaches_its_walltime_is_replaced(start, operator, slurm):
    cluster, client = start(1, queue="hpc/main")
    result = client.submit(os.getenv, "SLURM_JOB_ID")
    slurm.hasten_walltime(first := result.result())
    until(lambda: "(walltime)" in cluster.get_logs(workers=False)["Cluster"])
    client.wait_for_workers(1, PATIENCE)
    [node] = operator.list_nodes(cluster.app)
    assert result.result() == node.job_id != first


def test_work_goes_on_through_an_outage_and_scaling_follows_it(start, operator, site):
    cluster, client = start(1)
    client.wait_for_workers(1, PATIENCE)
    site.kill()
    try:
        cluster.scale(2)
        assert client.submit(neg, 1).result() == -1
    finally:
        site.start()
    client.wait_for_workers(2, PATIENCE)
    assert len(operator.list_nodes(cluster.app, include_ended=True)) == 2
