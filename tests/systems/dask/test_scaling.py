"""Workers come and go as asked, and computations stay right."""

import os
from operator import neg
from pathlib import Path

import pytest
from distributed import Client, get_worker
from distributed.exceptions import WorkerStartTimeoutError

from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import until
from watchbill import ClosedError
from watchbill.integrations.dask import WatchbillCluster


def test_a_computation_is_right_while_adapting_from_zero_and_back(start, operator, queue):
    cluster, client = start(queue=queue)
    cluster.adapt(maximum=2, interval="100ms", target_duration="1ms")
    assert operator.list_nodes(cluster.app) == []
    for count in (200, 10):
        assert client.submit(sum, client.map(neg, range(count))).result() == -sum(range(count))
        until(lambda: not operator.list_nodes(cluster.app))
    nodes = operator.list_nodes(cluster.app, include_ended=True)
    assert len(nodes) >= 2
    assert {(node.queue, node.reason) for node in nodes} == {(queue, "released")}


def test_the_processes_of_a_node_share_it_and_come_and_go_together(start, operator):
    cluster, client = start(cores=2, processes=2, memory="2 GiB", nanny=True)
    cluster.adapt(minimum=1, maximum=2, interval="100ms")
    client.wait_for_workers(2, PATIENCE)
    sizes = client.run(
        lambda dask_worker: (dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit)
    )
    assert list(sizes.values()) == [(1, 2**30)] * 2
    cluster.adapt(maximum=2, interval="100ms")
    until(lambda: not operator.list_nodes(cluster.app))
    [node] = operator.list_nodes(cluster.app, include_ended=True)
    assert (node.cpu, node.memory_bytes, node.reason) == (2, 2 * 2**30, "released")


def test_scaling_down_keeps_what_cannot_be_computed_again(start, operator):
    cluster, client = start(2)
    client.wait_for_workers(2, PATIENCE)
    data = [client.scatter(address, workers=[address]) for address in client.nthreads()]
    addresses = client.gather(data)
    cluster.scale(1)
    until(lambda: len(operator.list_nodes(cluster.app)) == 1)
    assert client.gather(data) == addresses


def test_queued_nodes_say_what_they_wait_for_and_go_first(start, operator, slurm):
    slurm.occupy("node1", cpus=6)
    cluster, client = start(3, queue="hpc/main", cores=2)
    client.wait_for_workers(1, PATIENCE)
    until(lambda: any(n.scheduler_reason == "Resources" for n in operator.list_nodes(cluster.app)))
    with pytest.raises(WorkerStartTimeoutError, match=r"Only 1/3 workers .*\(Resources\)"):
        client.wait_for_workers(3, "1s")
    [running] = [node.id for node in operator.list_nodes(cluster.app) if node.pid]
    cluster.scale(1)
    until(lambda: len(slurm.jobs()) == 2)
    until(lambda: [node.id for node in operator.list_nodes(cluster.app)] == [running])


def test_slurm_and_the_worker_get_jobqueues_arguments_and_no_key_shows(start, operator, slurm):
    cluster, client = start(
        1,
        queue="hpc/main",
        cores=2,
        memory="1GiB",
        walltime="00:30:00",
        interface="lo",
        security=True,
        local_directory="$SCRATCH/it's here",
        log_directory=Path("logs").absolute(),
        job_script_prologue=[f"export SCRATCH={os.getcwd()}", "echo prepared"],
        worker_extra_args=["--resources solver=1"],
    )
    job_id, folder, address = client.submit(
        lambda: (os.environ["SLURM_JOB_ID"], get_worker().local_directory, get_worker().address),
        resources={"solver": 1},
    ).result()
    assert folder.startswith(f"{os.getcwd()}/it's here/")
    assert address.startswith("tls://127.0.0.1:")
    job = slurm.all_that_is_shown(job_id)
    assert all(part in job for part in ("CPUs/Task=2", "=1G", "TimeLimit=00:30:00")), job

    logs = cluster.get_logs()
    assert {"Cluster", "Scheduler", address} <= logs.keys()
    assert "prepared" in logs[f"{cluster.name}-0"]
    (file,) = Path("logs").glob(f"{cluster.app}-*.log")
    assert "prepared" in file.read_text()
    script = slurm.run("scontrol", "write", "batch_script", job_id, "-")
    shown = (job, script, slurm.run("ps", "-eww", "-o", "args"), *logs.values())
    assert not any("PRIVATE KEY" in text for text in shown)


async def test_an_asynchronous_cluster_computes_and_refuses_work_once_closed(operator):
    async with (
        WatchbillCluster(nanny=False, asynchronous=True) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        await cluster.scale(cores=1)
        assert await client.submit(neg, 1) == -1
    assert operator.list_nodes(cluster.app) == []
    with pytest.raises(ClosedError):
        cluster.scale(1)
