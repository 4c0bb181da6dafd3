"""Which replica leads a cluster, as machines differ and replicas restart."""

import pytest

from tests.support import SLEEP, eventually
from watchbill import NodeFailedError

SLURM = "[clusters.hpc]\ndriver = 'slurm'"


def install_slurm_commands(folder):
    """They stand for a Slurm with no job. Only whether they are there matters."""
    folder.mkdir(exist_ok=True)
    for name in ("sbatch", "squeue", "scancel", "sinfo", "scontrol"):
        (folder / name).write_text("#!/bin/sh\necho 'JOBID|STATE|REASON|EXIT_CODE|COMMENT|NAME'\n")
        (folder / name).chmod(0o755)


def leader_of(client):
    status = client.get_status()
    return next((r.address for r in status.replicas if r.id == status.clusters[0].replica), None)


def warnings_about(client, service):
    """All but the one about its loopback address, which any leader publishes a moment later."""
    warnings = client.get_status().warnings
    return [one for one in warnings if service.address in one and "loopback address" not in one]


@pytest.mark.slow
def test_the_replica_that_has_sbatch_leads(own_etcd, own_service, tmp_path):
    options = {"args": ["--etcd", own_etcd().url], "config": SLURM}
    first = own_service(**options, env={"PATH": str(tmp_path / "first")})
    with first.client(app="demo") as client:
        with pytest.raises(NodeFailedError, match="sbatch cannot be run"):
            client.request_worker(command=SLEEP)
        [warning] = [one for one in client.get_status().warnings if "PATH" in one]
        assert f"{first.address} cannot drive hpc" in warning and "sbatch" in warning

        install_slurm_commands(tmp_path / "second")
        second = own_service(**options, env={"PATH": str(tmp_path / "second")})
        eventually(lambda: leader_of(client) == second.address)

        (tmp_path / "second").rename(tmp_path / "first")
        eventually(lambda: leader_of(client) == first.address)
        eventually(lambda: not warnings_about(client, first))

    # While the one that has it restarts, the other does not step in to refuse jobs.
    first.stop()
    with second.client(app="demo") as client:
        [node] = client.request_workers(command=SLEEP).nodes
        eventually(lambda: "sbatch" in client.get_node(node.id).message)
        assert (client.get_node(node.id).state, leader_of(client)) == ("pending", None)


def test_a_request_waits_for_a_replica_that_is_restarting(own_etcd, own_service):
    args = ["--etcd", own_etcd().url]
    back = own_service(args=args, config="[clusters.hpc]\ndriver = 'dummy'")
    back.stop()
    with own_service(args=args, config="[clusters]").client(app="demo") as client:
        [node] = client.request_workers(command=SLEEP, queue="hpc").nodes
        back.start()
        eventually(lambda: client.get_node(node.id).state == "ready")
