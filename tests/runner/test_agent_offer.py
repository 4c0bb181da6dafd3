import pytest

from watchbill._agent import machine


def test_inside_a_job_the_offer_is_the_jobs():
    slurm = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "100"}
    assert (machine.cpus(slurm), machine.memory_bytes(slurm)) == (1, 100 * 2**20)
    assert machine.gpus(slurm, None) == []
    node = {"WATCHBILL_CPU": "8", "WATCHBILL_MEMORY_BYTES": "0", "WATCHBILL_GPUS": "2"}
    assert (machine.cpus(node), machine.memory_bytes(node)) == (8, machine.memory_bytes({}))
    assert machine.gpus({**node, "WATCHBILL_NODE_ID": "n-1"}, None) == ["0", "1"]


def test_only_visible_gpus_are_offered():
    env = {"ROCR_VISIBLE_DEVICES": "2, GPU-ab"}
    assert (machine.gpus(env, None), machine.gpus(env, 1)) == (["2", "GPU-ab"], ["2"])
    assert machine.gpus({"CUDA_VISIBLE_DEVICES": ""}, None) == machine.gpus(env, 0) == []
    with pytest.raises(ValueError, match="ROCR_VISIBLE_DEVICES lists only 2"):
        machine.gpus(env, 3)
