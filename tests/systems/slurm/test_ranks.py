"""What Slurm gives each rank: its GPUs, its place on its host, and its socket for MPI."""

import os

import pytest

from tests.systems.batch.user import LISTEN, User, config_for, until
from watchbill import WatchbillError

# The runner's own variable has what Slurm lets the rank reach.
SAYS = (
    "echo $WATCHBILL_LOCAL_RANK/$WATCHBILL_LOCAL_SIZE $CUDA_VISIBLE_DEVICES"
    " $(grep -az ^CUDA_VISIBLE /proc/$PPID/environ | tr -d '\\0'); exec sleep 600"
)


def test_ranks_reach_their_hosts_gpus_and_list_their_own(user):
    made = user.start_set(2, ["sh", "-c", SAYS], gpus=1, gpu_type="a100", per_host=2)
    logs = [until(lambda node=node: user.log(node)) for node in made.nodes]
    assert logs == [f"{rank}/2 {rank} CUDA_VISIBLE_DEVICES=0,1\n" for rank in (0, 1)]
    assert "gpu:a100:" in user.scheduler.all_that_is_shown(made.job_id)


def test_a_type_that_no_host_has_is_refused(user):
    with pytest.raises(WatchbillError, match=r"gpu_type: no host .* 'h100'. Its types are a100"):
        user.ask(gpus=1, gpu_type="h100")


def test_a_rank_can_speak_pmi(scheduler, own_service):
    hello = "echo cmd=init pmi_version=1 pmi_subversion=1 >&$PMI_FD; head -n1 <&$PMI_FD"
    script = f"echo $WATCHBILL_LOCAL_RANK/$WATCHBILL_LOCAL_SIZE $({hello}); exec sleep 600"
    config = config_for(scheduler, main='setup = ["export SLURM_MPI_TYPE=pmi2"]')
    service = own_service(config=config, args=LISTEN, env={"PATH": os.environ["PATH"]})
    with service.client() as client:
        user = User(service, client, scheduler, "app")
        made = user.start_set(3, ["bash", "-c", script], per_host=2, setup=["true"])
        said = [until(lambda node=node: user.log(node)).split()[:3] for node in made.nodes]
        assert said == [[place, "cmd=response_to_init", "rc=0"] for place in ("0/2", "1/2", "0/1")]
        client.free_node_set(user.app, made.id)
